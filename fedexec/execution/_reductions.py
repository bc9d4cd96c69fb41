"""Every way in which a `MapReduceStrategy` turns client values into one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import attrs
import jax
import numpy as np

from fedexec.execution._checks import narrow, refuse_input
from fedexec.execution._numbers import extremes_of, reduce_modulo, wide_dtype
from fedexec.execution._sums import Map, weighted_sum
from fedexec.language import LocalComputation
from fedexec.types import Member, Rows, StructType, TensorType, Type, is_64_bit, kind_of

Operation = Literal["add", "minimum", "maximum"]
_BLOCK_ENTRIES = 2**18  # Few enough to stay in a core's cache.
_FEW_ENTRIES = 256  # Adding these in float64 throughout costs nothing.
_NOBODY = np.iinfo(np.int64).max


class Reduction:
    """A fold over clients, in three steps: `fold` runs of clients, `merge` them in order, `finish`.

    Two reductions are equal if the same compiled code serves both.
    """

    finishes_on_device = False
    """Whether `merge` and `finish` also take JAX arrays, and leave them where they are."""

    def zero(self) -> Member:
        """The partial total of no clients."""
        raise NotImplementedError

    def fold(self, clients: Sequence[Member] | Rows) -> Member:
        """The partial total of some clients."""
        raise NotImplementedError

    def merge(self, first: Member, second: Member) -> Member:
        """The partial total of two runs of clients."""
        raise NotImplementedError

    def finish(self, total: Member) -> Member:
        """The result, from the partial total of all clients. Overflows and bad inputs raise."""
        return total


@attrs.frozen
class OrderedFold(Reduction):
    """The user's own fold, from `federated_aggregate`. Client order matters."""

    uri = "federated_aggregate"
    accumulate: LocalComputation
    _merge: LocalComputation = attrs.field(eq=False)
    _zero: Member = attrs.field(eq=False)

    def zero(self) -> Member:
        return self._zero

    def fold(self, clients: Sequence[Member] | Rows) -> Member:
        total = self._zero
        for member in clients:
            total = self.accumulate.apply(total, member)
        return total

    def merge(self, first: Member, second: Member) -> Member:
        return self._merge.apply(first, second)


@attrs.frozen
class Total(Reduction):
    """A built-in reduction: each client gives `terms`, which combine in any order.

    `terms` and `merge` work on NumPy arrays and, in 64-bit mode, on traced JAX arrays. `terms`
    also takes a block of clients along a last axis, which the terms then have too.
    """

    uri: str
    member_type: Type

    def terms(self, member: Member) -> Member:
        raise NotImplementedError

    def _slots(self) -> Iterator[tuple[Operation, Any, Any]]:
        """For each term: how it combines, its shape, and where it starts."""
        raise NotImplementedError

    @cached_property
    def slots(self) -> tuple[tuple[Operation, Any, Any], ...]:
        return tuple(self._slots())

    @cached_property
    def entries(self) -> int:
        """The number of entries in one client's terms."""
        return sum(math.prod(shape) for _, shape, _ in self.slots)

    @cached_property
    def is_linear(self) -> bool:
        """Whether it only adds up floats, perhaps weighted, so that BLAS can `fold` it."""
        return False

    def zero(self) -> Member:
        return tuple(np.full(shape, start) for _, shape, start in self.slots)

    def fold(self, clients: Sequence[Member] | Rows, run: Map = map) -> Member:
        """`run` may be a thread pool's `map`."""
        columns = clients.columns if isinstance(clients, Rows) else [*zip(*clients, strict=True)]
        if self.is_linear and len(clients) and self.entries > _FEW_ENTRIES:
            count = len(self.member_type.leaves)
            is_weighted = len(columns) > count
            weights = np.asarray(columns[-1], float) if is_weighted else np.ones(len(clients))
            sums = [weighted_sum(column, weights, run) for column in columns[:count]]
            with np.errstate(all="ignore"):
                return (*sums, weights.sum()) if is_weighted else tuple(sums)
        total, size = self.zero(), max(_BLOCK_ENTRIES // max(self.entries, 1), 1)
        with np.errstate(all="ignore"):
            for first in range(0, len(clients), size):
                blocks = (np.asarray(column[first : first + size]) for column in columns)
                terms = self.terms(tuple(b.transpose(*range(1, b.ndim), 0) for b in blocks))
                pairs = zip(self.slots, terms, strict=True)
                block = [getattr(np, slot[0]).reduce(term, -1) for slot, term in pairs]
                total = self.merge(total, tuple(block))
        return total

    def merge(self, first: Member, second: Member) -> Member:
        with np.errstate(all="ignore"):
            return tuple(
                getattr(a.__array_namespace__(), operation)(a, b)
                for (operation, _, _), a, b in zip(self.slots, first, second, strict=True)
            )

    def unfinished(self) -> Total:
        """The same fold, whose result is the partial total: for a share of the clients."""
        partial_type = StructType(TensorType(start.dtype, shape) for _, shape, start in self.slots)
        # Without the user's containers, which another process may not know.
        whole = attrs.evolve(self, member_type=StructType(self.member_type.leaves))
        return _Unfinished(self.uri, partial_type, whole)


@attrs.frozen
class _Unfinished(Total):
    whole: Total

    def _slots(self) -> Iterator[tuple[Operation, Any, Any]]:
        return iter(self.whole.slots)

    def terms(self, member: Member) -> Member:
        return self.whole.terms(member)


@attrs.frozen
class Extreme(Total):
    """The minimum or the maximum."""

    operation: Operation

    def _slots(self) -> Iterator[tuple[Operation, Any, Any]]:
        for leaf in self.member_type.leaves:
            yield self.operation, leaf.shape, extremes_of(leaf.dtype)[self.operation == "minimum"]

    def terms(self, member: Member) -> Member:
        return member


@attrs.frozen
class Mean(Total):
    """A mean. If it is weighted, each member ends with the client's weight."""

    finishes_on_device = True
    is_weighted: bool
    total_weight: Any = attrs.field(eq=False)  # None if it is to be added up with the values.

    @cached_property
    def is_linear(self) -> bool:
        return _suits_blas(self.member_type)

    def _slots(self) -> Iterator[tuple[Operation, Any, Any]]:
        yield from (
            ("add", leaf.shape, wide_dtype(leaf.dtype).type(0)) for leaf in self.member_type.leaves
        )
        if self.is_weighted:
            yield "add", (), np.float64(0)

    def terms(self, member: Member) -> Member:
        values = [
            leaf.astype(wide_dtype(leaf.dtype)) for leaf in member[: len(self.member_type.leaves)]
        ]
        if not self.is_weighted:
            return tuple(values)
        weight = member[-1].astype(np.float64)
        return (*(value * weight for value in values), weight)

    def finish(self, total: Member) -> Member:
        weight = total[-1] if self.total_weight is None else self.total_weight
        pairs = zip(total, self.member_type.leaves, strict=False)
        if total and isinstance(total[0], jax.Array):
            with jax.enable_x64(True):
                return tuple((value / weight).astype(leaf.dtype) for value, leaf in pairs)
        with np.errstate(all="ignore"):
            return tuple(
                np.divide(value, weight, out=np.empty(leaf.shape, leaf.dtype), casting="unsafe")
                for value, leaf in pairs
            )


def _suits_blas(member_type: Type) -> bool:
    return all(leaf.dtype in (np.float32, np.float64) for leaf in member_type.leaves)


def _is_split(dtype: Any) -> bool:
    return kind_of(dtype) == "integer" and is_64_bit(dtype)


@attrs.frozen
class Sum(Total):
    """A sum. A 64-bit integer adds up as two halves, each of which has room to carry."""

    @cached_property
    def is_linear(self) -> bool:
        return _suits_blas(self.member_type)

    def _slots(self) -> Iterator[tuple[Operation, Any, Any]]:
        for leaf in self.member_type.leaves:
            wide = np.int64 if kind_of(leaf.dtype) == "integer" else wide_dtype(leaf.dtype).type
            for _ in range(2 if _is_split(leaf.dtype) else 1):
                yield "add", leaf.shape, wide(0)

    def terms(self, member: Member) -> Member:
        parts: list[Any] = []
        for leaf in member[: len(self.member_type.leaves)]:
            parts += [leaf >> 32, leaf & 0xFFFFFFFF] if _is_split(leaf.dtype) else [leaf]
        return tuple(
            part.astype(slot[2].dtype) for part, slot in zip(parts, self.slots, strict=False)
        )

    def _exact(self, total: Member) -> list[Any]:
        parts = iter(total)
        return [
            _join_halves(next(parts), next(parts)) if _is_split(leaf.dtype) else next(parts)
            for leaf in self.member_type.leaves
        ]

    def finish(self, total: Member) -> Member:
        return narrow(self.uri, self._exact(total), self.member_type)


def _join_halves(high: Any, low: Any) -> Any:
    if np.all(np.abs(high) < 2**30) and np.all(low < 2**62):
        return (high << 32) + low
    return np.asarray(high).astype(object) * 2**32 + np.asarray(low).astype(object)


@attrs.frozen
class ModularSum(Sum):
    moduli: list[int] = attrs.field(eq=False)

    def finish(self, total: Member) -> Member:
        residues = [*map(reduce_modulo, self._exact(total), self.moduli)]
        return narrow(self.uri, residues, self.member_type)


@attrs.frozen
class BoundedSum(Sum):
    """A sum of inputs in a range. Each member ends with `limits` and the client's position."""

    bounds: list[int] = attrs.field(eq=False)

    @property
    def limits(self) -> Member:
        """The bounds in the dtypes of the leaves. They are data, so that they compile nothing."""
        pairs = zip(self.bounds, (leaf.dtype for leaf in self.member_type.leaves), strict=True)
        return tuple(np.array(min(b, int(extremes_of(dtype)[1])), dtype) for b, dtype in pairs)

    def _slots(self) -> Iterator[tuple[Operation, Any, Any]]:
        yield from super()._slots()
        for leaf in self.member_type.leaves:
            lowest, highest = extremes_of(leaf.dtype)
            yield "minimum", (), np.int64(_NOBODY)
            yield "minimum", (), highest
            yield "maximum", (), lowest

    def terms(self, member: Member) -> Member:
        count, client = len(self.member_type.leaves), member[-1]
        checks: list[Any] = []
        for leaf, limit in zip(member[:count], member[count:-1], strict=True):
            lowest, highest = extremes_of(leaf.dtype)
            axes = tuple(range(leaf.ndim - limit.ndim))
            low, high = leaf.min(axes, initial=highest), leaf.max(axes, initial=lowest)
            is_outside = (low < 0) | (high > limit)
            checks += [low.__array_namespace__().where(is_outside, client, _NOBODY), low, high]
        return (*super().terms(member), *checks)

    def finish(self, total: Member) -> Member:
        checks = iter(total[len(total) - 3 * len(self.member_type.leaves) :])
        for path, bound in zip(self.member_type.paths, self.bounds, strict=True):
            client, low, high = (int(next(checks)) for _ in range(3))
            if client != _NOBODY:
                refuse_input(self.uri, path, client, bound, low, high)
        return super().finish(total)
