import jax.numpy as jnp
import numpy as np
import pytest

import fedexec as fx
from fedexec.data import ClientData
from fedexec.strategies import DropoutStrategy, MeteringStrategy, Usage
from fedexec.testing import StrategyTests
from tests.programs import F32, I32, every_intrinsic, intrinsic, share_above


@pytest.mark.slow
class TestStackedWrappers(StrategyTests):
    strategy = MeteringStrategy.factory(inner=DropoutStrategy.factory(rate=0, inner="local"))


def test_metering_counts_calls_and_bytes_for_each_run(strategy):
    with fx.use_executor(MeteringStrategy.factory(inner=strategy)) as executor:
        share_above([1.0] * 10, 0.0)
        every_intrinsic(lambda n: n + 1)([1, 2, 3], np.arange(8))
    first, second = executor.strategy.runs
    assert first == {
        "federated_broadcast": Usage(1, bytes_down=40),
        "federated_zip_at_clients": Usage(1),
        "federated_map": Usage(1),
        "federated_mean": Usage(1, bytes_up=40),
    }
    assert first.total == Usage(4, 40, 40)
    assert str(first).splitlines()[-1].split() == ["total", "4", "40", "40"]
    assert second["federated_map"] == Usage(2)
    assert second["federated_broadcast"] == Usage(1, bytes_down=3 * 8 * 4)
    assert second["federated_weighted_mean"] == Usage(1, bytes_up=3 * (4 + 4))
    assert second["federated_select"] == Usage(1, 3 * 2 * 4, 3 * 2 * 4)
    assert second["federated_aggregate"] == second["federated_secure_sum"] == Usage(1, bytes_up=12)


def test_metering_counts_values_whose_type_leaves_their_size_open(strategy):
    clients = ClientData({"a": np.ones((3, 2), np.int32), "b": np.ones((1, 2), np.int32)})

    @fx.federated_computation(clients.type_signature, fx.at_server(fx.TensorType(np.int8, [None])))
    def program(examples, message):
        count = fx.federated_aggregate(examples, 0, lambda n, s: n + s.length, jnp.add, jnp.abs)
        return count, fx.federated_broadcast(fx.federated_map(jnp.flip, message))

    with fx.use_executor(MeteringStrategy.factory(inner=strategy)) as executor:
        program(clients, [1] * 5)
    assert executor.strategy.runs[0].total == Usage(3, bytes_up=4 * 2 * 4, bytes_down=2 * 5)


def test_metering_forces_nothing():
    @fx.federated_computation(fx.at_clients(fx.TensorType(np.float32, [None])))
    def program(vectors):
        doubled = fx.federated_map(lambda x: 2 * x, vectors)
        return fx.federated_aggregate(doubled, 0.0, lambda t, x: t + x.sum(), jnp.add, jnp.abs)

    metering = fx.FederatingExecutor(MeteringStrategy).strategy
    stage, _report = metering.inner.explain(program, np.ones((3, 5))).steps
    assert (stage.fused, stage.kept) == (("<lambda>", "federated_aggregate"), ())
    assert metering.runs[0].total.bytes_up == 3 * 5 * 4


@fx.federated_computation(I32)
def reports(ids):
    halves = fx.federated_map(lambda n: n / 2, ids)
    return {
        "ids": fx.federated_collect(ids),
        "count": fx.federated_secure_sum(fx.federated_value(1, fx.CLIENTS), 1),
        "sum": fx.federated_sum(ids),
        "mean": fx.federated_mean(halves, ids),
        "fold": fx.federated_aggregate(ids, 0, jnp.add, jnp.add, jnp.abs),
        "at_clients": halves,
    }


def test_one_draw_serves_a_whole_run(strategy):
    with fx.use_executor(DropoutStrategy.factory(inner=strategy, rate=0.25)) as executor:
        result = reports([*range(20)])
    ids = np.delete(np.arange(20), executor.strategy.dropped)
    assert result["ids"].tolist() == ids.tolist()
    assert (result["count"], result["sum"], result["fold"]) == (15, ids.sum(), ids.sum())
    assert result["mean"] == pytest.approx(np.average(ids / 2, weights=ids))
    assert len(result["at_clients"]) == 20


def test_draws_differ_by_run_and_repeat_by_seed():
    def survivors(**options):
        with fx.use_executor(DropoutStrategy.factory(rate=0.5, **options)):
            return [intrinsic(fx.federated_collect, I32)(np.arange(20)).tolist() for _ in range(2)]

    first, second = survivors(seed=1)
    assert first != second
    assert survivors(seed=1, inner="local") == [first, second] != survivors(seed=2)


def test_a_share_of_a_small_cohort_drops_on_average():
    total = intrinsic(fx.federated_sum, F32)
    with fx.use_executor(DropoutStrategy.factory(inner="local", rate=0.1)):
        assert np.mean([total([1.0] * 3) for _ in range(400)]) == pytest.approx(2.7, abs=0.08)
    with pytest.raises(ValueError, match="between 0 and 1"):
        fx.FederatingExecutor(DropoutStrategy.factory(rate=10))


def test_metering_under_dropout_counts_only_those_who_report(strategy):
    inner = MeteringStrategy.factory(inner=strategy)
    with fx.use_executor(DropoutStrategy.factory(inner=inner, rate=0.5)) as executor:
        share_above([1.0] * 10, 0.0)
        intrinsic(fx.federated_mean, F32, F32)([1.0] * 10, [1.0] * 10)
    assert [run.total for run in executor.strategy.inner.runs] == [Usage(4, 20, 40), Usage(1, 40)]


def test_an_error_under_dropout_names_the_client_by_its_place_in_the_cohort(strategy):
    total = fx.federated_computation(I32)(lambda values: fx.federated_secure_sum(values, 100))
    with fx.use_executor(DropoutStrategy.factory(inner=strategy, rate=0.2)) as executor:
        with pytest.raises(ValueError, match="client 8 is outside"):
            total([1] * 8 + [500, 1])
        assert min(executor.strategy.dropped) < 8
