"""From a client's examples to the batches that it trains on."""

from collections.abc import Callable, Mapping
from collections.abc import Sequence as Listed
from typing import Any, NamedTuple

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from fedexec.data import ClientData
from fedexec.errors import FederatedTypeError, require_count
from fedexec.language import Sequence, sequence_reduce
from fedexec.types import (
    Array,
    FederatedType,
    SequenceType,
    TensorType,
    Type,
    at_clients,
    describe,
    is_64_bit,
    map_leaves,
)

Epochs = int | Mapping[Any, int] | Callable[[Any], int]
_NARROW = {"float64": "float32", "int64": "int32", "uint64": "uint32", "complex128": "complex64"}


class PaddedBatch(NamedTuple):
    """A batch that the user made, filled up to the size of the largest."""

    rows: Any
    size: Any


@attrs.frozen
class Batching:
    """How a client goes through its examples.

    Attributes:
        batch_size: None if each row of the data is a batch already. See `from_batches`.
        epochs: One number for all, or one for each client id, as a dict or a function.
        steps: Instead of epochs, this many batches, going through the examples again as needed.
        shuffle: Whether each epoch has a new order of examples, or of batches that are given.
    """

    batch_size: int | None
    epochs: Epochs = 1
    steps: int | None = None
    shuffle: bool = True

    def __attrs_post_init__(self) -> None:
        for name in ("batch_size", "steps"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if not self.differs_by_client:
            require_count("epochs", self.epochs)
        if self.steps is not None and self.epochs != 1:
            raise ValueError("Give `epochs` or `steps`, not both.")

    @property
    def differs_by_client(self) -> bool:
        return callable(self.epochs) or isinstance(self.epochs, Mapping)

    def epochs_of(self, clients: ClientData) -> Array:
        epochs: Any = self.epochs
        counts = [*map(epochs if callable(epochs) else epochs.get, clients.ids)]
        for id_, count in zip(clients.ids, counts, strict=True):
            require_count(f"epochs[{id_!r}]", count)
        return np.array(counts, np.int32)

    def batches(self, examples: Sequence, key: Any = None, epochs: Any = None) -> Sequence:
        """A sequence of `(batch, mask)`. `epochs` is the client's own, if they differ."""
        epochs = self.steps or (self.epochs if epochs is None else epochs)
        key = key if self.shuffle else None
        batches = examples.batches(self.batch_size or 1, epochs=epochs, key=key)
        if self.steps:
            batches = attrs.evolve(batches, count=self.steps * (examples.count > 0))
        return batches if self.batch_size else batches.map(_only_batch)

    def count_examples(self, examples: Sequence) -> jax.Array:
        if self.batch_size:
            return examples.length
        sizes = examples.map(lambda batch: _with_mask(batch)[1].sum(dtype=jnp.int32))
        count: jax.Array = sequence_reduce(sizes, jnp.int32(0), lambda total, size: total + size)
        return count

    def examples_type(self, element: Type, params: Type) -> FederatedType:
        """How a model is given the clients' examples: in 32 bits, unless its weights have 64.

        NumPy's default dtypes would otherwise put all of training in JAX's slow 64-bit mode.
        """
        is_padded = _kind_of(element) is PaddedBatch
        example = element.parts[0] if is_padded else element
        if is_padded and self.batch_size:
            raise FederatedTypeError("Data from `from_batches` needs batch_size=None.")
        is_pair = issubclass(_kind_of(example), tuple | list) and len(example.parts) == 2
        is_named = _kind_of(example) is dict and {*getattr(example, "names", ())} == {"x", "y"}
        if not (is_pair or is_named):
            raise FederatedTypeError(
                f'A model needs examples that are (x, y) or {{"x": x, "y": y}}, got {example}.'
            )
        sizes = {leaf.shape[:1] for leaf in example.leaves}
        if not self.batch_size and (len(sizes) > 1 or sizes & {(), (0,)}):
            raise FederatedTypeError(
                f"With batch_size=None each row of the data is a batch, got {example}. "
                "Give a batch size, or make the data with learning.from_batches."
            )
        if not any(is_64_bit(leaf.dtype) for leaf in params.leaves):
            element = map_leaves(
                lambda t: TensorType(_NARROW.get(t.dtype.name, t.dtype), t.shape), element
            )
        return at_clients(SequenceType(element))


def from_batches(clients: Mapping[Any, Listed[Any]]) -> ClientData:
    """Data for `batch_size=None`, from each client's list of batches, whose sizes may differ."""
    batches = {id_: [b for b in own if _size_of(id_, b)] for id_, own in clients.items()}
    found = [(_size_of(id_, batch), batch) for id_, own in batches.items() for batch in own]
    if not found:
        raise ValueError("from_batches needs at least one batch with an example in it.")
    most, largest = max(found, key=lambda pair: pair[0])

    def stack(model: Any, *arrays: Any) -> Array:
        # A short batch repeats its last row, as zeros can make a gradient NaN.
        rows = [np.take(array, np.arange(most), 0, mode="clip") for array in arrays]
        return np.stack(rows) if rows else np.asarray(model)[None][:0]

    def packed(id_: Any, own: list[Any]) -> PaddedBatch:
        try:
            rows = jax.tree.map(stack, largest, *own)
        except ValueError as error:
            raise ValueError(f"from_batches, client {id_!r}: its batches differ: {error}") from None
        return PaddedBatch(rows, np.array([_size_of(id_, batch) for batch in own], np.int32))

    return ClientData({id_: packed(id_, own) for id_, own in batches.items()})


def element_type_of(clients: ClientData) -> Type:
    if not isinstance(clients, ClientData):
        raise FederatedTypeError(
            "Expected a ClientData, such as population.select(ids) or learning.from_batches(...), "
            f"got {describe(clients)}."
        )
    return clients.element_type


def _size_of(id_: Any, batch: Any) -> int:
    sizes = {np.shape(array)[:1] for array in jax.tree.leaves(batch)}
    if len(sizes) != 1 or () in sizes:
        raise ValueError(
            f"from_batches, client {id_!r}: a batch is arrays with a row for each example, "
            f"got {describe(batch)}."
        )
    return int(sizes.pop()[0])


def _kind_of(element: Type) -> Any:
    return getattr(getattr(element, "container", None), "kind", object)


def _only_batch(batches_and_mask: Any) -> Any:
    return _with_mask(jax.tree.map(lambda array: array[0], batches_and_mask[0]))


def _with_mask(batch: Any) -> Any:
    rows = batch.rows if isinstance(batch, PaddedBatch) else batch
    most = len(jax.tree.leaves(rows)[0])
    return rows, jnp.arange(most) < (batch.size if isinstance(batch, PaddedBatch) else most)
