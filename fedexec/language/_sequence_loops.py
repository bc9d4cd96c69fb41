"""The loops over a sequence inside a local computation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from fedexec.errors import FederatedOverflowError, FederatedTypeError, blaming
from fedexec.language._operands import conform, from_python, to_python
from fedexec.language._rules import NUMBERS, require_tensors
from fedexec.language._sequence import Sequence, is_traced
from fedexec.language._traced import OVERFLOW
from fedexec.types import SequenceType, kind_of, map_arrays, type_of, unflatten


def fold(sequence: Sequence, zero: Any, step: Callable[[Any], Any]) -> Any:
    """A left fold with `step((total, element))`. Compiled, its bound is read at run time."""
    if any(isinstance(leaf, SequenceType) for leaf in type_of(zero).leaves):
        raise FederatedTypeError("sequence_reduce: `zero` cannot hold a sequence.")
    # Python numbers take JAX's default dtypes, which are 64-bit in a 64-bit computation.
    zero = map_arrays(jnp.asarray, zero)
    total_type = type_of(zero)

    def advance(index: Any, total: Any) -> Any:
        result = step((to_python(total, total_type), sequence.element(index)))
        with blaming("sequence_reduce: `fn` must return the type of `zero`"):
            return from_python(result, total_type)

    total = from_python(zero, total_type)
    if is_traced(sequence.count):
        total = jax.lax.fori_loop(np.int32(0), sequence.length, advance, total)
    else:
        for index in range(int(sequence.count)):
            total = advance(index, total)
    return to_python(total, total_type)


def total(sequence: Sequence) -> Any:
    """The sum of the elements. Beside each leaf's total goes a correction for it."""
    element_type = sequence.type_signature.element
    require_tensors("sequence", element_type, NUMBERS)

    def add(pair: Any) -> Any:
        totals, element = pair
        return [*map(_add, totals, from_python(element, element_type))]

    totals = fold(sequence, [*map(_zero, element_type.leaves)], add)
    for (_, wraps), tensor in zip(totals, element_type.leaves, strict=True):
        if kind_of(tensor.dtype) == "integer":
            fits, message = jnp.all(wraps == 0), f"{OVERFLOW} {tensor.dtype}. Use a wider dtype."
            if is_traced(fits):
                checkify.check(fits, message)
            elif not fits:
                raise FederatedOverflowError(message)
    return conform(unflatten((value for value, _ in totals), element_type), element_type)


def _zero(tensor: Any) -> tuple[jax.Array, jax.Array]:
    if kind_of(tensor.dtype) == "integer":
        return jnp.zeros(tensor.shape, tensor.dtype), jnp.zeros(tensor.shape, jnp.int32)
    zeros = jnp.zeros(tensor.shape, jnp.promote_types(tensor.dtype, jnp.float32))
    return zeros, zeros


def _add(running: tuple[jax.Array, jax.Array], term: jax.Array) -> tuple[jax.Array, jax.Array]:
    value, correction = running
    if kind_of(term.dtype) == "integer":
        # Counts wraps in both directions: a total that leaves the range may come back.
        new = value + term
        up, down = (term > 0) & (new < value), (term < 0) & (new > value)
        return new, correction + up.astype(jnp.int32) - down.astype(jnp.int32)
    # Kahan summation. Its correction would turn an infinity into NaN.
    term = term.astype(value.dtype) - correction
    new = value + term
    return new, jnp.where(jnp.isfinite(new), (new - value) - term, 0)
