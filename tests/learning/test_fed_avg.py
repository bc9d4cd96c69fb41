import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedexec as fx
from fedexec import aggregators, data, learning
from tests.helpers import assert_same, recording_compiles
from tests.learning.linear import CLIENTS, MODEL, POPULATION, examples, fed_avg, one_round


def numpy_round(weights, epochs, momentum, weighted):
    """FedAvg on CLIENTS, with no padding anywhere."""
    trained, sizes, losses = [], [], []
    for x, y in CLIENTS.values():
        x, w, velocity = np.c_[x, np.ones(len(x))], weights.copy(), 0
        for start in [*range(0, len(x), 3)] * epochs:
            rows = slice(start, start + 3)
            errors = x[rows] @ w - y[rows]
            losses += [*errors**2 / 2]
            velocity = momentum * velocity + errors @ x[rows] / len(errors)
            w -= 0.1 * velocity
        trained.append(w)
        sizes.append(len(x) if weighted else 1)
    return np.average(trained, 0, sizes), np.mean(losses)


@pytest.mark.parametrize(("epochs", "momentum", "weighted"), [(1, 0, True), (2, 0.9, False)])
def test_rounds_match_numpy_so_padding_never_shows(strategy, epochs, momentum, weighted):
    mean = aggregators.mean(weighted=weighted)
    process = fed_avg(
        MODEL, optax.sgd(0.1, momentum), epochs=epochs, shuffle=False, aggregator=mean
    )
    state, weights = process.initialize(), np.array([0.5, -0.5, 1, 0])
    for number in (1, 2):
        state, metrics = process.next(state, POPULATION)
        weights, loss = numpy_round(weights, epochs, momentum, weighted)
        assert_same(state.params, {"w": np.float32(weights[:3]), "b": np.float32(weights[3])})
        assert_same(metrics["loss"], np.float32(loss))
        assert (metrics["num_examples"], metrics["num_batches"]) == (14 * epochs, 6 * epochs)
        assert state.round == number


def test_padding_never_shows_in_an_optimizer_s_step_count(strategy):
    model = attrs.evolve(MODEL, loss=lambda output, y: output - jax.lax.stop_gradient(output))
    count_steps = optax.scale_by_schedule(lambda count: count + 1)  # Steps of 1, 2, 3, ...
    state, _ = one_round(fed_avg(model, count_steps), POPULATION.select(["c", "empty", "b"]))
    assert state.params["b"] == pytest.approx((7 * (1 + 2 + 3) + 2 * 1) / 9)


def test_padding_makes_no_nan_gradient(strategy):
    model = attrs.evolve(MODEL, apply=lambda params, x: jnp.linalg.norm(x * params["w"], axis=1))
    assert one_round(fed_avg(model))[1]["non_finite_clients"] == 0


def batch_mean(params, state, x):
    return MODEL.apply(params, x - x.mean(0)), {"mean": x.mean(0), "steps": state["steps"] + 1}


def masked_batch_mean(params, state, x, mask):
    assert len(x) == 3
    mean = x.mean(0, where=mask[:, None])
    return MODEL.apply(params, x - mean), {"mean": mean, "steps": state["steps"] + 1}


def test_padding_never_shows_in_batch_statistics(strategy):
    start = {"mean": np.zeros(3, np.float32), "steps": np.int32(0)}
    sized, masked = (
        one_round(fed_avg(attrs.evolve(MODEL, apply=apply, state=start), shuffle=False))[0]
        for apply in (batch_mean, masked_batch_mean)
    )
    last_batches = [CLIENTS["a"][0][3:], CLIENTS["b"][0], CLIENTS["c"][0][6:]]
    mean = np.average([x.mean(0) for x in last_batches], 0, [5, 2, 7])
    steps = round(np.average([2, 1, 3], 0, [5, 2, 7]))
    assert_same(sized.model_state, {"mean": np.float32(mean), "steps": np.int32(steps)})
    assert_same((masked.params, masked.model_state), (sized.params, sized.model_state))


def with_dropout(params, x, key, training):
    assert training is True
    return MODEL.apply(params, x * jax.random.bernoulli(key, 0.5, x.shape))


@pytest.mark.parametrize("apply", [MODEL.apply, with_dropout], ids=["shuffle", "dropout"])
def test_a_client_s_randomness_follows_only_the_seed_the_round_and_its_id(apply):
    model, shuffle = attrs.evolve(MODEL, apply=apply), apply is MODEL.apply
    process, own = fed_avg(model, shuffle=shuffle), CLIENTS["c"]
    start = process.initialize()

    def weights(clients, process=process, state=start):
        return process.next(state, data.ClientData(clients))[0].params["w"]

    alone = weights({"c": own})
    with fx.use_executor("local"):
        assert_same(weights({"c": own}), alone)
    # Position, neighbours and their lengths do not matter.
    other = {"long": examples(40, 5)}
    assert_same(weights({**other, "c": own}), (40 * weights(other) + 7 * alone) / 47)
    for different in (
        weights({"d": own}),
        weights({"c": own}, process=fed_avg(model, shuffle=shuffle, seed=1)),
        weights({"c": own}, state=attrs.evolve(start, round=1)),
    ):
        assert not np.allclose(different, alone, atol=1e-4)


def test_a_client_with_a_non_finite_update_is_dropped_and_counted(strategy):
    poisoned = data.ClientData({**CLIENTS, "bad": (np.full((4, 3), np.nan), np.zeros(4))})
    process = fed_avg()
    (state, metrics), (clean_state, clean_metrics) = (
        one_round(process, poisoned),
        one_round(process),
    )
    assert_same(state.params, clean_state.params)
    assert_same(metrics, {**clean_metrics, "non_finite_clients": np.int32(1)})


@pytest.mark.parametrize("ids", [[], ["empty"]])
def test_a_round_without_examples_changes_nothing_but_the_round(strategy, ids):
    process = fed_avg(server_optimizer=optax.adam(0.1))
    state, metrics = one_round(process, POPULATION.select(ids))
    assert_same(state.params, MODEL.params)
    assert (state.optimizer_state[0].count, state.round) == (0, 1)
    assert (metrics["update_non_finite"], metrics["loss"]) == (1, 0)


def test_64_bit_weights_train_in_64_bits(strategy):
    model = attrs.evolve(MODEL, params={"w": np.array([0.5, -0.5, 1]), "b": np.float64(0)})
    weights, _ = numpy_round(np.array([0.5, -0.5, 1, 0]), 1, 0, True)
    assert_same(
        one_round(fed_avg(model, shuffle=False))[0].params, {"w": weights[:3], "b": weights[3]}
    )


def test_evaluation_pools_over_examples(strategy):
    x, y = map(np.concatenate, zip(*CLIENTS.values(), strict=True))
    errors = x @ MODEL.params["w"] - y
    evaluate = learning.fed_eval(MODEL, batch_size=4)
    expected = {
        "loss": np.float32(np.mean(errors**2) / 2),
        "error": np.float32(np.mean(abs(errors))),
        "num_examples": np.int32(14),
        "num_batches": np.int32(5),
    }
    assert_same(evaluate(MODEL.params, POPULATION), expected)
    assert_same(evaluate(fed_avg().initialize(), POPULATION), expected)


def test_no_round_after_the_first_compiles_as_the_cohort_varies():
    population = data.ClientData({i: examples(i % 50, i) for i in range(200)})
    process = fed_avg()
    with recording_compiles() as compiles:
        state, _ = one_round(process, data.UniformSampler(population, 100)(0))
        first = len(compiles)
        for size in range(80, 121):
            state, _ = process.next(state, data.UniformSampler(population, size)(size))
    assert len(compiles) == first > 0


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: fed_avg(batch_size=0), "`batch_size` must be a whole number"),
        (lambda: fed_avg(optimizer=optax.sgd), r"such as optax.sgd\(0.1\)"),
        (lambda: one_round(fed_avg(), [CLIENTS["a"]]), "Expected a ClientData"),
        (lambda: one_round(fed_avg(), data.ClientData({"a": np.ones((2, 3))})), r"\(x, y\)"),
        (lambda: one_round(fed_avg(attrs.evolve(MODEL, loss=jnp.dot))), "one value an example"),
        (lambda: attrs.evolve(MODEL, metrics={"loss": optax.l2_loss}), "another name"),
    ],
)
def test_mistakes_say_what_is_wrong(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()


def test_a_strategy_can_take_apart_all_that_a_round_moves_with_jax_tree():
    leaves = []

    class Watching(fx.DelegatingStrategy):
        def compute_federated_intrinsic(self, uri, arg=None):
            result = super().compute_federated_intrinsic(uri, arg)
            leaves.extend(jax.tree.leaves(result.compute()))
            return result

    with fx.use_executor(Watching):
        one_round(fed_avg())
    assert leaves
    assert all(hasattr(leaf, "dtype") for leaf in leaves)


def training_with(**fields):
    return lambda client: attrs.evolve(fed_avg().client_work(client), **fields)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"client_work": lambda client: learning.local_train(client, optax.sgd)}, "`optimizer`"),
        ({"client_work": training_with(trained={})}, "what local_train returns"),
        ({"client_state": np.zeros(2)}, "needs a `state` to keep"),
        ({"client_state": lambda: 0}, "`client_state` is the arrays"),
        ({"finalizer": learning.Finalizer(lambda _: (), lambda *a: a[:2])}, "return a Finalized"),
    ],
)
def test_mistakes_in_a_new_algorithm_say_what_is_wrong(parts, message):
    with pytest.raises(TypeError, match=message):
        one_round(attrs.evolve(fed_avg(), **parts))
