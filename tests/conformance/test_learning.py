"""Replays the training runs that were recorded from TensorFlow Federated."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fedexec import aggregators, learning
from tests.conformance.cases import load, read_value
from tests.helpers import FAST_ON_JAX

CASES = load("learning.json")


def logits(params, x):
    if len(params) == 4:
        x, params = jnp.tanh(x @ params[0] + params[1]), params[2:]
    return x @ params[0] + params[1]


def optimizer(spec):
    """TFF's own rules. Its Adam and Yogi add epsilon before the bias correction, unlike optax."""
    name, rate = spec["name"], spec["learning_rate"]

    def init(params):
        start = spec.get("initial_preconditioner_value", 0.0)
        return {
            "step": jnp.int32(0),
            "accumulator": optax.tree.zeros_like(params),
            "preconditioner": optax.tree.full_like(params, start),
        }

    def for_leaf(g, m, v, t):
        if name == "sgdm":
            m = spec["momentum"] * m + g
            return -rate * m, m, v
        if name == "adagrad":
            return -rate * g / jnp.sqrt(v + g**2 + spec["epsilon"]), m, v + g**2
        b1, b2 = spec["beta_1"], spec["beta_2"]
        m = b1 * m + (1 - b1) * g
        v += (1 - b2) * (g**2 - v if name == "adam" else jnp.sign(g**2 - v) * g**2)
        return -rate * jnp.sqrt(1 - b2**t) / (1 - b1**t) * m / (jnp.sqrt(v) + spec["epsilon"]), m, v

    def update(gradients, state, params=None):
        t = state["step"] + 1
        leaves = zip(gradients, state["accumulator"], state["preconditioner"], strict=True)
        steps, m, v = map(list, zip(*(for_leaf(*leaf, t) for leaf in leaves), strict=True))
        return steps, {"step": t, "accumulator": m, "preconditioner": v}

    return optax.GradientTransformation(init, update)


def aggregator(spec, weighted):
    if spec["kind"] == "mean":
        return aggregators.mean(weighted=weighted)
    norm = spec["norm"]
    norm = aggregators.AdaptiveNorm(**norm) if isinstance(norm, dict) else norm
    if spec["kind"] == "clipping":
        return aggregators.clipping(norm, aggregator(spec["inner"], weighted))
    inner = aggregator(spec["inner"], weighted)
    return aggregators.zeroing(norm, inner, order=float(spec["norm_order"]))


def set_up(case):
    model = learning.Model(
        [*map(read_value, case["initial_weights"])],
        logits,
        optax.softmax_cross_entropy_with_integer_labels,
        {"sparse_categorical_accuracy": learning.accuracy},
    )
    batches = [[{k: read_value(v) for k, v in b.items()} for b in c] for c in case["client_data"]]
    population = learning.from_batches(dict(enumerate(batches)))
    rounds = case["corrected"]["rounds"] if "corrected" in case else case["rounds"]
    return model, population, zip(map(population.select, case["cohorts"]), rounds, strict=True)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_measurements(actual, expected):
    for name, value in expected.items():
        if name in ("clipping", "zeroing"):
            assert_measurements(actual["inner"], value)
        elif value != {}:
            assert_close(actual[name], value)


@pytest.mark.parametrize("name", [n for n in CASES if CASES[n]["algorithm"] != "fed_eval"])
@FAST_ON_JAX
def test_training(strategy, name):
    case = CASES[name]
    model, _, rounds = set_up(case)
    options = {key: optimizer(case[key]) for key in case if key.endswith("_optimizer")}
    if "proximal_strength" in case:
        options["proximal_strength"] = case["proximal_strength"]
    options["aggregator"] = aggregator(case["aggregator"], case["weighted"])
    process = getattr(learning, case["algorithm"])(model, batch_size=None, shuffle=False, **options)
    state = process.initialize()
    for cohort, recorded in rounds:
        state, metrics = process.next(state, cohort)
        jax.tree.map(assert_close, state.params, [*map(read_value, recorded["weights"])])
        for field, value in recorded["server_optimizer_state"].items():
            expected = value if field == "step" else [*map(read_value, value)]
            jax.tree.map(assert_close, state.optimizer_state[field], expected)
        assert_measurements(metrics, recorded["metrics"]["client_work"]["train"])
        assert_measurements(metrics, recorded["metrics"]["finalizer"])
        assert_measurements(metrics["aggregator"], recorded["metrics"]["aggregator"])


def test_evaluation(strategy):
    model, population, rounds = set_up(CASES["evaluation"])
    evaluate, so_far = learning.fed_eval(model, batch_size=None), []
    for cohort, recorded in rounds:
        expected = recorded["metrics"]["client_work"]["eval"]
        assert_measurements(evaluate(model.params, cohort), expected["current_round_metrics"])
        so_far += cohort.ids
        everyone = population.select(so_far)
        assert_measurements(evaluate(model.params, everyone), expected["total_rounds_metrics"])
