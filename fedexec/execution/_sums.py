"""A weighted sum of float rows that are in memory, at about the speed that memory is read."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fedexec.types import Array

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

# So few rows add up in their own precision that the error stays far below 1e-6.
_MOST_ROWS = 64
_TILE_ENTRIES = 2**18  # They fit a core's cache, and BLAS starts no threads for so few.
_TASK_ENTRIES = 2**23


def weighted_sum(rows: Any, weights: Array, run: Map = map) -> Array:
    """In float64. `run` may work through tasks in parallel, which changes no bit."""
    count, shape, size = len(rows), rows[0].shape, rows[0].size
    if count * size <= _TILE_ENTRIES // 16:
        with np.errstate(all="ignore"):
            flat = rows if isinstance(rows, np.ndarray) else np.concatenate(rows, axis=None)
            return np.asarray(weights @ flat.reshape(count, size)).reshape(shape)
    tasks = 1 << (count * size // _TASK_ENTRIES).bit_length()
    if isinstance(rows, np.ndarray):
        rows, width, add = rows.reshape(count, size), _TILE_ENTRIES // 16, _add_stacked
    else:
        rows = [*rows] if len(shape) == 1 else [row.reshape(-1) for row in rows]
        width, add = _TILE_ENTRIES // 8, _add_listed
        # Threads that copy many short rows only fight for the interpreter.
        tasks = tasks if size >= 2**13 else 1
    # Scaled by a power of two, weights fit the rows' dtype, unless they lie too far apart.
    _, exponent = np.frexp(np.abs(weights).max())
    scaled = np.ldexp(weights, -exponent)
    is_lost = np.abs(scaled[scaled != 0]) < np.finfo(rows[0].dtype).tiny
    narrow = scaled if is_lost.any() else scaled.astype(rows[0].dtype)
    # Tasks share out the entries of long rows, and otherwise the clients.
    across = tasks if size >= tasks * width else 1
    totals = np.empty((min(tasks // across, count), size))

    def work(task: tuple[int, slice, slice]) -> None:
        part, clients, span = task
        own = rows[clients]
        with np.errstate(all="ignore"):
            for left in range(span.start, span.stop, width):
                entries = slice(left, min(left + width, span.stop))
                totals[part, entries] = add(own, narrow[clients], entries)
                if not np.isfinite(totals[part, entries].sum()):  # It may only have overflowed.
                    totals[part, entries] = add(own, scaled[clients], entries)
            totals[part, span] *= np.ldexp(0.5, exponent) * 2

    parts = enumerate(_slices(count, len(totals)))
    todo = [(part, clients, span) for part, clients in parts for span in _slices(size, across)]
    list((run if len(todo) > 1 else map)(work, todo))
    with np.errstate(all="ignore"):
        return np.reshape(functools.reduce(np.add, totals), shape)


def _slices(length: int, count: int) -> list[slice]:
    ends = (length * number // count for number in range(count + 1))
    return [*itertools.starmap(slice, itertools.pairwise(ends))]


def _height(entries: slice) -> int:
    return int(min(_TILE_ENTRIES // (entries.stop - entries.start), _MOST_ROWS))


def _add_stacked(rows: Any, weights: Array, entries: slice) -> Any:
    """One call takes all full tiles, and other threads may run meanwhile."""
    rows, height = rows[:, entries], _height(entries)
    full = len(rows) // height * height
    sums = weights[:full].reshape(-1, 1, height) @ rows[:full].reshape(-1, height, rows.shape[1])
    return sums.sum((0, 1), np.float64) + weights[full:] @ rows[full:]


def _add_listed(rows: Any, weights: Array, entries: slice) -> Any:
    total = np.zeros(entries.stop - entries.start)
    height, is_whole = _height(entries), len(total) == len(rows[0])
    buffer = np.empty((min(height, len(rows)), len(total)), rows[0].dtype)
    for top in range(0, len(rows), height):
        pieces = rows[top : top + height]
        tile = buffer[: len(pieces)]
        np.concatenate(pieces if is_whole else [row[entries] for row in pieces], out=tile.ravel())
        total += weights[top : top + height] @ tile
    return total
