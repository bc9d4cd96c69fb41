"""Tiny matrix products, such as the gradient of a small layer over one batch.

A library takes longer to pack their factors than to multiply them. As a sum of outer products,
XLA fuses one into the step that uses it.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

_MOST_TERMS = 32
_MOST_MULTIPLICATIONS = 2**15


def by_outer_products(equation: Any, _context: Any) -> Callable[..., Any] | None:
    arrays = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    summed, batch = equation.params["dimension_numbers"]
    if any(batch) or any(array.ndim != 2 or array.dtype != np.float32 for array in arrays):
        return None
    (left_axis,), (right_axis,) = summed
    terms = arrays[0].shape[left_axis]
    if not 0 < terms <= _MOST_TERMS or terms * arrays[2].size > _MOST_MULTIPLICATIONS:
        return None

    def product(left: Any, right: Any) -> Any:
        rows = jnp.unstack(left, axis=left_axis), jnp.unstack(right, axis=right_axis)
        return functools.reduce(operator.add, map(jnp.outer, *rows))

    return product
