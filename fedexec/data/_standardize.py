"""Standardization, with statistics that the server learns only as sums over the clients."""

from __future__ import annotations

import functools
from typing import Any

import attrs
import jax.numpy as jnp
import numpy as np

from fedexec.data._client_data import ClientData
from fedexec.data._examples import inputs_and_labels, with_parts
from fedexec.data._schema import Schema
from fedexec.language import (
    Sequence,
    Value,
    federated_broadcast,
    federated_computation,
    federated_map,
    federated_sum,
    sequence_reduce,
)
from fedexec.types import (
    Array,
    FederatedType,
    Type,
    at_server,
    leaves_of,
    map_arrays,
    type_of,
    unflatten,
)

_BATCH_SIZE = 64


@attrs.frozen(eq=False)
class Standardizer:
    """Turns each input `x` into `(x - mean) / scale`, and a NaN into 0, which is the mean.

    Example:
        >>> train = ClientData({"a": np.array([1.0, 1.0]), "b": np.array([5.0, 5.0])})
        >>> Standardizer.fit(train)(train)["b"].tolist()
        [1.0, 1.0]
    """

    mean: Any
    scale: Any

    @classmethod
    def fit(cls, clients: ClientData) -> Standardizer:
        """Finds the inputs' mean and deviation in a federated computation, ignoring NaNs.

        An input that never varies gets the scale 1. A table's categories are left as they are.
        """
        if not clients.sizes.any():
            raise ValueError("Standardizer.fit needs at least one example.")
        none = inputs_and_labels(clients.take(np.arange(0)).pooled())[0]
        zeros = [np.zeros(array.shape[1:]) for array in leaves_of(none)]
        mean, variance = _moments(type_of(zeros), clients.type_signature)(zeros, clients)
        if not all(np.isfinite(each).all() for each in variance):
            raise ValueError("Cannot standardize: an input is infinite, or too large to square.")
        # Rounding in the mean gives a constant a tiny deviation, which must not be magnified.
        scale = [
            np.where(v**0.5 > 1e-12 * abs(m), v**0.5, 1)
            for m, v in zip(mean, variance, strict=True)
        ]
        mean, scale = unflatten(mean, type_of(none)), unflatten(scale, type_of(none))
        if clients.schema:
            is_number = _numbers_in(clients.schema)
            mean = map_arrays(lambda m, keep: np.where(keep, m, 0), mean, is_number)
            scale = map_arrays(lambda s, keep: np.where(keep, s, 1), scale, is_number)
        return cls(mean, scale)

    def __call__(self, data: Any) -> Any:
        """Standardizes the inputs of a `ClientData`, or a batch of bare inputs."""
        if not isinstance(data, ClientData):
            return map_arrays(_standardized, data, self.mean, self.scale)
        examples = data.pooled()
        x, y = inputs_and_labels(examples)
        examples = with_parts(examples, self(x), y)
        return ClientData.from_packed(data.ids, data.sizes, examples, schema=data.schema)


def _numbers_in(schema: Schema) -> Any:
    if schema.stack:
        return np.array([f.categories is None for f in schema.features for _ in f.inputs])
    return {feature.name: feature.categories is None for feature in schema.features}


def _standardized(x: Array, mean: Array, scale: Array) -> Array:
    if x.shape[x.ndim - mean.ndim :] != mean.shape:
        raise ValueError(f"Expected inputs of shape {mean.shape}, got {x.shape[1:]}.")
    if x.dtype.kind in "biu" and not mean.any() and (scale == 1).all():
        return x  # The codes of categories stay integers.
    result = np.empty(x.shape, x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else np.float32)
    step = 2**20 // max(x[:1].size, 1) + 1  # Bounds the float64 copies.
    for start in range(0, len(x), step):
        block = (x[start : start + step].astype(np.float64) - mean) / scale
        result[start : start + step] = np.where(np.isnan(block), 0, block)
    return result


@functools.lru_cache(maxsize=16)
def _moments(centres: Type, clients: FederatedType) -> Any:
    """Two passes in float64, so that a large mean costs the deviation no digits."""

    @federated_computation(at_server(centres), clients)
    def moments(zeros: Value, examples: Value) -> Any:
        def around(centre: Value) -> Value:
            totals = federated_map(_totals, (federated_broadcast(centre), examples))
            return federated_map(_averages, federated_sum(totals))

        mean = around(zeros)[0]
        return mean, around(mean)[1]

    return moments


def _totals(centres: Any, examples: Sequence) -> Any:
    """For each input: the count, sum and sum of squares of its differences from the centre."""

    def add(total: Any, x: Any, centre: Any, mask: Any) -> Any:
        counts = mask.reshape(-1, *[1] * centre.ndim) & ~jnp.isnan(x)
        difference = jnp.where(counts, x.astype(jnp.float64) - centre, 0)
        return total + jnp.stack([counts.sum(0), difference.sum(0), (difference**2).sum(0)])

    def step(totals: Any, batch_and_mask: Any) -> Any:
        batch, mask = batch_and_mask
        inputs = leaves_of(inputs_and_labels(batch)[0])
        return [add(*each, mask) for each in zip(totals, inputs, centres, strict=True)]

    zeros = [jnp.zeros((3, *centre.shape), jnp.float64) for centre in centres]
    return sequence_reduce(examples.batches(_BATCH_SIZE), zeros, step)


def _averages(totals: Any) -> Any:
    return tuple([total[power] / jnp.maximum(total[0], 1) for total in totals] for power in (1, 2))
