"""The arithmetic that all strategies share, so that all come to the same numbers."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from fedexec.types import Type, is_64_bit, kind_of


def wide_dtype(dtype: Any) -> Any:
    """The dtype in which NumPy adds integers exactly, and floats without drifting."""
    if kind_of(dtype) == "integer":
        return np.dtype(object if is_64_bit(dtype) else np.int64)
    return np.dtype(np.complex128 if kind_of(dtype) == "complex" else np.float64)


def has_coarse_weights(member_type: Type, weight_type: Any) -> bool:
    """Whether a weighted mean shows how its weights were added: its values have more bits."""
    is_coarse = kind_of(weight_type.dtype) == "float" and not is_64_bit(weight_type.dtype)
    return is_coarse and any(is_64_bit(leaf.dtype) for leaf in member_type.leaves)


def coarse_total(weights: Any) -> Any:
    """Adds such weights as TensorFlow Federated does, in float32 and in client order.

    It does so in runs of 16, which keeps the error under 1e-6 for any number of clients.
    """
    runs = np.pad(np.asarray(weights, np.float32), (0, -len(weights) % 16)).reshape(-1, 16)
    with np.errstate(all="ignore"):
        return runs.cumsum(axis=1)[:, -1].sum(dtype=np.float64)


@functools.cache
def extremes_of(dtype: Any) -> tuple[Any, Any]:
    """The lowest and the highest value of a dtype: where a maximum and a minimum start."""
    if kind_of(dtype) == "integer":
        return dtype.type(jnp.iinfo(dtype).min), dtype.type(jnp.iinfo(dtype).max)
    if not np.isinf(dtype.type(np.inf)):  # Some 8-bit floats have no infinity.
        return jnp.finfo(dtype).min, jnp.finfo(dtype).max
    return dtype.type(-np.inf), dtype.type(np.inf)


def reduce_modulo(total: Any, modulus: int) -> Any:
    """An exact total modulo a number that may not fit int64."""
    return (np.asarray(total).astype(object) if modulus >= 2**63 else total) % modulus
