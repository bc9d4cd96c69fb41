"""Means of the clients' values."""

from typing import Any

import jax.numpy as jnp

from fedexec.aggregators._aggregator import Aggregator, require_aggregator, stateless
from fedexec.aggregators._floats import widened
from fedexec.errors import FederatedTypeError
from fedexec.language import Value, conform, federated_map, federated_mean, federated_sum
from fedexec.types import map_arrays


def mean(*, weighted: bool = True) -> Aggregator:
    """The mean of the clients' values: by their weights, or with each client counting once."""

    def aggregate(value: Value, weight: Value) -> tuple[Any, Any]:
        return federated_mean(value, weight if weighted else None), {}

    return stateless(aggregate, is_weighted=weighted)


def coordinate_mean(*, weighted: bool = True) -> Aggregator:
    """A mean for each coordinate over the clients that hold it, and 0 where none does.

    A client's value is `(values, held)`. `held` has the structure of `values`, with boolean
    leaves that broadcast to its shapes. What a client does not hold is ignored, even NaN.
    """

    def shares(values: Any, held: Any, weight: Any) -> Any:
        counts = weight if weighted else weight > 0

        def term(leaf: Any, holds: Any) -> Any:
            return jnp.where(jnp.broadcast_to(holds, leaf.shape), widened(leaf) * counts, 0)

        def share(holds: Any) -> Any:
            return jnp.where(holds, counts, 0).astype(jnp.float32)

        return map_arrays(term, values, held), map_arrays(share, held)

    def aggregate(value: Value, weight: Value) -> tuple[Any, Any]:
        (pair,) = value.type_signature.parts
        is_pair = len(pair.parts) == 2 and pair.parts[0].paths == pair.parts[1].paths
        if not (is_pair and all(leaf.dtype == bool for leaf in pair.parts[1].leaves)):
            raise FederatedTypeError(
                f"coordinate_mean: expected (values, held) with a boolean mask for each leaf, got "
                f"{pair}. In client work, report the masks as `extra`."
            )
        result_type = pair.parts[0]

        def divide(sums: Any, weights: Any) -> Any:
            means = map_arrays(lambda s, w: s / jnp.where(w > 0, w, 1), sums, weights)
            return conform(means, result_type)

        sums, weights = federated_sum(federated_map(shares, (*value, weight)))
        return federated_map(divide, (sums, weights)), {}

    return stateless(aggregate)


def inner_or_mean(inner: Aggregator | None) -> Aggregator:
    """What a wrapper wraps."""
    if inner is None:
        return mean()
    require_aggregator("inner", inner)
    if inner.privacy:
        raise ValueError(
            "dp_mean cannot be wrapped: what a wrapper measures or adapts gets no noise, so the "
            "epsilon would be false. Use dp_mean alone; it clips by itself."
        )
    return inner
