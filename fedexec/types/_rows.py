"""How values are held between the executor and its strategy.

A *member* is a value of an unplaced type, flattened: a tuple with one item for each of the
type's `leaves`. A tensor is a NumPy array there, and a sequence is `Rows`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from fedexec.types._types import TensorType, Type

Array = NDArray[Any]
Member = tuple[Any, ...]
_SHAPE = operator.attrgetter("shape")


@attrs.frozen(eq=False)
class Rows:
    """Members of one type, held a column a leaf: a sequence's elements, or a cohort's values.

    A column is an array with one row a member, a list, or `Packed` sequences.
    """

    columns: tuple[Any, ...]
    length: int

    @classmethod
    def of(cls, members: Sequence[Member] | Rows, member_type: Type) -> Rows:
        if isinstance(members, Rows):
            return members
        if not members:
            return cls(tuple(map(_empty_column, member_type.leaves)), 0)
        return cls(tuple(map(list, zip(*members, strict=True))), len(members))

    def compact(self) -> Rows:
        """The same rows, with each list of equally shaped arrays stacked."""
        columns = (np.array(c) if is_stackable(c) else c for c in self.columns)
        return Rows(tuple(columns), self.length)

    def take(self, positions: Array) -> Rows:
        """The rows at these positions."""
        columns = (
            c[positions] if isinstance(c, np.ndarray) else [c[i] for i in positions]
            for c in self.columns
        )
        return Rows(tuple(columns), len(positions))

    @property
    def is_compact(self) -> bool:
        return {*map(type, self.columns)} == {np.ndarray}

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Member:
        return tuple(column[index] for column in self.columns)

    def __iter__(self) -> Iterator[Member]:
        if not self.columns:
            return itertools.repeat((), self.length)
        return zip(*self.columns, strict=True)


def bytes_of_type(member_type: Type) -> int | None:
    """The size of a member's arrays, or None if the type leaves it open."""
    total = 0
    for leaf in member_type.leaves:
        if isinstance(leaf, TensorType) and leaf.has_fixed_shape:
            total += math.prod(size or 0 for size in leaf.shape or ()) * leaf.dtype.itemsize
        elif getattr(leaf, "length", None) is None or (size := bytes_of_type(leaf.element)) is None:
            return None
        else:
            total += leaf.length * size
    return total


def is_stackable(column: Any) -> bool:
    """Whether `column` is a list of arrays that all have one shape."""
    if not isinstance(column, list) or not column or isinstance(column[0], Rows):
        return False
    return len({*map(_SHAPE, column)}) == 1


def _empty_column(leaf: Type) -> Any:
    if isinstance(leaf, TensorType) and leaf.has_fixed_shape:
        return np.zeros((0, *leaf.stored().shape), leaf.stored().dtype)
    return []


@attrs.frozen(eq=False)
class Table:
    """The elements of many sequences end to end, in one read-only array a leaf."""

    columns: tuple[Array, ...]

    @staticmethod
    def column(pieces: Sequence[Array]) -> Array:
        """A table's column. Small ones are all of one size, and so share compiled code."""
        return padded_concatenation(pieces, least_bytes=2**22)


def padded_concatenation(pieces: Sequence[Array], least_bytes: int = 0) -> Array:
    """A read-only copy of `pieces`, end to end, followed by at least one row of zeros.

    The row count is rounded up, so that arrays of similar size share compiled code.
    """
    rows, row_shape, dtype = sum(map(len, pieces)), pieces[0].shape[1:], pieces[0].dtype
    row_bytes = max(math.prod(row_shape), 1) * dtype.itemsize
    step = 1 << max(rows, least_bytes // row_bytes - 1, 15).bit_length()
    if rows * row_bytes > 2**30:  # Spare rows are never touched on the host, but a device has them.
        step //= 16
    result = aligned_zeros(((rows // step + 1) * step, *row_shape), dtype)
    np.concatenate(pieces, out=result[:rows])
    result.flags.writeable = False
    return result


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros at a 64-byte boundary, which JAX reads on the CPU without making a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw.data, offset=-raw.ctypes.data % 64)


def starts_of(sizes: Array) -> Array:
    """Where each run of rows begins, if they lie end to end."""
    starts: Array = np.cumsum(sizes, dtype=sizes.dtype) - sizes
    return starts


@attrs.frozen(eq=False)
class Packed:
    """A column of sequences, each a run of rows in one table."""

    table: Table
    starts: Array
    lengths: Array

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Rows:
        start, length = int(self.starts[index]), int(self.lengths[index])
        return Rows(tuple(c[start : start + length] for c in self.table.columns), length)

    def __iter__(self) -> Iterator[Rows]:
        return map(self.__getitem__, range(len(self)))

    @classmethod
    def of(cls, sequences: Sequence[Rows]) -> Packed:
        """Packs compact sequences whose elements have equal shapes."""
        lengths = np.array([len(rows) for rows in sequences], np.int32)
        return cls.of_columns(zip(*(rows.columns for rows in sequences), strict=True), lengths)

    @classmethod
    def of_columns(cls, columns: Iterable[Sequence[Array]], lengths: Array) -> Packed:
        """Joins the pieces of each column, whose rows are the sequences' end to end."""
        return cls(Table(tuple(map(Table.column, columns))), starts_of(lengths), lengths)
