"""Sequences that are in no table yet: lists, and clients that are mapped from disk.

Each worker packs its own share of them, and reads from disk what it can.
"""

from __future__ import annotations

import bisect
import math
import os
import pathlib
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import attrs
import jax
import numpy as np

from fedexec.language import Window
from fedexec.types import Array, Packed, Rows, Table, aligned_zeros, starts_of

_MAPS = pathlib.Path("/proc/self/maps")
_LEAST_TABLE_BYTES, _MOST_TABLE_BYTES = 2**22, 2**30


class CannotMap(Exception):
    """This machine does not have a file that the driver has mapped."""


class Sequences(list[Rows]):
    """A column of compact sequences whose elements have equal shapes."""

    @cached_property
    def lengths(self) -> Array:
        return np.array([*map(len, self)], np.int32)

    @cached_property
    def capacity(self) -> int:
        """The rows of each share's table. Jaxprs are traced for it, so it takes few values."""
        row_bytes = max(sum(math.prod(c.shape[1:]) * c.itemsize for c in self[0].columns), 1)
        size = min(max(int(self.lengths.sum()) * row_bytes, _LEAST_TABLE_BYTES), _MOST_TABLE_BYTES)
        return 1 << max(size // row_bytes - 1, int(self.lengths.max())).bit_length()

    @property
    def example(self) -> Window:
        shapes = (
            jax.ShapeDtypeStruct((self.capacity, *c.shape[1:]), c.dtype) for c in self[0].columns
        )
        return Window(tuple(shapes), np.int32(0), np.int32(0))

    def fitting(self, run: slice) -> Iterator[slice]:
        """A run of clients, halved until the rows of each part fit in a table."""
        if self.lengths[run].sum() <= self.capacity:
            yield run
        else:
            middle = (run.start + run.stop) // 2
            yield from self.fitting(slice(run.start, middle))
            yield from self.fitting(slice(middle, run.stop))

    def share(self, run: slice, can_map: bool) -> Pieces:
        maps = self._maps if can_map else []
        leaves = zip(*(rows.columns for rows in self[run]), strict=True)
        columns = [_on_disk(arrays, maps) or np.concatenate(arrays) for arrays in leaves]
        return Pieces(self.capacity, self.lengths[run], columns)

    @cached_property
    def _maps(self) -> list[_Map]:
        """Asks the kernel, as `np.memmap` keeps the name of a file that has since been replaced."""
        found = []
        for line in os.fsdecode(_MAPS.read_bytes() if _MAPS.exists() else b"").splitlines():
            span, mode, offset, _, _, *name = line.split(maxsplit=5)
            if mode == "r--s" and name and os.path.isfile(name[0]):
                start, end = (int(address, 16) for address in span.split("-"))
                found.append(_Map(start, end, int(offset, 16), name[0]))
        return found


@attrs.frozen
class Pieces:
    """One share of `Sequences`, on its way. A column is its rows end to end, or `_OnDisk`."""

    capacity: int
    lengths: Array
    columns: list[Any]

    def packed(self) -> Packed:
        tables = []
        for column in self.columns:
            # Rows that are never touched take no memory.
            tables.append(aligned_zeros((self.capacity, *column.shape[1:]), column.dtype))
            rows = tables[-1][: column.shape[0]]
            if isinstance(column, _OnDisk):
                column.read_into(rows)
            else:
                rows[...] = column
        return Packed(Table(tuple(tables)), starts_of(self.lengths), self.lengths)


@attrs.frozen
class _Map:
    start: int
    end: int
    offset: int
    path: str


@attrs.frozen
class _OnDisk:
    """Where rows are, and how to tell their files from others at the same paths."""

    shape: tuple[int, ...]
    dtype: Any
    spans: dict[str, Array]  # By file: each piece's place in the rows, its offset and its size.
    versions: dict[str, tuple[int, int]]
    checksum: int  # Of the first piece, as some systems give every file the same time.
    checked_bytes: int

    def read_into(self, rows: Array) -> None:
        target = rows.reshape(-1).view(np.uint8)
        for path, spans in self.spans.items():
            try:
                with open(path, "rb") as file:
                    if _version(file.fileno()) != self.versions[path]:
                        raise CannotMap(path)
                    source = np.asarray(np.memmap(file, mode="r"))
            except OSError as error:
                raise CannotMap(path) from error
            for place, offset, size in spans.tolist():
                target[place : place + size] = source[offset : offset + size]
        if zlib.crc32(target[: self.checked_bytes].data) != self.checksum:
            raise CannotMap(*self.spans)


def _on_disk(arrays: Sequence[Array], maps: list[_Map]) -> _OnDisk | None:
    """None unless every one of the arrays is in a mapped file."""
    pieces = [array for array in arrays if array.nbytes]
    if not (maps and pieces):
        return None
    spans: dict[str, list[tuple[int, int, int]]] = {}
    place = 0
    for piece in pieces:
        address = piece.ctypes.data
        own = maps[bisect.bisect(maps, address, key=lambda found: found.start) - 1]
        if not (piece.flags.c_contiguous and own.start <= address <= own.end - piece.nbytes):
            return None
        offset = own.offset + address - own.start
        spans.setdefault(own.path, []).append((place, offset, piece.nbytes))
        place += piece.nbytes
    first = pieces[0]
    return _OnDisk(
        (sum(map(len, pieces)), *first.shape[1:]),
        first.dtype,
        {path: np.array(found) for path, found in spans.items()},
        {path: _version(path) for path in spans},
        zlib.crc32(first.tobytes()),
        first.nbytes,
    )


def _version(file: str | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns
