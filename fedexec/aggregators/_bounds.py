"""Bounding each client's value by its norm: clipping and zeroing."""

import math
from collections.abc import Callable
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from fedexec.aggregators._aggregator import Aggregator
from fedexec.aggregators._floats import map_floats, widened
from fedexec.aggregators._mean import inner_or_mean
from fedexec.language import Value, federated_broadcast, federated_map, federated_sum
from fedexec.types import is_float, leaves_of

_SHRINK = 2.0**-80  # What overflows when squared is squared after this.


@attrs.frozen
class AdaptiveNorm:
    """A bound that follows a quantile of the clients' norms (Andrew et al., 2021).

    A round's bound is `multiplier * estimate + increment`. The estimate is then multiplied by
    `exp(-learning_rate * (f - target_quantile))`, where f is the share of norms within it.
    """

    initial_estimate: float = attrs.field(default=1.0, validator=attrs.validators.gt(0))
    target_quantile: float = attrs.field(
        default=0.8, validator=[attrs.validators.ge(0), attrs.validators.le(1)]
    )
    learning_rate: float = attrs.field(default=0.2, validator=attrs.validators.ge(0))
    multiplier: float = attrs.field(default=1.0, validator=attrs.validators.gt(0))
    increment: float = attrs.field(default=0.0, validator=attrs.validators.ge(0))

    def bound(self, estimate: jax.Array) -> jax.Array:
        return self.multiplier * estimate + self.increment

    def adapted(self, estimate: jax.Array, within: jax.Array, clients: jax.Array) -> jax.Array:
        step = self.learning_rate * (within / jnp.maximum(clients, 1) - self.target_quantile)
        return jnp.where(clients > 0, estimate * jnp.exp(-step), estimate)


def clipping(norm: float | AdaptiveNorm, inner: Aggregator | None = None) -> Aggregator:
    """Scales a value whose L2 norm exceeds the bound down to it, before `inner`.

    Measures `clipping_norm`, `clipped_count` and `inner`, which is by default a `mean`.
    """
    return _bounding(clipped, norm, 2, inner, "clipping_norm", "clipped_count")


def zeroing(
    norm: float | AdaptiveNorm, inner: Aggregator | None = None, *, order: float = math.inf
) -> Aggregator:
    """Replaces by zero a value whose norm (of order 1, 2 or inf) exceeds the bound.

    The client keeps its weight. Measures `zeroing_norm`, `zeroed_count` and `inner`.
    """
    if order not in (1, 2, math.inf):
        raise ValueError(f"`order` is 1, 2 or math.inf, got {order!r}.")
    return _bounding(_zeroed, norm, order, inner, "zeroing_norm", "zeroed_count")


def norm_of(value: Any, order: float = 2) -> jax.Array:
    """The norm over all of a value's floats."""
    sizes = [abs(widened(leaf)) for leaf in leaves_of(value) if is_float(leaf)]
    if order == math.inf:
        return jnp.asarray([0.0, *(size.max(initial=0) for size in sizes)]).max()
    total = jnp.asarray(sum(((size**order).sum() for size in sizes), 0.0))
    if order == 1:
        return total
    shrunk = sum((((size * _SHRINK) ** 2).sum() for size in sizes), 0.0)
    return jnp.where(jnp.isinf(total), jnp.sqrt(shrunk) / _SHRINK, jnp.sqrt(total))


def clipped(value: Any, norm: jax.Array, bound: Any) -> Any:
    """A value that is not finite has no direction, and becomes zero."""
    scale, is_finite = jnp.where(norm > bound, bound / norm, 1), jnp.isfinite(norm)
    return map_floats(lambda leaf: jnp.where(is_finite, leaf * scale, 0).astype(leaf.dtype), value)


def _zeroed(value: Any, norm: jax.Array, bound: Any) -> Any:
    return map_floats(lambda leaf: jnp.where(norm <= bound, leaf, 0), value)


def _bounding(
    limit: Callable[[Any, jax.Array, Any], Any],
    norm: float | AdaptiveNorm,
    order: float,
    inner: Aggregator | None,
    bound_name: str,
    count_name: str,
) -> Aggregator:
    wrapped = inner_or_mean(inner)
    if not isinstance(norm, AdaptiveNorm):
        if not isinstance(norm, int | float | np.number) or not float(norm) > 0:
            raise ValueError(f"`norm` is a positive number or an AdaptiveNorm, got {norm!r}.")
        # A fixed bound stays out of the state, so that a checkpoint cannot bring back an old one.
        norm = AdaptiveNorm(learning_rate=0, multiplier=float(norm))
    rule = norm

    def initialize(value_type: Any) -> Any:
        estimate = np.float32(rule.initial_estimate)
        return {"estimate": estimate, "inner": wrapped.initialize(value_type)}

    def at_client(value: Any, estimate: jax.Array) -> Any:
        own, bound = norm_of(value, order), rule.bound(estimate)
        return limit(value, own, bound), jnp.int32([~(own <= bound), own <= estimate, 1])

    def at_server(estimate: jax.Array, counts: jax.Array) -> Any:
        beyond, within, clients = counts
        return rule.adapted(estimate, within, clients), rule.bound(estimate), beyond

    def aggregate(state: Value, value: Value, weight: Value, key: Any = None) -> Any:
        bounded, counts = federated_map(at_client, (value, federated_broadcast(state.estimate)))
        inner_state, result, measurements = wrapped.aggregate(state.inner, bounded, weight, key)
        estimate, bound, beyond = federated_map(at_server, (state.estimate, federated_sum(counts)))
        measured = {bound_name: bound, count_name: beyond, "inner": measurements}
        return {"estimate": estimate, "inner": inner_state}, result, measured

    return attrs.evolve(wrapped, initialize=initialize, aggregate=aggregate)
