"""Grouped convolutions and their gradients, which XLA runs tens of times slower than plain ones.

Operands are in the native layout: images have their features last, and so has a kernel.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from fedexec.strategies._jax._rewrites._windows import entries_of

Convolve = Callable[[Any, Any], Any]


def one_at_a_time(convolve: Convolve, groups: int, axis: int, images: Any, kernel: Any) -> Any:
    """`convolve` on each group. They lie along `axis` of the images."""
    parts = map(convolve, jnp.split(images, groups, axis), jnp.split(kernel, groups, -1))
    return jnp.concatenate([*parts], -1)


def depthwise(padded: Any, kernel: Any, strides: Any, dilation: Any) -> Any:
    """For groups of one input feature: a weighted sum of shifted images."""
    shifted = _shifted(padded, kernel.shape[-1], kernel.shape[:-2], strides, dilation)
    weights = kernel.reshape(len(shifted), *[1] * (padded.ndim - 1), -1)
    return sum(image * weight for image, weight in zip(shifted, weights, strict=True))


def depthwise_gradient(
    padded: Any, cotangent: Any, window: Any, strides: Any, dilation: Any
) -> Any:
    """The gradient of its kernel, from the cotangent of its result."""
    outputs, corner = cotangent.shape[-1], tuple(map(slice, cotangent.shape))
    shifted = _shifted(padded, outputs, window, strides, dilation)
    sums = [(image[corner] * cotangent).reshape(-1, outputs).sum(0) for image in shifted]
    return jnp.stack(sums).reshape(1, *window, outputs)


def _shifted(images: Any, features: int, window: Any, strides: Any, dilation: Any) -> list[Any]:
    images = jnp.repeat(images, features // images.shape[-1], -1)
    return entries_of(images, *((1, *sizes, 1) for sizes in (window, strides, dilation)))
