"""The two gradients of a 3x3 convolution, by Winograd's method (Lavin and Gray, 2016).

Each 4x4 block of the result comes from a 6x6 tile of the image. Once both are transformed, they
take a quarter of the multiplications. XLA sees that both gradients transform the same cotangent.

The transforms round an exact zero or a tie away. So the convolution itself is left as it is, or a
ReLU or a maximum after it would choose otherwise; and the gradients get their zeros back, or Adam
would scale the rounding up to a whole step.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fedexec.strategies._jax._rewrites._context import Context
from fedexec.strategies._jax._rewrites._windows import entries_of

Padding = Sequence[tuple[int, int]]
_CACHE_BYTES = 10 * 2**20  # Beyond this, moving the transformed tiles costs what they save.
_ROUNDING = 2.0**-21  # The most that is left of terms that cancel, as a share of their sizes.


def _evaluation(terms: int) -> Any:
    """From a polynomial's terms to its values at infinity and five points of little error."""
    return np.vstack([np.vander([0, 1, -1, 0.5, -2], terms, increasing=True), np.eye(terms)[-1]])


# Each acts on both axes at once. One wide product is faster than a few additions along each.
_OF_TILE, _OF_BLOCK, _OF_KERNEL = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in (np.linalg.inv(_evaluation(6)).T, _evaluation(4), _evaluation(3))
)


def for_gradient(equation: Any, shapes: Any, context: Context) -> Callable[..., Any] | None:
    """If the convolution is such a gradient: the same, on operands in the layout NHWC, HWIO."""
    params, atoms = equation.params, [*equation.invars, *equation.outvars]
    steps = *params["window_strides"], *params["lhs_dilation"], *params["rhs_dilation"]
    is_plain = {*steps, params["feature_group_count"], params["batch_group_count"]} == {1}
    if not (context.is_backward and is_plain) or params["precision"] is not None:
        return None
    if any(atom.aval.ndim != 4 or atom.aval.dtype != np.float32 for atom in atoms):
        return None
    (count, inputs, *before), (outputs, _, *window), (_, _, *after) = shapes
    padding, maker = params["padding"], context.maker_of(atoms[1])

    # The images' gradient convolves the cotangent with the reversed kernel.
    is_reversed = maker and maker.primitive.name == "rev"
    if is_reversed and _pays((count, *before, inputs), (*window, outputs, inputs)):
        undone = [(2 - low, 2 - high) for low, high in padding]
        return lambda cotangent, kernel: _image_gradient(
            cotangent, lax.rev(kernel, (0, 1)).mT, undone, (count, *after, outputs)
        )
    # The kernel's gradient has the cotangent as its window, and the batch as its features.
    if _pays((inputs, *window, outputs), (*after, count, outputs)):
        return lambda images, cotangent: _kernel_gradient(
            cotangent.transpose(2, 0, 1, 3), images.swapaxes(0, 3), padding
        ).transpose(2, 0, 1, 3)
    return None


def _pays(cotangent: Sequence[int], kernel: Sequence[int]) -> bool:
    """For the shapes of a convolution's result (NHWC) and of its kernel (HWIO)."""
    (count, height, width, _), (*window, inputs, outputs) = cotangent, kernel
    tiles = count * -(-height // 4) * -(-width // 4)
    return (
        window == [3, 3]
        and inputs * outputs >= 10 * (inputs + outputs)  # It saves more than the transforms cost,
        and 8 * tiles >= min(inputs, outputs)  # that of the kernel included.
        and count * height * width >= 10 * tiles  # Blocks are mostly full.
        and 4 * 36 * tiles * (inputs + outputs) <= _CACHE_BYTES
    )


def _image_gradient(cotangent: Any, kernel: Any, padding: Padding, shape: Sequence[int]) -> Any:
    """For images of `shape`, which the convolution gave `padding`."""
    products = _transformed(_OF_BLOCK, _blocks(cotangent)) @ _transformed(_OF_KERNEL, kernel).mT
    images = jax.ShapeDtypeStruct(shape, cotangent.dtype)
    tiles = jax.eval_shape(lambda images: _tiles(images, padding), images)
    add_overlaps = jax.linear_transpose(lambda images: _tiles(images, padding), images)
    (gradient,) = add_overlaps(_transformed(_OF_TILE.T, products).reshape(tiles.shape))
    edges = [(0, 0, 0), *((2 - low, 2 - high, 0) for low, high in padding)]
    sources = entries_of(lax.pad((cotangent != 0).any(-1), np.False_, edges), (1, 3, 3), (1, 1, 1))
    return jnp.where(functools.reduce(jnp.logical_or, sources)[..., None], gradient, 0)


def _kernel_gradient(cotangent: Any, images: Any, padding: Padding) -> Any:
    tiles = _transformed(_OF_TILE, _tiles(images, padding))
    products = tiles.mT @ _transformed(_OF_BLOCK, _blocks(cotangent))
    gradient = _transformed(_OF_KERNEL.T, products)
    rounding = _transformed(_ROUNDING * abs(_OF_KERNEL.T), abs(products))
    return jnp.where(abs(gradient) < rounding, 0, gradient).reshape(3, 3, *products.shape[1:])


def _transformed(matrix: Any, patches: Any) -> Any:
    """A stack of matrices, each with a column a feature."""
    return (matrix @ patches.reshape(matrix.shape[1], -1)).reshape(
        len(matrix), -1, patches.shape[-1]
    )


def _cut(images: Any) -> Any:
    """Axes: the image; a block's row; the row in the block; the same for columns; features."""
    count, height, width, features = images.shape
    images = jnp.pad(images, [(0, 0), (0, -height % 4), (0, -width % 4), (0, 0)])
    return images.reshape(count, -(-height // 4), 4, -(-width // 4), 4, features)


def _blocks(images: Any) -> Any:
    """With the row and column in a block first. As one transposition, XLA does it more slowly."""
    return jnp.stack([rows.transpose(3, 0, 1, 2, 4) for rows in jnp.unstack(_cut(images), axis=2)])


def _tiles(images: Any, padding: Padding) -> Any:
    """Like `_blocks`, with two more rows and columns from each block's neighbours."""
    edges = [(0, 0, 0), *((low, high + 2, 0) for low, high in padding), (0, 0, 0)]
    blocks = _cut(lax.pad(images, np.float32(0), edges)).transpose(2, 4, 0, 1, 3, 5)
    strips = jnp.concatenate([blocks[:, :, :, :-1], blocks[:2, :, :, 1:]])
    return jnp.concatenate([strips[:, :, :, :, :-1], strips[:, :2, :, :, 1:]], 1)
