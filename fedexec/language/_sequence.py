"""Sequences as a local computation sees them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from fedexec.errors import FederatedTypeError
from fedexec.language._computation import UnknownLengthError
from fedexec.language._shuffle import draw_rounds, shuffled
from fedexec.types import SequenceType, Type, Typed, is_key, leaves_of, type_of, unflatten


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


@attrs.frozen(eq=False, repr=False)
class Sequence(Typed):
    """A sequence whose elements are worked out when they are asked for.

    Read it with `sequence_reduce`, `sequence_map`, `sequence_sum` and the members below.
    """

    count: Any  # Traced when compiling. A Python int makes a loop over it a Python loop.
    element: Callable[[Any], Any]
    example: Callable[[], Any]  # Something of an element's type, as there may be no element.
    capacity: int | None  # A bound on `count` that is known when compiling.
    fixed_length: int | None = None
    is_ragged: bool = False  # Elements differ in shape, so `element` needs a Python int.
    is_table: bool = False  # `element` also takes an array of positions.

    @property
    def length(self) -> jax.Array:
        """The number of elements, as an int32."""
        return jnp.asarray(self.count, jnp.int32)

    def batches(self, size: int, *, epochs: Any = 1, key: jax.Array | None = None) -> Sequence:
        """A sequence of `(batch, mask)`, where each leaf of `batch` has `size` rows.

        The last batch of an epoch is filled up with copies of a real row, which `mask` marks
        False. With a `key`, each epoch has its own order, which depends on nothing but the key,
        the epoch and the length.
        """
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(f"A batch size is a Python integer of at least 1, got {size!r}.")
        if not jnp.issubdtype(jnp.result_type(epochs), jnp.integer) or jnp.shape(epochs):
            raise FederatedTypeError(f"`epochs` is a whole number, got {epochs!r}.")
        size, epochs = int(size), epochs.astype(jnp.int32) if is_traced(epochs) else int(epochs)
        per_epoch = (self.count + size - 1) // size
        key_bits = None if key is None else _bits_of(key)
        # NumPy spares an eager run the cost of many tiny JAX operations.
        xp: Any = jnp if any(map(is_traced, (self.count, epochs, key_bits))) else np
        length = xp.maximum(xp.asarray([self.count], np.int32), 1).astype(np.uint32)
        rounds = None if key is None else draw_rounds(length, xp.asarray(key_bits))

        def batch(index: Any) -> Any:
            own: Any = jnp if is_traced(index) else xp
            epoch = index // own.maximum(per_epoch, 1) if is_traced(epochs) or epochs > 1 else 0
            positions = own.arange(size, dtype=np.int32) + (index - epoch * per_epoch) * size
            rows = own.minimum(positions.astype(np.uint32), length - 1)
            if rounds is not None:
                rows = shuffled(rows, length, rounds, own.asarray([epoch]).astype(np.uint32))
            return self._take(rows), jnp.asarray(positions < self.count)

        def example() -> Any:
            return _vmap(lambda _: self.example(), jnp.arange(size)), jnp.ones(size, bool)

        if self.capacity is None or is_traced(epochs):
            return Sequence(per_epoch * jnp.maximum(epochs, 0), batch, example, None)
        epochs = max(epochs, 0)
        return Sequence(per_epoch * epochs, batch, example, -(-self.capacity // size) * epochs)

    def stack(self) -> Any:
        """All elements as one, with a new first axis on each leaf. The length must be fixed."""
        if self.fixed_length is None:
            raise UnknownLengthError(
                "stack() needs a sequence of fixed length, such as federated_select returns or "
                "SequenceType(element, length=n) declares. Read any other with batches(size) "
                "and sequence_reduce."
            )
        return self._take(np.arange(self.fixed_length, dtype=np.int32))

    def map(self, function: Callable[[Any], Any]) -> Sequence:
        return attrs.evolve(
            self,
            element=lambda index: function(self.element(index)),
            example=lambda: function(self.example()),
            is_table=False,
        )

    def _take(self, positions: Any) -> Any:
        if self.is_ragged:
            raise FederatedTypeError(
                "The elements of this sequence differ in shape, so they cannot be put in one "
                "array. Read them one at a time with sequence_reduce."
            )
        return self.element(positions) if self.is_table else _vmap(self.element, positions)

    @cached_property
    def type_signature(self) -> SequenceType:
        found: list[Type] = []
        with jax.disable_jit(False):
            jax.eval_shape(lambda: found.append(type_of(self.example())))
        return SequenceType(found[0], length=self.fixed_length)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise FederatedTypeError(
            "A sequence's length is not known when tracing, so `for`, `len`, indexing and array "
            "functions do not work on it. Use sequence_reduce, sequence_map or sequence_sum, "
            "or its .length, .batches(size) or .stack()."
        )

    __iter__ = __len__ = __bool__ = __getitem__ = __array__ = __jax_array__ = _refuse


def _bits_of(key: Any) -> Any:
    if not hasattr(key, "dtype") or not (is_key(key.dtype) or key.dtype == np.uint32):
        raise FederatedTypeError(f"`key` is a key from jax.random.key(seed), got {key!r}.")
    bits = jax.random.key_data(key)
    if bits.ndim != 1:
        raise FederatedTypeError(f"`key` is one key, got an array of shape {key.shape}.")
    return bits


def _vmap(function: Callable[[Any], Any], positions: Any) -> Any:
    """`jax.vmap` for results in any container, which keeps the order of dicts."""
    found: list[Type] = []

    def leaves_at(position: Any) -> Any:
        result = function(position)
        found.append(type_of(result))
        return leaves_of(result, found[0])

    return unflatten(jax.vmap(leaves_at)(jnp.asarray(positions)), found[0])
