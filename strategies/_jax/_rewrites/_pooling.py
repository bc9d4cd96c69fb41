"""The gradient of max-pooling, as entrywise operations on slices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedexec.execution import extremes_of
from fedexec.strategies._jax._rewrites._windows import MOST_ENTRIES, entries_of


def gradient_by_slices(equation: Any, _context: Any) -> Callable[..., Any] | None:
    params, (cotangent, images) = equation.params, (atom.aval for atom in equation.invars)
    select, window = params["select_prim"], params["window_dimensions"]
    if select.name not in ("ge", "le") or math.prod(window) > MOST_ENTRIES or not cotangent.size:
        return None

    is_tiled = tuple(window) == tuple(params["window_strides"]) and not np.any(params["padding"])

    def entries(fill: Any, array: Any) -> list[Any]:
        edges = [(low, high, 0) for low, high in params["padding"]]
        return entries_of(
            jax.lax.pad(array, images.dtype.type(fill), edges), window, params["window_strides"]
        )

    def gradient(source: Any, operand: Any) -> Any:
        # As in XLA, a later entry wins only if the comparison fails, so a tie goes to the first.
        best, *others = entries(extremes_of(images.dtype)[select.name == "le"], operand)
        winner = jnp.zeros(best.shape, np.int8)
        for position, entry in enumerate(others, 1):
            stays = select.bind(best, entry)
            best = jnp.where(stays, best, entry)
            winner = jnp.where(stays, winner, np.int8(position))
        if tuple(np.multiply(source.shape, window)) == operand.shape and is_tiled:
            return _spread(source, winner, window)
        shares = [jnp.where(winner == position, source, 0) for position in range(len(others) + 1)]
        return jax.linear_transpose(functools.partial(entries, 0), operand)(shares)[0]

    return gradient


def _spread(source: Any, winner: Any, window: Any) -> Any:
    """The faster way for windows that tile the operand. Each axis becomes: which window, where."""
    outer = [n for size in source.shape for n in (size, 1)]
    inner = [n for width in window for n in (1, width)]
    positions = jnp.arange(math.prod(window), dtype=np.int8).reshape(inner)
    spread = jnp.where(winner.reshape(outer) == positions, source.reshape(outer), 0)
    return spread.reshape(np.multiply(source.shape, window))
