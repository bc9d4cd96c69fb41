import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fedexec import aggregators, data, learning
from tests.helpers import FAST_ON_JAX, assert_same, recording_compiles
from tests.learning.linear import CLIENTS, MODEL, POPULATION, examples, fed_avg, one_round


def scaffold(model=MODEL, **options):
    return learning.scaffold(model, 0.1, **{"population_size": 4, "batch_size": 3, **options})


@FAST_ON_JAX
def test_fed_avg_drifts_where_scaffold_does_not(strategy):
    """The losses are w**2 + gap * w at one client and -gap * w at the other."""
    gap = 10.0
    model = learning.Model(
        np.float32(1), lambda w, x: x[:, 0] * w**2 + x[:, 1] * w, lambda output, y: output
    )
    rows = {"f1": [[1, gap]], "f2": [[0, -gap]]}
    both = data.ClientData({name: (np.float32(x), np.zeros(1)) for name, x in rows.items()})
    options = {"batch_size": 1, "steps": 10, "shuffle": False}
    drifting = learning.fed_avg(model, optax.sgd(0.05), **options)
    corrected = learning.scaffold(model, 0.05, population_size=2, **options)
    assert learning.train(drifting, both, 40)[0].params == pytest.approx(0.26766997 * gap, rel=1e-5)
    assert learning.train(corrected, both, 40)[0].params == pytest.approx(0, abs=1e-5 * gap)


@pytest.mark.parametrize("weighted", [True, False])
def test_scaffold_s_control_stays_the_mean_of_all_clients_under_sampling(strategy, weighted):
    process = scaffold(aggregator=aggregators.mean(weighted=weighted))
    state = process.initialize()
    for ids in (["a", "empty"], ["c", "a"], [], ["c"]):
        state, _ = process.next(state, POPULATION.select(ids))
    assert {*state.client_states} == {"a", "empty", "c"}
    total = sum(kept["state"]["w"] for kept in state.client_states.values())
    assert abs(total).min() > 0.01
    assert_same(state.optimizer_state["control"]["w"], total / 4)


def test_reordering_a_cohort_changes_no_client_s_result(strategy):
    process = scaffold(metrics_by_client=True, epochs={"a": 1, "b": 3, "c": 2, "empty": 1})
    start, _ = one_round(process)
    (state, metrics), (other, other_metrics) = (
        process.next(start, POPULATION.select(ids)) for ids in (["a", "b", "c"], ["c", "a", "b"])
    )
    np.testing.assert_equal(dict(state.client_states), dict(other.client_states))
    np.testing.assert_equal(metrics["by_client"], other_metrics["by_client"])
    batches = {id_: own["num_batches"] for id_, own in metrics["by_client"].items()}
    assert batches == {"a": 2, "b": 3, "c": 6}
    assert_same(state.params, other.params)


def test_client_states_of_earlier_rounds_stay_valid_and_hold_only_clients_seen():
    process = scaffold()
    start = process.initialize()
    first, _ = process.next(start, POPULATION.select(["a", "b"]))
    before = jax.tree.map(np.copy, dict(first.client_states))
    second, _ = process.next(first, POPULATION.select(["a", "c"]))
    assert (len(start.client_states), len(second.client_states)) == (0, 3)
    np.testing.assert_equal(dict(first.client_states), before)
    assert second.client_states.members("b")[0] is first.client_states.members("b")[0]
    assert not np.allclose(second.client_states["a"]["state"]["w"], before["a"]["state"]["w"])


def test_a_dropped_client_keeps_its_state(strategy):
    process = scaffold()
    state, _ = one_round(process)
    poisoned = data.ClientData({"a": (np.full((4, 3), np.nan), np.zeros(4)), "b": CLIENTS["b"]})
    new, metrics = process.next(state, poisoned)
    assert (metrics["non_finite_clients"], metrics["update_non_finite"]) == (1, 0)
    np.testing.assert_equal(new.client_states["a"], state.client_states["a"])


def test_personal_weights_never_reach_the_server_and_fit_each_client(strategy):
    x = np.r_[np.eye(3), -np.eye(3)] * 2
    offsets = {"low": -3.0, "high": 5.0}
    clients = data.ClientData({id_: (x, x.sum(1) + offset) for id_, offset in offsets.items()})
    seen = []

    def rule(updates):
        seen.append(updates)
        return {"w": updates["w"].mean(0), "b": None}

    model = attrs.evolve(MODEL, personal="b")
    process = fed_avg(
        model, optax.sgd(0.7), batch_size=6, aggregator=aggregators.from_stacked(rule)
    )
    state, history = learning.train(process, clients, 8, held_out=clients)
    assert [update["b"] for update in seen] == [None] * 8
    assert state.params["b"] == MODEL.params["b"]
    for id_, offset in {**offsets, "unseen": 0}.items():
        assert process.model_at(state, id_).params["b"] == pytest.approx(offset, abs=0.01)
    assert history[-1]["held_out"]["error"] < 0.01
    assert learning.fed_eval(model)(state.params, clients)["error"] > 3


def test_frozen_leaves_stay_bit_identical_under_decay_and_noise(strategy):
    params = {"w": np.float32([0.1, -0.0, 1e-42]), "b": np.float32(1), "table": np.int32([7])}
    model, sampler = (
        attrs.evolve(MODEL, params=params, frozen="w"),
        data.PoissonSampler(POPULATION, 1),
    )
    noisy = aggregators.dp_mean(sampler, clip_norm=1, noise_multiplier=1)
    decay = optax.adamw(0.1, weight_decay=0.5)
    state, _ = learning.train(
        fed_avg(model, decay, server_optimizer=decay, aggregator=noisy), sampler, 2
    )
    assert state.params["b"] != 1
    assert [state.params[n].tobytes() for n in ("w", "table")] == [
        params[n].tobytes() for n in ("w", "table")
    ]


@pytest.mark.parametrize("optimizer", [optax.adam(0.1), optax.polyak_sgd(0.5), optax.lbfgs()])
def test_one_client_equals_central_training_with_any_optimizer(optimizer):
    x, y = map(jnp.asarray, examples(6, 0))
    params = jax.tree.map(jnp.asarray, MODEL.params)
    state = optimizer.init(params)

    @jax.jit
    def step(params, state, x, y):
        def loss(params):
            return MODEL.loss(MODEL.apply(params, x), y).mean()

        value, grad = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(
            grad, state, params, value=value, grad=grad, value_fn=loss
        )
        return optax.apply_updates(params, updates), state

    for rows in (slice(4), slice(4, 6)):
        params, state = step(params, state, x[rows], y[rows])
    process = fed_avg(MODEL, optimizer, batch_size=4, shuffle=False)
    trained, _ = one_round(process, data.ClientData({"only": (x, y)}))
    assert_same(trained.params, {name: np.asarray(params[name]) for name in MODEL.params})


def test_rates_follow_the_round_at_clients_and_server(strategy):
    model = attrs.evolve(MODEL, apply=lambda params, x: params["b"] + 0 * x[:, 0], loss=jnp.add)
    rising = learning.ByRound(lambda number: optax.sgd(1.0 + number))
    state, _ = learning.train(
        fed_avg(model, rising, server_optimizer=rising, steps=2), POPULATION, 3
    )
    assert state.params["b"] == pytest.approx(-2 * (1 + 4 + 9))


def test_fed_sgd_does_not_depend_on_the_batch_size(strategy):
    x, y = map(np.concatenate, zip(*CLIENTS.values(), strict=True))
    expected = MODEL.params["w"] - 0.5 * (x @ MODEL.params["w"] - y) @ x / len(y)
    for size in (2, 32):
        state, _ = one_round(learning.fed_sgd(MODEL, optax.sgd(0.5), batch_size=size))
        assert_same(state.params["w"], np.float32(expected))


def test_data_that_is_batched_already_trains_like_the_same_batches(strategy):
    x, y = examples(6, 0)
    expected = one_round(fed_avg(shuffle=False, epochs=2), data.ClientData({"a": (x, y)}))
    batched = data.ClientData({"a": (x.reshape(2, 3, 3), y.reshape(2, 3))})
    state, metrics = one_round(fed_avg(batch_size=None, shuffle=False, epochs=2), batched)
    assert_same((state.params, metrics), (expected[0].params, expected[1]))


def test_a_rejected_round_leaves_weights_statistics_and_optimizer(strategy):
    def too_far(state, update):
        return optax.tree.norm(update) > 1e-3, {"steps": state[0].count}

    def with_mean(params, state, x, mask):
        return MODEL.apply(params, x), x.mean(where=mask[:, None])

    model = attrs.evolve(MODEL, apply=with_mean, state=np.float32(0))
    process = fed_avg(
        model, finalizer=learning.build_apply_optimizer_finalizer(optax.adam(1), too_far)
    )
    state, metrics = one_round(process)
    assert metrics["steps"] == 1
    np.testing.assert_equal(attrs.astuple(state)[:3], attrs.astuple(process.initialize())[:3])
    assert state.round == 1


@pytest.mark.parametrize(("bad", "flag"), [(1.0, 0), (np.nan, 1), (-np.inf, 1)])
def test_reject_non_finite_update(bad, flag):
    should_reject, metrics = learning.reject_non_finite_update(None, [np.ones(2), {"a": bad}])
    assert (bool(should_reject), metrics) == (flag, {"update_non_finite": flag})


ROBUST = {
    "median": aggregators.median(),
    "trimmed_mean": aggregators.trimmed_mean(0.2),
    "krum": aggregators.krum(2),
    "multi_krum": aggregators.krum(2, keep=6),
    "clipping": aggregators.clipping(0.2),
    "adaptive_clipping": aggregators.clipping(aggregators.AdaptiveNorm(0.1, target_quantile=0.5)),
    "zeroing": aggregators.zeroing(10.0),
}


@pytest.mark.parametrize("name", ["mean", *ROBUST])
@pytest.mark.slow
def test_a_fifth_of_attackers_breaks_only_the_mean(strategy, name):
    rows = [examples(8, seed)[0] for seed in range(10)]
    honest = data.ClientData({i: (x, x.sum(1)) for i, x in enumerate(rows)})
    attacked = data.ClientData(
        {i: (x, x.sum(1) * (-1e6 if i < 2 else 1)) for i, x in enumerate(rows)}
    )
    process = fed_avg(MODEL, optax.sgd(0.3), batch_size=8, aggregator=ROBUST.get(name))
    _, history = learning.train(process, attacked, 20, held_out=honest, evaluate_every=20)
    start, end = (
        learning.fed_eval(MODEL)(MODEL.params, honest)["loss"],
        history[-1]["held_out"]["loss"],
    )
    assert end > start if name == "mean" else end < start / 20


MANY = data.ClientData({i: examples(1 + i % 9, i) for i in range(60)})
POISSON = data.PoissonSampler(MANY, 0.3, seed=0)
PROCESSES = {
    "schedule": lambda: fed_avg(MODEL, learning.ByRound(lambda n: optax.sgd(0.1 / (1 + n)))),
    "epochs": lambda: fed_avg(epochs=lambda id_: 1 + id_ % 3, metrics_by_client=True),
    "fed_prox": lambda: learning.fed_prox(MODEL, optax.sgd(0.1), proximal_strength=1, batch_size=3),
    "fed_sgd": lambda: learning.fed_sgd(MODEL, optax.yogi(0.1)),
    "scaffold": scaffold,
    "personal": lambda: fed_avg(attrs.evolve(MODEL, personal="b")),
    "adaptive": lambda: fed_avg(aggregator=ROBUST["adaptive_clipping"]),
    "median": lambda: fed_avg(aggregator=aggregators.quantization(4, aggregators.median())),
    "secure": lambda: fed_avg(aggregator=aggregators.secure_mean()),
    "private": lambda: fed_avg(
        aggregator=aggregators.dp_mean(POISSON, clip_norm=1, noise_multiplier=1)
    ),
}


@pytest.mark.parametrize("name", PROCESSES)
def test_nothing_compiles_after_the_first_round(name):
    process = PROCESSES[name]()
    state, _ = one_round(process, POISSON(0))
    with recording_compiles() as compiles:
        for number in range(1, 8):
            state, _ = process.next(state, POISSON(number))
    assert (compiles, state.round) == ([], 8)


def forgets_state(client):
    trained = learning.local_train(client, optax.sgd(0.1))
    return learning.Report(trained.update, 1, trained)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: one_round(fed_avg(epochs={"a": 1})), r"`epochs\['empty'\]` must be a whole"),
        (lambda: attrs.evolve(MODEL, metrics=["accuracy"]), "a dict such as"),
        (lambda: learning.accuracy(np.ones((3, 1)), np.ones(3)), "a logit for each class"),
        (lambda: learning.fed_eval(attrs.evolve(MODEL, state=1.0))(0, POPULATION), "whole State"),
        (lambda: one_round(fed_avg(aggregator=aggregators.coordinate_mean())), "as `extra`"),
        (lambda: learning.save(fed_avg().initialize(), "path"), "Expected a State"),
        (lambda: fed_avg(epochs=2, steps=2), "not both"),
        (lambda: fed_avg(aggregator=aggregators.mean), r"like aggregators.mean\(\)"),
        (lambda: one_round(fed_avg(batch_size=None)), "each row of the data is a batch"),
        (lambda: one_round(fed_avg(), learning.from_batches({0: [CLIENTS["a"]]})), "size=None"),
        (lambda: learning.from_batches({7: [(np.ones(2), np.ones(3))]}), "client 7"),
        (lambda: attrs.evolve(MODEL, frozen="bias"), r"names 'bias'.*\['b', 'w'\]"),
        (lambda: fed_avg(attrs.evolve(MODEL, frozen=["w", "b"])), "nothing to train"),
        (lambda: learning.scaffold(MODEL, optax.sgd(1), population_size=1), "plain SGD"),
        (lambda: one_round(scaffold(), POPULATION.select(["a", "a"])), "one cohort twice"),
        (lambda: one_round(attrs.evolve(scaffold(), client_work=forgets_state)), "client_state"),
        (
            lambda: one_round(attrs.evolve(fed_avg(), client_work=lambda client: 1)),
            "return a Report",
        ),
        (lambda: scaffold().next(fed_avg().initialize(), POPULATION), "no client states"),
        (
            lambda: one_round(fed_avg(), data.ClientData({0: (np.ones((2, 4)), np.ones(2))})),
            r"(?s)does not fit.*x=float32\[3,4\].*w=float32\[3\]",
        ),
    ],
)
def test_mistakes_say_what_is_wrong(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()
