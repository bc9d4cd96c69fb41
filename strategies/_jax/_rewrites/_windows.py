"""A window that moves over an array, as one slice of the array for each of its entries."""

from typing import Any

import numpy as np
from jax import lax

MOST_ENTRIES = 25  # Each is an operation to compile.


def entries_of(array: Any, window: Any, strides: Any, spacing: Any = 1) -> list[Any]:
    """For each entry of the window, in row-major order: what it meets at all places."""
    corners = [np.multiply(corner, spacing) for corner in np.ndindex(*window)]
    travel = array.shape - corners[-1]
    return [lax.slice(array, [*at], [*(at + travel)], strides) for at in corners]
