"""The storage that a `ClientData` and all its cohorts share."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from fedexec.data._runs import ranks_in
from fedexec.errors import ValueMismatchError
from fedexec.types import (
    Array,
    Packed,
    Rows,
    Table,
    TensorType,
    Type,
    describe,
    flatten,
    is_key,
    map_leaves,
    starts_of,
    to_array,
    to_cohort,
    type_of,
    unflatten,
)


@attrs.frozen(eq=False, slots=False)
class Population:
    """Every client's examples: packed in memory, or left on disk if they are mapped from it."""

    ids: tuple[Any, ...]
    element: Type
    sizes: Array
    examples: Packed | list[Rows]
    is_mapped: bool
    _tables: dict[Type, Table] = attrs.field(init=False, factory=dict)

    @classmethod
    def of(cls, clients: Mapping[Hashable, Any]) -> Population:
        if not isinstance(clients, Mapping) or not clients:
            raise ValueError(
                "ClientData takes a dict from client id to arrays of examples, with at least "
                f"one client, got {describe(clients)}."
            )
        element = _element_type(clients.values())
        columns = _columns_of(clients, _stacked(element))
        sizes = np.array([*map(len, columns[0])], np.int32)
        if any(map(_is_mapped, itertools.chain(*columns))):
            examples = [
                Rows(tuple(map(_unchanging, own)), len(own[0]))
                for own in zip(*columns, strict=True)
            ]
            return cls(tuple(clients), element, sizes, examples, is_mapped=True)
        packed = Packed.of_columns(columns, sizes)
        return cls(tuple(clients), element, sizes, packed, is_mapped=False)

    @classmethod
    def packed(cls, ids: tuple[Any, ...], sizes: Array, examples: Any) -> Population:
        element = _element_type([examples])
        rows = _rows_of("ClientData", examples, _stacked(element))
        if not ids or len({*ids}) < len(ids):
            raise ValueError(f"ClientData needs one or more distinct ids, got {describe(ids)}.")
        if sizes.shape != (len(ids),) or sizes.dtype.kind not in "iu" or sizes.min() < 0:
            raise ValueError(f"Expected a count for each of {len(ids)} ids, got {describe(sizes)}.")
        if sizes.sum() != len(rows):
            raise ValueError(f"The sizes add up to {sizes.sum()}, but there are {len(rows)} rows.")
        is_mapped = any(map(_is_mapped, rows.columns))
        table = Table(
            tuple(_unchanging(c) if is_mapped else Table.column([c]) for c in rows.columns)
        )
        sizes = sizes.astype(np.int32)
        return cls(ids, element, sizes, Packed(table, starts_of(sizes), sizes), is_mapped)

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {id_: position for position, id_ in enumerate(self.ids)}

    @cached_property
    def id_hashes(self) -> Array:
        """64 bits for each id, as two uint32s. Unlike `hash`, they are alike in every process."""
        digests = (hashlib.blake2b(str(id_).encode(), digest_size=8).digest() for id_ in self.ids)
        return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2)

    def pooled(self, positions: Array) -> list[Array]:
        """These clients' examples end to end, in one array a leaf."""
        if isinstance(self.examples, list):
            none = self.examples[0].take(np.arange(0))
            chosen = [none, *map(self.examples.__getitem__, positions.tolist())]
            return [*map(np.concatenate, zip(*(rows.columns for rows in chosen), strict=True))]
        sizes, columns = self.sizes[positions], self.examples.table.columns
        if np.array_equal(positions, np.arange(len(positions))):
            return [column[: sizes.sum()] for column in columns]
        rows = np.repeat(self.examples.starts[positions], sizes) + ranks_in(sizes)
        return [column.take(rows, axis=0) for column in columns]

    def column(self, positions: Array, element: Type) -> Packed | list[Rows]:
        """These clients' examples, in the field order and dtypes of `element`."""
        if self.is_mapped or isinstance(self.examples, list):
            chosen = map(self.examples.__getitem__, positions.tolist())
            return [Rows(self._converted(rows.columns, element), len(rows)) for rows in chosen]
        if element not in self._tables:
            own, count = self.examples.table.columns, self.sizes.sum()
            rows = [column[:count] for column in own]
            same = {id(real): column for real, column in zip(rows, own, strict=True)}
            converted = self._converted(rows, element)
            self._tables[element] = Table(
                tuple(same[id(c)] if id(c) in same else Table.column([c]) for c in converted)
            )
        return Packed(self._tables[element], self.examples.starts[positions], self.sizes[positions])

    def _converted(self, columns: Iterable[Array], element: Type) -> tuple[Array, ...]:
        def convert(column: Array, leaf: Type) -> Array:
            if not isinstance(leaf, TensorType):
                raise ValueMismatchError(f"expected {leaf}, got {describe(column)}")
            return to_array(column, leaf.stacked(None))

        return flatten(unflatten(columns, self.element), element, convert)


def _stacked(element: Type) -> Type:
    return map_leaves(lambda leaf: leaf.stacked(None), element)


def _is_mapped(array: Any) -> bool:
    """Whether it is a plain array that views a file which is mapped read-only."""
    return isinstance(array.base, np.memmap) and array.base.mode == "r"


def _unchanging(array: Array) -> Array:
    """A view of what is mapped read-only from disk, and a read-only copy of anything else."""
    result = array if _is_mapped(array) else np.array(array)
    result.flags.writeable = False
    return result


def _element_type(clients: Iterable[Any]) -> Type:
    def row_of(leaf: Type) -> Type:
        if not isinstance(leaf, TensorType) or not leaf.shape or is_key(leaf.dtype):
            raise TypeError(
                "ClientData needs arrays of numbers with a row for each example, such as "
                f"(features, labels), got {describe(examples)}. Turn lists into arrays with "
                "np.asarray."
            )
        return TensorType(leaf.dtype, leaf.shape[1:])

    # An empty client is often a bare np.array([]), which says nothing about the others.
    for examples in clients:
        element = map_leaves(row_of, own := type_of(examples))
        if any(isinstance(leaf, TensorType) and 0 not in (leaf.shape or ()) for leaf in own.leaves):
            break
    if not element.leaves:
        raise TypeError(f"ClientData needs at least one array a client, got {describe(examples)}.")
    return element


def _columns_of(clients: Mapping[Hashable, Any], stacks: Type) -> Sequence[Sequence[Array]]:
    """For each leaf, every client's array."""
    with contextlib.suppress(ValueMismatchError):
        columns = to_cohort([*clients.values()], stacks).columns
        if len({tuple(map(len, column)) for column in columns}) == 1:
            return columns
    # Going one by one finds the client to blame, and gives an empty one its shape and dtype.
    each = (_rows_of(f"ClientData, client {id_!r}", own, stacks) for id_, own in clients.items())
    return [*zip(*(rows.columns for rows in each), strict=True)]


def _rows_of(subject: str, examples: Any, columns: Type) -> Rows:
    def convert(array: Any, leaf: Any) -> Array:
        if getattr(array, "shape", None) in ((0,), leaf.stored().shape):
            return np.zeros(leaf.stored().shape, leaf.dtype)
        return to_array(array, leaf)

    try:
        arrays = flatten(examples, columns, convert)
    except ValueMismatchError as error:
        error.subject = subject
        raise
    if len({len(array) for array in arrays}) > 1:
        sizes = {
            path.removeprefix("."): len(a) for path, a in zip(columns.paths, arrays, strict=True)
        }
        raise ValueError(f"{subject}: its arrays differ in length: {sizes}.")
    return Rows(arrays, len(arrays[0]))
