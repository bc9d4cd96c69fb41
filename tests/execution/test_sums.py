"""Sums of large values that are at hand, which go through BLAS a tile at a time."""

import numpy as np
import pytest

import fedexec as fx
from fedexec.strategies import JaxStrategy


def weighted_mean(values, weights):
    row = fx.at_clients(fx.type_of(values[0]))
    return fx.federated_computation(row, fx.at_clients(np.float64))(fx.federated_mean)(
        values, weights
    )


@pytest.mark.parametrize("form", [list, np.asarray, np.asfortranarray])
@pytest.mark.parametrize("shape", [(3, 300), (7001, 20, 33), (130, 40_000), (19, 300_001)])
def test_every_tiling_matches_float64_and_repeats_on_any_number_of_threads(form, shape):
    generator = np.random.default_rng(0)
    values, weights = generator.random(shape, np.float32), generator.random(shape[0])
    given = form(values)
    result = weighted_mean(given, weights)
    np.testing.assert_allclose(result, np.average(values, 0, weights), rtol=1e-6)
    with fx.use_executor(JaxStrategy.factory(threads=1)):
        np.testing.assert_array_equal(weighted_mean(given, weights), result)


def test_a_million_clients_do_not_drift():
    row = np.linspace(0.1, 1, 257, dtype=np.float32)
    total = fx.federated_computation(fx.at_clients(fx.type_of(row)))(fx.federated_sum)
    np.testing.assert_allclose(total([row] * 10**6), row.astype(float) * 10**6, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e60])
def test_extreme_values_and_weights_come_out_as_in_float64(scale):
    values, weights = np.ones((200, 300), np.float32), np.r_[0, [scale] * 199]
    values[:, 0], values[5, 1], values[0, 2] = 3e38, -np.inf, np.nan
    expected = np.float32([3e38, -np.inf, np.nan, *[1] * 297])
    np.testing.assert_allclose(weighted_mean(values, weights), expected, rtol=1e-6)
    assert np.isnan(weighted_mean(values, 0 * weights)).all()


def test_a_weight_too_small_for_float32_still_counts():
    values = np.float32([0, 1e30]).repeat(20_000).reshape(2, -1)
    np.testing.assert_allclose(weighted_mean(values, [1e25, 1e-25]), 1e-20, rtol=1e-6)
