"""Convolutions in the one form that XLA's fast CPU kernel takes.

Outside a loop XLA transposes a convolution into that layout itself. Inside one it does not, and
falls back to plain loops that are tens of times slower. A gradient always has another layout.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from fedexec.strategies._jax._rewrites import _groups, _winograd
from fedexec.strategies._jax._rewrites._context import Context
from fedexec.strategies._jax._rewrites._groups import Convolve
from fedexec.strategies._jax._rewrites._windows import MOST_ENTRIES

_MOST_GROUPS = 32  # Each is a convolution to compile.


def in_native_form(equation: Any, context: Context) -> Callable[..., Any] | None:
    numbers = equation.params["dimension_numbers"]
    native = _native(len(numbers.lhs_spec))
    atoms = [*equation.invars, *equation.outvars]
    if any(atom.aval.size == 0 for atom in atoms):
        return None
    # Each as: batch or output features; features; and the sizes in space.
    shapes = [[a.aval.shape[i] for i in spec] for a, spec in zip(atoms, numbers, strict=True)]
    # XLA swaps an image with a larger kernel, and so leaves the layout. And in
    # jax 0.10 its fast kernel gets negative padding wrong.
    is_small = math.prod(shapes[0][2:]) < math.prod(shapes[1][2:])
    pads_first = is_small or bool(np.less(equation.params["padding"], 0).any())
    plain = functools.partial(_convolve, equation.params, pads_first)
    special = _winograd.for_gradient(equation, shapes, context) or _by_group(
        equation, shapes, plain
    )
    if numbers == native and not (special or pads_first):
        return None

    def convolve(lhs: Any, rhs: Any) -> Any:
        lhs = jnp.moveaxis(lhs, numbers.lhs_spec, native.lhs_spec)
        rhs = jnp.moveaxis(rhs, numbers.rhs_spec, native.rhs_spec)
        return jnp.moveaxis((special or plain)(lhs, rhs), native.out_spec, numbers.out_spec)

    return convolve


def _native(rank: int) -> lax.ConvDimensionNumbers:
    """Batch, space, features; and for the kernel: space, input features, output features."""
    images = (0, rank - 1, *range(1, rank - 1))
    return lax.ConvDimensionNumbers(images, (rank - 1, rank - 2, *range(rank - 2)), images)


def _convolve(params: dict[str, Any], pads_first: bool, lhs: Any, rhs: Any, **changes: Any) -> Any:
    if pads_first:
        lhs = lax.optimization_barrier(_padded(lhs, params))
        changes |= {"padding": "VALID", "lhs_dilation": None}
    own = {**params, **changes, "dimension_numbers": _native(lhs.ndim), "out_sharding": None}
    return lax.conv_general_dilated(lhs, rhs, **own)


def _padded(images: Any, params: dict[str, Any]) -> Any:
    pairs = zip(params["padding"], params["lhs_dilation"], strict=True)
    edges = [(low, high, step - 1) for (low, high), step in pairs]
    return lax.pad(images, images.dtype.type(0), [(0, 0, 0), *edges, (0, 0, 0)])


def _by_group(equation: Any, shapes: list[list[int]], plain: Any) -> Convolve | None:
    params, ((count, _, *_), (_, inputs, *window), (_, _, *result)) = equation.params, shapes
    of_features, of_batch = params["feature_group_count"], params["batch_group_count"]
    strides, dilation = params["window_strides"], params["rhs_dilation"]
    # Half precision would add up in too few bits.
    dtypes = {atom.aval.dtype for atom in (*equation.invars, *equation.outvars)}
    is_wide = dtypes in ({np.dtype(np.float32)}, {np.dtype(np.float64)})
    if is_wide and of_features > 1 and inputs == 1 and math.prod(window) <= MOST_ENTRIES:
        return lambda lhs, rhs: _groups.depthwise(_padded(lhs, params), rhs, strides, dilation)
    if is_wide and of_batch == count > 1 and math.prod(result) <= MOST_ENTRIES:
        # A kernel's gradient swaps batch with features, and strides with dilation.
        return lambda lhs, rhs: _groups.depthwise_gradient(
            _padded(lhs.swapaxes(0, -1), params),
            jnp.moveaxis(rhs, -2, 0),
            result,
            dilation,
            strides,
        )
    if 1 < (groups := of_features * of_batch) <= _MOST_GROUPS:
        one = functools.partial(plain, feature_group_count=1, batch_group_count=1)
        return functools.partial(_groups.one_at_a_time, one, groups, 0 if of_batch > 1 else -1)
    return None
