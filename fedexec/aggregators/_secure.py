"""A mean of which the server sees only sums of integers."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedexec.aggregators._aggregator import Aggregator, stateless
from fedexec.aggregators._floats import widened
from fedexec.errors import FederatedTypeError
from fedexec.language import (
    Value,
    conform,
    federated_map,
    federated_secure_sum_bitwidth,
    local_computation,
)
from fedexec.types import TensorType, kind_of, leaves_of, unflatten


def secure_mean(
    bound: float = 8.0, *, bits: int = 24, weighted: bool = True, max_weight: int = 2**20 - 1
) -> Aggregator:
    """The mean through a secure sum, which takes only integers in a known range.

    Each entry is clipped to `[-bound, bound]`, rounded to `bits` bits and multiplied by the
    client's weight. Measures `clipped_entries`, and the `bitwidth` of each client's input.

    Args:
        bits: From 2 to 24. The mean is within `bound / (2**bits - 2)` of the exact one.
        weighted: If False, each client counts once.
        max_weight: Weights are whole numbers up to this. A larger one raises.
    """
    if not (0 < bound < np.inf and 2 <= bits <= 24 and 1 <= max_weight < 2**31):
        raise ValueError(
            "Expected bound > 0, 2 <= bits <= 24 and 1 <= max_weight < 2**31, "
            f"got {bound}, {bits} and {max_weight}."
        )
    weight_bits = int(max_weight).bit_length() if weighted else 0
    middle = 2 ** (bits - 1) - 1  # It stands for 0, which therefore stays exact.

    def encode(value: Any, weight: jax.Array) -> Any:
        weight = weight.astype(jnp.int64) if weighted else jnp.int64(1)
        leaves = [widened(leaf) for leaf in leaves_of(value)]
        scaled = (jnp.nan_to_num(jnp.clip(leaf, -bound, bound)) / bound * middle for leaf in leaves)
        return {
            "weight": weight,
            "clipped": sum((~(abs(leaf) <= bound)).sum(dtype=jnp.int64) for leaf in leaves),
            "value": [(jnp.round(s).astype(jnp.int64) + middle) * weight for s in scaled],
        }

    def aggregate(value: Value, weight: Value) -> tuple[Any, Any]:
        (value_type,), (weight_type,) = value.type_signature.parts, weight.type_signature.parts
        are_floats = all(kind_of(leaf.dtype) == "float" for leaf in value_type.leaves)
        if not are_floats or (weighted and kind_of(weight_type.leaves[0].dtype) != "integer"):
            raise FederatedTypeError(
                "secure_mean needs floats, with whole numbers as weights unless weighted=False, "
                f"got {value_type} and {weight_type}."
            )
        integers = [TensorType(np.int64, leaf.shape) for leaf in value_type.leaves]
        encoded_type = {"weight": np.int64, "clipped": np.int64, "value": integers}
        widths = {
            "weight": max(weight_bits, 1),
            "clipped": sum(math.prod(leaf.shape) for leaf in value_type.leaves).bit_length(),
            "value": [bits + weight_bits] * len(integers),
        }

        def decode(sums: Any) -> Any:
            scale = bound / middle / sums["weight"]
            means = ((total - middle * sums["weight"]) * scale for total in sums["value"])
            measured = {"clipped_entries": sums["clipped"], "bitwidth": bits + weight_bits}
            return conform(unflatten(means, value_type), value_type), measured

        encoded = federated_map(local_computation(result=encoded_type)(encode), (value, weight))
        result, measured = federated_map(decode, federated_secure_sum_bitwidth(encoded, widths))
        return result, measured

    return stateless(aggregate, is_weighted=weighted)
