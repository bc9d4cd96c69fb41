"""Each rewrite against the function that it rewrites."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend import core

import fedexec as fx
from fedexec.language import Traced
from fedexec.strategies._jax._rewrites import for_cpu
from tests.helpers import assert_same
from tests.programs import mapped


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def with_gradients(function):
    def both(*arguments):
        result, backward = jax.vjp(function, *arguments)
        return result, backward(jax.tree.map(lambda r: normal(*r.shape).astype(r.dtype), result))

    return both


def rewritten(function, *arguments):
    """The equations after rewriting, once they are seen to give what the function gives."""
    before = jax.make_jaxpr(function)(*arguments)
    after = for_cpu(before)
    leaves = jax.tree.leaves(arguments)
    for got, want in zip(
        *(jax.jit(core.jaxpr_as_fun(j))(*leaves) for j in (after, before)), strict=True
    ):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        got, want = np.nan_to_num(got), np.nan_to_num(want)
        assert np.linalg.norm(got - want) <= 1e-5 * np.linalg.norm(want)
    return None if after is before else [*Traced(after, None, []).equations()]


def named(equations, name):
    return [equation for equation in equations if equation.primitive.name == name]


CONVOLUTIONS = [
    {},
    {"window_strides": (2, 3)},
    {"padding": "SAME"},
    {"padding": [(2, 0), (-1, 1)], "window_strides": (1, 2)},
    {"rhs_dilation": (2, 1)},
    {"lhs_dilation": (2, 2), "padding": [(1, 1), (1, 1)]},
    {"feature_group_count": 2},
    {"feature_group_count": 4, "window_strides": (2, 2)},
    {"feature_group_count": 4, "rhs_dilation": (2, 1), "padding": [(2, -1), (0, 1)]},
    {"batch_group_count": 2},
]
LAYOUTS = [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW"), ("CWNH", "IWOH", "HNCW")]


@pytest.mark.parametrize(
    ("options", "layout"), [*itertools.product(CONVOLUTIONS, LAYOUTS)], ids=str
)
def test_convolutions_end_in_the_native_layout(options, layout):
    options = {"window_strides": (1, 1), "padding": "VALID", **options}
    image = {"N": 2, "H": 9, "W": 8, "C": 4}
    kernel = {"H": 3, "W": 2, "I": 4 // options.get("feature_group_count", 1), "O": 8}
    x, k = normal(*map(image.get, layout[0])), normal(*map(kernel.get, layout[1]))

    def convolve(x, k):
        return lax.conv_general_dilated(x, k, dimension_numbers=layout, **options)

    found = named(rewritten(with_gradients(convolve), x, k), "conv_general_dilated")
    native = lax.conv_dimension_numbers(x.shape, k.shape, LAYOUTS[0])
    assert {equation.params["dimension_numbers"] for equation in found} == {native}
    assert {e.params["feature_group_count"] * e.params["batch_group_count"] for e in found} == {1}


def nhwc(strides=(1, 1), padding="SAME", layout=LAYOUTS[0], **options):
    """A convolution in any layout, of operands that are given as NHWC and HWIO."""

    def convolve(x, k):
        x, k = jnp.einsum(f"NHWC->{layout[0]}", x), jnp.einsum(f"HWIO->{layout[1]}", k)
        return lax.conv_general_dilated(x, k, strides, padding, dimension_numbers=layout, **options)

    return convolve


@pytest.mark.parametrize("strides", [(1, 1), (2, 3)])
def test_a_depthwise_convolution_becomes_sums_of_slices(strides):
    function = with_gradients(nhwc(strides, feature_group_count=5))
    found = rewritten(function, normal(2, 9, 8, 5), normal(3, 2, 1, 5))
    assert not named(found, "conv_general_dilated")


@pytest.mark.parametrize(("size", "strides"), [(1, (1, 1)), (2, (1, 1)), (2, (2, 2)), (4, (2, 2))])
def test_no_image_is_left_smaller_than_its_kernel(size, strides):
    found = rewritten(with_gradients(nhwc(strides)), normal(2, size, size, 3), normal(3, 3, 3, 4))
    for image, kernel in (e.invars for e in named(found, "conv_general_dilated")):
        assert np.prod(image.aval.shape[1:3]) >= np.prod(kernel.aval.shape[:2])


@pytest.mark.parametrize(
    ("padding", "layout"),
    [*zip(["SAME", "VALID", [(3, 0), (-1, 2)]], LAYOUTS, strict=True), ("VALID", LAYOUTS[0])],
    ids=str,
)
def test_gradients_of_a_3x3_convolution_become_products_and_its_result_stays(padding, layout):
    x, k = normal(3, 14, 12, 24).clip(0), normal(3, 3, 24, 20)
    found = rewritten(with_gradients(nhwc(padding=padding, layout=layout)), x, k)
    (forward,) = named(found, "conv_general_dilated")
    assert (forward.invars[1].aval.shape, forward.outvars[0].aval.shape[-1]) == (k.shape, 20)


@pytest.mark.parametrize(
    "options", [{"precision": "highest"}, {"strides": (2, 1)}, {"rhs_dilation": (1, 2)}], ids=str
)
def test_other_gradients_stay_convolutions(options):
    found = rewritten(with_gradients(nhwc(**options)), normal(3, 14, 12, 24), normal(3, 3, 24, 20))
    assert len(named(found, "conv_general_dilated")) == 3


@pytest.mark.parametrize("rank", [1, 3])
def test_convolutions_of_other_ranks(rank):
    x, k = normal(2, 3, *[5] * rank), normal(4, 3, *[2] * rank)
    assert rewritten(with_gradients(lambda x, k: lax.conv(x, k, [1] * rank, "SAME")), x, k)


def pool(window, strides=None, padding="VALID", start=-jnp.inf, operation=lax.max):
    return lambda x: lax.reduce_window(x, start, operation, window, strides or window, padding)


IMAGES = {
    "distinct": normal(2, 7, 6, 3),
    "tied": normal(2, 7, 6, 3).round().clip(0),
    "nan": np.where(normal(2, 7, 6, 3) > 1, np.nan, normal(2, 7, 6, 3)),
}


@pytest.mark.parametrize("x", IMAGES.values(), ids=IMAGES)
@pytest.mark.parametrize(
    "options",
    [
        [(1, 2, 2, 1)],
        [(1, 1, 4, 3)],
        [(2, 1, 2, 3)],
        [(2, 1, 1, 1)],
        [(1, 3, 3, 1), (1, 2, 2, 1), "SAME"],
        [(1, 3, 2, 1), (1, 1, 3, 1), [(0, 0), (2, 1), (0, 1), (0, 0)]],
    ],
    ids=str,
)
def test_pooling_and_its_gradient(options, x):
    found = rewritten(with_gradients(pool(*options)), x)
    assert not named(found, "select_and_scatter_add")
    assert rewritten(with_gradients(pool(*options, start=jnp.inf, operation=lax.min)), x)


def recurrent(weights, xs, **options):
    def step(h, x):
        h = jnp.tanh(h @ weights["hidden"] + jnp.einsum("bi,oi->bo", x, weights["input"]))
        return h, h

    return lax.scan(step, jnp.zeros((xs.shape[1], 16)), xs, **options)


WEIGHTS = {"hidden": normal(16, 16) / 4, "input": normal(16, 12)}


@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"unroll": 2}])
def test_a_recurrent_layer_takes_its_weight_gradients_after_the_loop(options):
    found = rewritten(
        with_gradients(lambda w, xs: recurrent(w, xs, **options)), WEIGHTS, normal(5, 2, 12)
    )
    over_time = [e for e in named(found, "dot_general") if e.invars[0].aval.shape[-1] == 5 * 2]
    assert len(over_time) == 2


def gather_products(use):
    def step(total, x):
        new = total + x.T @ x
        return new, use(total, new)

    return lambda xs: lax.scan(step, jnp.zeros((12, 12)), xs)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (with_gradients(pool((1, 3, 3, 1))), (2, 2, 7, 3)),
        (lambda x: nhwc()(x, normal(3, 3, 24, 20)), (3, 14, 12, 24)),
        (with_gradients(pool((1, 7, 7, 1))), (2, 7, 7, 3)),
        (with_gradients(pool((1, 2, 2, 1), start=0.0, operation=lax.add)), (2, 6, 6, 3)),
        (gather_products(lambda total, new: total.sum()), (5, 2, 12)),
        (gather_products(lambda total, new: new), (5, 2, 12)),
        (gather_products(lambda total, new: None), (5, 40, 12)),
        (lambda xs: recurrent(WEIGHTS, xs), (5, 2, 12)),
    ],
)
def test_what_is_not_recognised_is_left_alone(function, shape):
    assert rewritten(function, normal(*shape)) is None


def convolve_and_pool(x):
    return pool((1, 1, 2, 2))(lax.conv(x, normal(2, 2, 3, 3), (1, 1), "SAME")).sum()


@jax.custom_vjp
def custom(x):
    return convolve_and_pool(x)


custom.defvjp(lambda x: (custom(x), x), lambda x, g: (g * jax.grad(convolve_and_pool)(x),))


@pytest.mark.parametrize(
    "function",
    [
        jax.grad(jax.jit(convolve_and_pool)),
        jax.grad(jax.checkpoint(convolve_and_pool)),
        jax.value_and_grad(custom),
        custom,
        lambda x: lax.cond(x.sum() > 0, convolve_and_pool, lambda x: -convolve_and_pool(x), x),
        lambda x: lax.while_loop(lambda t: t < 1e3, lambda t: t + abs(convolve_and_pool(x)), 0.0),
        jax.grad(lambda x: lax.map(convolve_and_pool, jnp.stack([x, -x])).sum()),
    ],
)
def test_rewrites_reach_into_calls_loops_and_branches(function):
    found = rewritten(function, normal(1, 2, 4, 4))
    assert not named(found, "select_and_scatter_add")
    layouts = {e.params["dimension_numbers"].lhs_spec for e in named(found, "conv_general_dilated")}
    assert layouts == {(0, 3, 1, 2)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_strategy_agrees_with_the_reference_on_rewritten_code(dtype):
    def gradients(x):
        kernel = jnp.ones((2, 2, 3, 3), x.dtype)
        return jax.grad(lambda x: pool((1, 1, 2, 2))(lax.conv(x, kernel, (1, 1), "SAME")).sum())(x)

    clients = normal(5, 1, 2, 4, 4).astype(dtype)
    program = mapped(gradients, fx.type_of(clients[0]))
    assert_same(program(clients), fx.FederatingExecutor("local").run(program, clients))


@pytest.mark.parametrize("axes", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_tiny_products_become_outer_products(axes):
    def product(left, right):
        return lax.dot_general(left, right, (([axes[0]], [axes[1]]), ([], [])))

    left, right = (
        jnp.moveaxis(normal(7, n), 0, axis) for n, axis in zip([5, 3], axes, strict=True)
    )
    after = rewritten(with_gradients(product), left, right)
    assert not named(after, "dot_general")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (normal(2, 33), normal(33, 2)),
        (normal(200, 2), normal(2, 200)),
        (normal(2, 3, 4), normal(2, 4, 5)),
        (normal(2, 0), normal(0, 2)),
        (normal(2, 3).astype(jnp.bfloat16), normal(3, 2).astype(jnp.bfloat16)),
    ],
)
def test_other_products_are_left_alone(left, right):
    jaxpr = jax.make_jaxpr(jnp.matmul)(left, right)
    assert for_cpu(jaxpr) is jaxpr


@pytest.mark.parametrize("padding", [[(-1, 1), (0, 0)], [(2, 0), (0, 0)]], ids=str)
def test_negative_padding_is_right_in_a_stage(padding):
    """Padding beyond the kernel is negative in the images' gradient."""
    x, k = normal(3, 8, 8, 24), normal(2, 2, 24, 24)

    def convolve(x):
        padded = lax.pad(x, 0.0, [(0, 0, 0), *((*ends, 0) for ends in padding), (0, 0, 0)])
        windows = [(padded[:, i:, j:], k[i, j]) for i, j in np.ndindex(2, 2)]
        rows, columns = (size - 1 for size in padded.shape[1:3])
        return sum(window[:, :rows, :columns] @ weights for window, weights in windows)

    program = mapped(with_gradients(lambda x: nhwc(padding=padding)(x, k)), fx.type_of(x))
    expected = with_gradients(convolve)(x)
    for got, want in zip(*map(jax.tree.leaves, (program([x]), expected)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_gradients_that_are_exactly_zero_stay_so():
    """Adam would turn their rounding errors into steps."""
    x = normal(4, 12, 12, 24) * (normal(4, 12, 12, 24) > 2)
    cotangent = normal(4, 12, 12, 20) * (normal(4, 12, 12, 1) > 1.5)
    before = jax.make_jaxpr(lambda x, k: jax.vjp(nhwc(), x, k)[1](cotangent))
    arguments = x, normal(3, 3, 24, 20)
    plain, after = before(*arguments), for_cpu(before(*arguments))
    assert len(named(Traced(after, None, []).equations(), "conv_general_dilated")) == 1
    results = (jax.jit(core.jaxpr_as_fun(jaxpr))(*arguments) for jaxpr in (after, plain))
    for got, want in zip(*results, strict=True):
        assert 0.1 < (want == 0).mean() < 0.9
        np.testing.assert_array_equal(got == 0, want == 0)


def reversed_kernel(x, k):
    return nhwc()(x, lax.rev(k, (0, 1)))


@pytest.mark.parametrize(
    ("function", "image", "kernel"),
    [
        (nhwc(padding="VALID"), (32, 6, 6, 24), (4, 4, 24, 32)),
        (reversed_kernel, (4, 8, 8, 24), (3, 3, 24, 24)),
    ],
)
def test_a_convolution_that_only_looks_like_a_gradient_is_left_alone(function, image, kernel):
    assert rewritten(function, normal(*image), normal(*kernel)) is None


@pytest.mark.parametrize(("wrap", "forward_passes"), [(jax.jit, 1), (jax.checkpoint, 2)])
def test_gradients_are_found_inside_calls(wrap, forward_passes):
    function = with_gradients(wrap(lambda x, k: jnp.tanh(nhwc()(x, k))))
    found = rewritten(function, normal(4, 8, 8, 24) / 20, normal(3, 3, 24, 24))
    assert len(named(found, "conv_general_dilated")) == forward_passes
