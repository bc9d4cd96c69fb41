"""A function of which only one jaxpr is at hand, as when it comes from another process."""

import itertools
from typing import Any

import jax
import numpy as np

from fedexec.language import LocalComputation, Operands, Traced, Window
from fedexec.types import Member, Rows, aligned_zeros


class Pretraced(LocalComputation):
    """It has no Python function and no types, and takes operands only of the traced shapes."""

    def __init__(self, name: str, traced: Traced) -> None:
        self.name, self._traced = name, traced

    def trace(self, operands: Operands) -> Traced:
        return self._traced

    def apply(self, *members: Member) -> Member:
        shapes = iter(self._traced.jaxpr.in_avals)

        def operand(leaf: Any) -> Any:
            if not isinstance(leaf, Rows):
                next(shapes)
                return leaf
            if not leaf.is_compact:
                return [tuple(map(operand, element)) for element in leaf]
            columns = tuple(_padded(column, next(shapes).shape) for column in leaf.columns)
            return Window(columns, operand(np.int32(0)), operand(np.int32(len(leaf))))

        with jax.enable_x64(True):
            outputs = self._traced.run(tuple(map(operand, itertools.chain(*members))))
        return tuple(map(np.asarray, outputs))

    def __repr__(self) -> str:
        return f"<jaxpr of {self.name}>"


def _padded(rows: Any, shape: tuple[int, ...]) -> Any:
    table = aligned_zeros(shape, rows.dtype)  # Rows that are never touched take no memory.
    table[: len(rows)] = rows
    return table
