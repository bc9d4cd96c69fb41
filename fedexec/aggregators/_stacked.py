"""Rules that need every client's value at once, such as the robust ones. They run in NumPy."""

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fedexec.aggregators._aggregator import Aggregator, stateless
from fedexec.language import Value, federated_collect, federated_map, python_computation
from fedexec.types import Array, is_float, leaves_of, map_arrays, unflatten

_BLOCK_ENTRIES = 2**17  # Few enough to stay in a core's cache.


def from_stacked(rule: Callable[..., Any]) -> Aggregator:
    """Aggregates with any NumPy code: `rule(values)`, or `rule(values, weights)`.

    `values` is one client's value with a new first axis on each leaf, which runs over the clients
    of non-zero weight. If there are none, the result is NaN, as that of a mean is.
    """
    parameters = inspect.signature(rule).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    takes_weights = len(required) > 1 or "weights" in [p.name for p in parameters][1:2]

    def aggregate(value: Value, weight: Value) -> tuple[Any, Any]:
        (result_type,) = value.type_signature.parts

        @python_computation(result=result_type)
        def stacked_rule(values: Any, weights: Array) -> Any:
            if not weights.any():
                nothing = (np.full(t.shape, np.nan if is_float(t) else 0, t.dtype) for t in leaves)
                return unflatten(nothing, result_type)
            if not weights.all():
                values = map_arrays(lambda leaf: leaf[weights != 0], values)
            return rule(values, weights[weights != 0]) if takes_weights else rule(values)

        leaves = result_type.leaves
        values, weights = federated_collect((value, weight))
        return federated_map(stacked_rule, (values, weights)), {}

    return stateless(aggregate)


def median() -> Aggregator:
    """The median of each coordinate (Yin et al., 2018). Each reporting client counts once."""
    return _middle_mean(lambda clients: (clients - 1) // 2)


def trimmed_mean(fraction: float = 0.2) -> Aggregator:
    """Each coordinate's mean without its lowest and its highest `fraction`, rounded down."""
    if not 0 <= fraction < 0.5:
        raise ValueError(f"`fraction` is cut from each end, so it is in [0, 0.5), got {fraction}.")
    return _middle_mean(lambda clients: math.floor(round(fraction * clients, 6)))


def krum(attackers: int, *, keep: int = 1) -> Aggregator:
    """The value that is closest to its neighbours (Blanchard et al., 2017).

    A value's score is its summed squared distance to the `clients - attackers - 2` nearest. With
    `keep` above 1 this is multi-Krum: the mean of that many values with the lowest scores.
    """
    if attackers < 0 or keep < 1:
        raise ValueError(f"Expected attackers >= 0 and keep >= 1, got {attackers} and {keep}.")

    def rule(values: Any) -> Any:
        distances = _squared_distances(leaves_of(values))
        clients, needed = len(distances), max(2 * attackers + 3, attackers + keep)
        if clients < needed:
            raise ValueError(
                f"krum({attackers}, keep={keep}) needs {needed} clients that report, "
                f"got {clients}. Sample more clients, or allow for fewer attackers."
            )
        # Each row starts with the distance to itself, and NaN sorts last.
        scores = np.sort(distances, axis=1)[:, 1 : clients - attackers - 1].sum(1)
        chosen = np.argsort(scores, kind="stable")[:keep]
        return map_arrays(lambda leaf: leaf[chosen].mean(0, np.float64), values)

    return from_stacked(rule)


def _middle_mean(cut_for: Callable[[int], int]) -> Aggregator:
    def middle(leaf: Array) -> Array:
        cut, means = cut_for(len(leaf)), []
        for block in _blocks(leaf):
            # NumPy sorts contiguous rows with vector instructions, several times faster.
            rows = block.T.astype(np.result_type(leaf, np.float32), order="C")
            rows.sort(axis=1)
            means.append(rows[:, cut : len(leaf) - cut].mean(1, np.float64))
        return np.concatenate([[], *means]).reshape(leaf.shape[1:])

    return from_stacked(lambda values: map_arrays(middle, values))


def _squared_distances(leaves: tuple[Array, ...]) -> Array:
    products = np.zeros((len(leaves[0]),) * 2)
    with np.errstate(all="ignore"):
        for leaf in leaves:
            for block in _blocks(leaf):
                wide = block.astype(np.float64)
                products += wide @ wide.T
        squares = products.diagonal()
        distances: Array = squares[:, None] + squares - 2 * products
    return distances


def _blocks(leaf: Array) -> Iterator[Array]:
    """All clients' values at a few coordinates at a time."""
    rows, width = leaf.reshape(len(leaf), -1), max(_BLOCK_ENTRIES // len(leaf), 128)
    return (rows[:, start : start + width] for start in range(0, rows.shape[1], width))
