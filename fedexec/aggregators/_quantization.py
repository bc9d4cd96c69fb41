"""Stochastic quantization."""

import itertools
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from fedexec.aggregators._aggregator import Aggregator
from fedexec.aggregators._floats import map_floats, widened
from fedexec.aggregators._mean import inner_or_mean
from fedexec.language import Value, federated_map


def quantization(bits: int = 8, inner: Aggregator | None = None) -> Aggregator:
    """Rounds each leaf to `2**bits` levels from its lowest to its highest entry, before `inner`.

    An entry goes up or down at random, so that it is right on average (Suresh et al., 2017). This
    shows what compression costs in accuracy: `inner` gets floats again.
    """
    if not isinstance(bits, int | np.integer) or not 1 <= bits <= 16:
        raise ValueError(f"`bits` is a whole number from 1 to 16, got {bits!r}.")
    wrapped, steps = inner_or_mean(inner), 2 ** int(bits) - 1

    def quantize(value: Any, key: jax.Array) -> Any:
        own, inner_key = jax.random.split(key)
        numbers = itertools.count()

        def rounded(leaf: jax.Array) -> jax.Array:
            wide = widened(leaf)
            low, high = wide.min(initial=jnp.inf), wide.max(initial=-jnp.inf)
            step = high / steps - low / steps
            position = (wide - low) / jnp.where(step > 0, step, 1)
            noise = _uniform(jax.random.fold_in(own, next(numbers)), leaf.shape)
            level = jnp.floor(position) + (noise < position - jnp.floor(position))
            return jnp.minimum(low + level * step, high).astype(leaf.dtype)

        return map_floats(rounded, value), inner_key

    def aggregate(state: Value, value: Value, weight: Value, key: Value) -> Any:
        quantized, inner_key = federated_map(quantize, (value, key))
        return wrapped.aggregate(state, quantized, weight, inner_key)

    return attrs.evolve(wrapped, aggregate=aggregate)


def _uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """`jax.random.uniform` would take longer than training. Rounding needs no more than a hash."""
    first, second = jax.random.key_data(key)[:2]
    bits = jnp.arange(np.prod(shape, dtype=int), dtype=jnp.uint32).reshape(shape) + first
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) + second
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    uniform: jax.Array = (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24
    return uniform
