"""Working on a value's floats, in whatever container it has."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from fedexec.types import is_float, map_arrays


def map_floats(function: Callable[[Any], Any], value: Any) -> Any:
    """Keys and masks that travel beside the numbers stay as they are."""
    return map_arrays(lambda leaf: function(leaf) if is_float(leaf) else leaf, value)


def widened(leaf: Any) -> Any:
    """Half precision in float32."""
    return leaf.astype(jnp.promote_types(leaf.dtype, jnp.float32))
