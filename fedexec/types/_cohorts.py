"""The forms in which users give one value a client."""

from typing import Any

import attrs

from fedexec.errors import FederatedTypeError, ValueMismatchError
from fedexec.types._containers import Typed
from fedexec.types._rows import Rows
from fedexec.types._structs import describe, flatten, map_leaves, unflatten
from fedexec.types._tensors import to_array
from fedexec.types._types import FederatedType, TensorType, Type, at_clients
from fedexec.types._values import leaves_of, to_rows, type_of


class Cohort(Typed):
    """One value a client, held more compactly than in a list."""

    __slots__ = ()

    def __len__(self) -> int:
        raise NotImplementedError

    def values_as(self, member_type: Type) -> list[Any]:
        """Each client's Python value, in order, in the form that `member_type` asks for."""
        raise NotImplementedError

    def to_rows(self, member_type: Type) -> Rows:
        """Converts all clients at once. After a mismatch, they are tried one by one."""
        raise NotImplementedError


@attrs.frozen(eq=False)
class Stacked(Cohort):
    """Arrays whose first axis runs over the clients. See `stacked`."""

    tree: Any

    @property
    def type_signature(self) -> FederatedType:
        return at_clients(
            map_leaves(lambda t: TensorType(t.dtype, t.shape[1:]), type_of(self.tree))
        )

    def __len__(self) -> int:
        return len(leaves_of(self.tree)[0])

    def values_as(self, member_type: Type) -> list[Any]:
        tree_type = type_of(self.tree)
        return [unflatten(row, tree_type) for row in zip(*leaves_of(self.tree), strict=True)]

    def to_rows(self, member_type: Type) -> Rows:
        def to_column(array: Any, leaf: Type) -> Any:
            if not isinstance(leaf, TensorType):
                raise ValueMismatchError(f"expected {leaf}, got {describe(array)}")
            return to_array(array, leaf.stacked(None))

        return Rows(flatten(self.tree, member_type, to_column), len(self))


def stacked(tree: Any) -> Stacked:
    """Marks arrays whose first axis runs over the clients as a client-placed argument."""
    tree_type = type_of(tree)
    sizes = {
        path.removeprefix("."): leaf.shape[0]
        if isinstance(leaf, TensorType) and leaf.shape
        else None
        for path, leaf in zip(tree_type.paths, tree_type.leaves, strict=True)
    }
    if not sizes or None in sizes.values():
        raise FederatedTypeError(f"stacked needs arrays with a client axis, got {tree_type}.")
    if len(set(sizes.values())) > 1:
        raise ValueError(f"stacked needs the same number of clients in each array, got {sizes}.")
    return Stacked(tree)


def count_clients(value: Any) -> int:
    """The number of clients in a client-placed argument."""
    is_array = len(getattr(value, "shape", ())) > 0
    if isinstance(value, list | Cohort) or type(value) is tuple or is_array:
        return len(value)
    raise ValueMismatchError(
        "expected one value a client, as a list, stacked(...) or a ClientData, "
        f"got {describe(value)}"
    )


def to_cohort(value: Any, member_type: Type) -> Rows:
    """Checks and flattens a client-placed argument. The result may share memory with it."""
    count_clients(value)
    if isinstance(value, Cohort):
        try:
            return value.to_rows(member_type)
        except ValueMismatchError:
            value = value.values_as(member_type)
    return to_rows(value, member_type, are_clients=True)
