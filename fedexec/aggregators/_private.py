"""A differentially private mean."""

from typing import Any

import numpy as np

from fedexec.aggregators._accountant import divergences, epsilon_of
from fedexec.aggregators._aggregator import Aggregator, Privacy
from fedexec.aggregators._bounds import clipped, norm_of
from fedexec.aggregators._floats import widened
from fedexec.data import PoissonSampler
from fedexec.errors import FederatedTypeError
from fedexec.language import Value, federated_map, federated_sum, python_computation
from fedexec.types import Array, describe, kind_of, map_arrays


def dp_mean(
    sampler: PoissonSampler,
    *,
    clip_norm: float,
    noise_multiplier: float,
    delta: float | None = None,
    seed: int | None = None,
) -> Aggregator:
    """Clips each value, adds Gaussian noise to the sum and divides by the expected cohort size.

    It protects each client's whole data (McMahan et al., 2018). Weights are ignored, as a client
    with more weight would need more noise. A learning process that uses it reports `epsilon`,
    releases nothing without noise, and takes cohorts only from `sampler`.

    Args:
        clip_norm: The largest L2 norm of one client's value.
        noise_multiplier: The noise's standard deviation over `clip_norm`. See `noise_for`.
        delta: By default 1e-5, or a tenth of one over the population if that is less.
        seed: Makes the noise repeat, for experiments: whoever knows it can take the noise off.
            By default each round's noise comes from the operating system's entropy.
    """
    if not isinstance(sampler, PoissonSampler):
        raise TypeError(
            "dp_mean's epsilon holds only for cohorts from a data.PoissonSampler, "
            f"got {describe(sampler)}."
        )
    if not 0 < clip_norm < np.inf:
        raise ValueError(f"`clip_norm` must be positive and finite, got {clip_norm!r}.")
    failure = min(1e-5, 0.1 / len(sampler.population)) if delta is None else delta
    cost, expected_size = divergences(noise_multiplier, sampler.rate), sampler.expected_size
    epsilon_of(cost, failure)  # Checks `delta`.

    def initialize(value_type: Any) -> Any:
        # A total, so that a run that is resumed with other settings is still accounted for.
        return {"rounds": np.int32(0), "divergences": np.zeros_like(cost)}

    def clip(value: Any) -> Any:
        # Rounding back to half precision could take it over the bound again.
        return clipped(map_arrays(widened, value), norm_of(value), clip_norm)

    def aggregate(state: Value, value: Value, weight: Any = None, key: Any = None) -> Any:
        (state_type,), (value_type,) = state.type_signature.parts, value.type_signature.parts
        if not all(kind_of(leaf.dtype) == "float" for leaf in value_type.leaves):
            raise FederatedTypeError(f"dp_mean can clip only floats, got {value_type}.")

        # In NumPy, so that no key in a state or a checkpoint can give the noise away.
        @python_computation(result=(state_type, value_type))
        def add_noise(state: Any, total: Any) -> Any:
            generator = np.random.default_rng(None if seed is None else [seed, state["rounds"], 1])

            def noisy_mean(leaf: Array) -> Any:
                noise = generator.normal(0, noise_multiplier * clip_norm, leaf.shape)
                return (leaf + noise) / expected_size

            spent = {"rounds": state["rounds"] + 1, "divergences": state["divergences"] + cost}
            return spent, map_arrays(noisy_mean, total)

        spent, result = federated_map(add_noise, (state, federated_sum(federated_map(clip, value))))
        return spent, result, {}

    privacy = Privacy(sampler, failure, lambda state: epsilon_of(state["divergences"], failure))
    return Aggregator(initialize, aggregate, is_weighted=False, privacy=privacy)
