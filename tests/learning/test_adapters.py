"""One client, trained through each adapter, against that library's own training."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedexec as fx
from fedexec import data, learning
from tests.helpers import FAST_ON_JAX, recording_compiles

os.environ["KERAS_BACKEND"] = "jax"

X = np.random.default_rng(0).normal(1, 2, (9, 4)).astype(np.float32)
Y = np.int32([0, 1, 2, 0, 1, 2, 1, 1, 0])
ALONE = data.ClientData({"only": (X, Y)})
BATCHES = [(X[:5], Y[:5]), (X[5:], Y[5:])] * 2
LOSS, SGD = optax.softmax_cross_entropy_with_integer_labels, optax.sgd(0.1)


def federated(model):
    """The library's own model after two rounds, and the predictions of fedexec's."""
    process = learning.fed_avg(model, SGD, batch_size=5, shuffle=False)
    state, _ = process.next(process.initialize(), ALONE)
    with recording_compiles() as compiles:
        state, _ = process.next(state, ALONE)
    assert not compiles
    return model.export(state.params, state.model_state), process.model_at(state).predict(X)


def assert_close(actual, expected):
    pairs = [*zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)]
    assert pairs
    for got, want in pairs:
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def descend(params, gradients):
    return optax.tree.add_scale(params, -0.1, gradients)


def linen_model(dropout):
    from flax import linen

    class Net(linen.Module):
        @linen.compact
        def __call__(self, x, train):
            x = linen.Dropout(dropout, deterministic=not train)(x)
            if not dropout:
                x = linen.BatchNorm(use_running_average=not train, momentum=0.5)(linen.Dense(3)(x))
            return linen.Dense(3)(x)

    variables = Net().init(jax.random.key(0), X, train=False)
    return Net(), variables, learning.Model.from_flax(Net(), LOSS, variables)


@FAST_ON_JAX
def test_linen(strategy):
    net, variables, model = linen_model(0)

    @jax.jit
    def step(variables, x, y):
        def loss(params):
            given = {**variables, "params": params}
            logits, changed = net.apply(given, x, train=True, mutable=["batch_stats"])
            return LOSS(logits, y).mean(), changed

        gradients, changed = jax.grad(loss, has_aux=True)(variables["params"])
        return {"params": descend(variables["params"], gradients), **changed}

    for batch in BATCHES:
        variables = step(variables, *batch)
    assert_close(federated(model), (variables, net.apply(variables, X, train=False)))


def import_nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError, reason="NNX lags behind this jax")


def nnx_model(dropout):
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    middle = (
        nnx.Dropout(dropout, rngs=rngs) if dropout else nnx.BatchNorm(3, momentum=0.5, rngs=rngs)
    )
    net = nnx.Sequential(nnx.Linear(4, 3, rngs=rngs), middle, nnx.Linear(3, 3, rngs=rngs))
    return net, learning.Model.from_flax(net, LOSS)


@FAST_ON_JAX
def test_nnx(strategy):
    nnx = import_nnx()
    net, model = nnx_model(0)
    optimizer = nnx.Optimizer(net, SGD, wrt=nnx.Param)

    @nnx.jit
    def step(net, optimizer, x, y):
        optimizer.update(net, nnx.grad(lambda net: LOSS(net(x), y).mean())(net))

    for batch in BATCHES:
        step(net, optimizer, *batch)
    net.eval()
    trained, predictions = federated(model)
    assert_close((nnx.state(trained), predictions), (nnx.state(net), net(X)))


def equinox_model(dropout, mode="batch"):
    import equinox

    first, second = jax.random.split(jax.random.key(0))
    if dropout:
        net = equinox.nn.Sequential(
            [equinox.nn.Dropout(dropout), equinox.nn.Linear(4, 3, key=first)]
        )
        return net, None, learning.Model.from_equinox(net, LOSS)

    def build():
        norm = equinox.nn.BatchNorm(3, "batch", momentum=0.5, mode=mode)
        layers = equinox.nn.Linear(4, 3, key=first), norm, equinox.nn.Linear(3, 3, key=second)
        return equinox.nn.Sequential([*layers, equinox.nn.Lambda(jnp.tanh)])

    net, state = equinox.nn.make_with_state(build)()
    return net, state, learning.Model.from_equinox(net, LOSS, state)


@pytest.mark.parametrize(
    ("strategy", "mode"),
    [pytest.param("local", "batch", marks=pytest.mark.slow), ("jax", "batch"), ("jax", "ema")],
    indirect=["strategy"],
)
def test_equinox(strategy, mode):
    import equinox

    net, state, model = equinox_model(0, mode)

    def call(net, x, state):
        return jax.vmap(net, (0, None), (0, None), axis_name="batch")(x, state)

    @equinox.filter_jit
    def step(net, state, x, y):
        def loss(net):
            logits, new = call(net, x, state)
            return LOSS(logits, y).mean(), new

        gradients, state = equinox.filter_grad(loss, has_aux=True)(net)
        return equinox.apply_updates(net, optax.tree.scale(-0.1, gradients)), state

    for batch in BATCHES:
        net, state = step(net, state, *batch)
    expected = (net, state), call(equinox.nn.inference_mode(net), X, state)[0]
    assert_close(*(equinox.filter(each, equinox.is_array) for each in (federated(model), expected)))


def keras_model(dropout, **fields):
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    middle = layers.Dropout(dropout) if dropout else layers.BatchNormalization(momentum=0.5)
    first = layers.Dense(3, kernel_regularizer="l2", name="first")
    still = layers.Dense(3, trainable=False)
    net = keras.Sequential([keras.Input((4,)), first, middle, still, layers.Dense(3, name="head")])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    net.compile(keras.optimizers.SGD(0.1), loss)
    return net, learning.Model.from_keras(net, **fields)


@FAST_ON_JAX
def test_keras(strategy):
    central, (net, model) = keras_model(0)[0], keras_model(0)
    frozen = [weight.numpy().tobytes() for weight in net.layers[2].weights]
    central.fit(X, Y, batch_size=5, epochs=2, shuffle=False, verbose=0)
    trained, predictions = federated(model)
    assert_close((trained.get_weights(), predictions), (central.get_weights(), central(X)))
    assert [weight.numpy().tobytes() for weight in trained.layers[2].weights] == frozen


def test_keras_layers_are_frozen_and_personal_by_name():
    _, model = keras_model(0.5, frozen="first/bias", personal="head")
    shared, personal = (
        [leaf is not None for leaf in part] for part in model.split(model.trainable)
    )
    assert (shared, personal) == ([1, 0, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0])


def test_a_keras_model_that_gets_named_inputs_shows_both_structures():
    named = data.ClientData({0: ({"a": X[:, 0], "b": X[:, 1]}, Y)})
    with pytest.raises(ValueError, match=r"(?s)does not fit.*x=<a=float32\[32\].*float32\[4,3\]"):
        learning.fed_eval(model := keras_model(0.5)[1])(model.params, named)


@pytest.mark.parametrize("build", [linen_model, nnx_model, equinox_model, keras_model])
@pytest.mark.slow
def test_dropout_differs_by_client_agrees_by_strategy_and_is_off_in_evaluation(build, tmp_path):
    model, twins = build(0.5)[-1], data.ClientData({"a": (X, Y), "b": (X, Y)})
    assert model.state is None
    process = learning.fed_avg(model, SGD, batch_size=9, shuffle=False, metrics_by_client=True)
    state, metrics = process.next(process.initialize(), twins)
    assert metrics["by_client"]["a"]["loss"] != metrics["by_client"]["b"]["loss"]
    with fx.use_executor("local"):
        assert_close(process.next(process.initialize(), twins)[0].params, state.params)
    outputs = [model.apply(state.params, X, jax.random.key(seed), False) for seed in (0, 1)]
    np.testing.assert_array_equal(*(jax.tree.leaves(output)[0] for output in outputs))
    learning.save(tmp_path / "state", state)
    rebuilt = learning.fed_avg(build(0.5)[-1], SGD, batch_size=5).initialize()
    assert_close(learning.load(tmp_path / "state", rebuilt).params, state.params)


def pinball(y, output):
    return jnp.maximum(0.9 * (y - output), 0.1 * (output - y))


def keras_cases():
    import keras

    layers, crossentropy = keras.layers, keras.losses.SparseCategoricalCrossentropy
    tokens = np.int32([[1, 2, 0], [2, 0, 0], [1, 1, 2]])

    class Spread(layers.Layer):
        def call(self, x):
            self.add_loss(x.var())
            return x

    def dense(*more):
        return [keras.Input((4,)), layers.Dense(1, "sigmoid"), *more], X[:3], np.float32([1, 0, 1])

    def text(mask_zero):
        embedding = layers.Embedding(3, 2, mask_zero=mask_zero)
        return [keras.Input((3,), dtype="int32"), embedding, layers.Dense(3)], tokens, tokens

    return {
        "name": (*dense(), "binary_crossentropy"),
        "own function": (*dense(), pinball),
        "sum": (*dense(), keras.losses.Huber(reduction="sum")),
        "add_loss": (*dense(Spread()), "mse"),
        "mask": (*text(True), crossentropy(from_logits=True)),
        "ignore_class": (*text(False), crossentropy(from_logits=True, ignore_class=0)),
    }


@pytest.mark.parametrize(
    "name", ["name", "own function", "sum", "add_loss", "mask", "ignore_class"]
)
@pytest.mark.slow
def test_a_compiled_loss_means_what_it_does_in_keras(name):
    import keras

    layers, x, y, loss = keras_cases()[name]
    net = keras.Sequential(layers)
    net.compile(keras.optimizers.SGD(0.1), loss)
    process = learning.fed_avg(learning.Model.from_keras(net), SGD, batch_size=4)
    state, metrics = process.next(process.initialize(), data.ClientData({0: (x, y)}))
    central = net.train_on_batch(x, y)
    assert_close((metrics["loss"], state.params), (central, net.get_weights()))


def test_a_flag_may_be_a_linen_field_or_an_equinox_argument():
    import equinox
    from flax import linen

    class Linen(linen.Module):
        training: bool = True

        @linen.compact
        def __call__(self, x):
            self.sow("notes", "x", x)
            return linen.Dropout(0.5, deterministic=not self.training)(x) * self.param(
                "w", jnp.size
            )

    class Equinox(equinox.Module):
        def __call__(self, x, key, inference=False):
            return equinox.nn.Dropout(0.5)(x, key=key, inference=inference)

    variables = Linen().init(jax.random.key(0), X)
    for model in (
        learning.Model.from_flax(Linen(), LOSS, variables),
        learning.Model.from_equinox(Equinox(), LOSS),
    ):
        assert model.state is None
        assert_close(model.predict(X), X)
