"""A client stage: the maps on one cohort, and every reduction that consumes them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import attrs
import jax.numpy as jnp
import numpy as np

from fedexec.execution import Reduction, Total
from fedexec.language import Traced, has_failed
from fedexec.types import Array, Member, Packed


def bytes_of(array: Any) -> int:
    return math.prod(array.shape) * int(array.dtype.itemsize)


@attrs.frozen
class Step:
    """A map or a reduction, with the slots that it reads."""

    code: Any  # As in `Node`. None for a built-in reduction.
    reduction: Reduction | None
    slots: tuple[int, ...]


@attrs.frozen(cache_hash=True)
class Program:
    """What a stage does for one client. It holds no data, so it is the key to compiled code.

    Slots number the shared inputs, then the client's own, then each map's outputs in turn.
    """

    maps: tuple[Step, ...]
    reductions: tuple[Step, ...]
    kept: tuple[int, ...]

    @cached_property
    def is_ordered(self) -> bool:
        return not all(isinstance(step.reduction, Total) for step in self.reductions)

    @property
    def traces(self) -> list[Traced]:
        return [step.code for step in (*self.maps, *self.reductions) if step.code]

    @property
    def primitives(self) -> frozenset[str]:
        return frozenset(name for traced in self.traces for name in traced.primitives)

    def rewritten(self, rewrite: Callable[[Any], Any]) -> Program:
        """The same program with `rewrite` applied to each jaxpr."""

        def convert(step: Step) -> Step:
            traced = step.code and attrs.evolve(step.code, jaxpr=rewrite(step.code.jaxpr))
            return attrs.evolve(step, code=traced)

        return Program(
            tuple(map(convert, self.maps)), tuple(map(convert, self.reductions)), self.kept
        )

    def for_client(self, inputs: Sequence[Any], totals: Sequence[Member]) -> tuple[Any, Any, Any]:
        """What one client gives each reduction, its kept outputs, and whether a check failed.

        It gives a built-in reduction its terms, and a user's fold the new total.
        """
        values, errors, given = [*inputs], [], []
        for step in self.maps:
            error, outputs = step.code.evaluate(tuple(values[slot] for slot in step.slots))
            values += outputs
            errors.append(error)
        for step, total in zip(self.reductions, totals, strict=True):
            member = tuple(values[slot] for slot in step.slots)
            if isinstance(step.reduction, Total):
                given.append(step.reduction.terms(tuple(map(jnp.asarray, member))))
            else:
                error, outputs = step.code.evaluate((*total, *member))
                given.append(outputs)
                errors.append(error)
        return given, [values[slot] for slot in self.kept], has_failed(errors)


@attrs.frozen(eq=False)
class Stage:
    """A program and its data. It knows nothing of threads or devices."""

    program: Program
    reductions: list[Reduction]
    shared: list[Any]  # As operands.
    shared_leaves: list[Any]
    columns: list[Any]
    num_clients: int

    @cached_property
    def work(self) -> Array:
        """A measure of each client's work: one, and one more for each row of its sequences."""
        lengths = (column.lengths for column in self.columns if isinstance(column, Packed))
        return sum(lengths, np.ones(self.num_clients, np.int64))

    def merged(self, partials: Sequence[Partial]) -> list[Member]:
        """Each reduction's partial totals, merged in order."""
        return [
            functools.reduce(reduction.merge, (partial.totals[i] for partial in partials))
            for i, reduction in enumerate(self.reductions)
        ]


@attrs.frozen(eq=False)
class Partial:
    """What some of a stage's clients come to."""

    totals: list[Member]
    kept: list[Any]
    has_failed: bool
    schedule: str = ""  # In words, for an explanation.
    error: Exception | None = None  # What a client raised. Then there are no results.
