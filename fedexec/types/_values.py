"""Python values to members, and back."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedexec.errors import FederatedTypeError, ValueMismatchError
from fedexec.types._containers import Container, Typed, fields_of
from fedexec.types._dtypes import PYTHON_DTYPES
from fedexec.types._rows import Member, Rows
from fedexec.types._structs import describe, flatten, split, unflatten
from fedexec.types._tensors import from_array, to_array
from fedexec.types._types import SequenceType, StructType, TensorType, Type

_TUPLE = Container(tuple)
_FORM = operator.attrgetter("dtype", "shape")


def type_of(value: Any) -> Type:
    """The type of a value. Python numbers are 32-bit where they fit, and a list is a struct."""
    if isinstance(value, Typed):
        own: Type = value.type_signature
        return own
    if type(value) is int and not -(2**31) <= value < 2**31:
        return TensorType(np.int64 if value < 2**63 else np.uint64)
    if type(value) in PYTHON_DTYPES:
        return TensorType(type(value))
    if not isinstance(value, type) and hasattr(value, "dtype") and hasattr(value, "shape"):
        return TensorType(value.dtype, value.shape)
    if fields := fields_of(value):
        return StructType(
            zip(fields.names, map(type_of, fields.children), strict=True), fields.container
        )
    raise FederatedTypeError(
        f"Expected numbers, arrays or a container of them, got {describe(value)}."
    )


def leaves_of(value: Any, like: Type | None = None) -> tuple[Any, ...]:
    """Like `jax.tree.leaves`, but for any container, and in the order of its type or of `like`."""
    return flatten(value, like or type_of(value), lambda leaf, _: leaf)


def map_arrays(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """Like `jax.tree.map`, but for any container, and dicts keep their order."""
    own = type_of(value)
    return unflatten(map(function, *(leaves_of(each, own) for each in (value, *others))), own)


def to_member(value: Any, value_type: Type) -> Member:
    """Checks and flattens an unplaced value. The result may share memory with `value`."""
    return flatten(value, value_type, _to_leaf)


def from_member(member: Member, value_type: Type) -> Any:
    """The Python value of a member, sharing no memory with it."""
    return unflatten(member, value_type, _from_leaf)


def _to_leaf(value: Any, leaf: Type) -> Any:
    if isinstance(leaf, TensorType):
        return to_array(value, leaf)
    assert isinstance(leaf, SequenceType)
    if not isinstance(value, list | tuple | range) and not getattr(value, "shape", ()):
        raise ValueMismatchError(f"expected a list of elements for {leaf}, got {describe(value)}")
    if leaf.length not in (None, len(value)):
        raise ValueMismatchError(f"expected {leaf.length} elements, got {len(value)}")
    return to_rows(value, leaf.element, are_clients=False).compact()


def _from_leaf(leaf: Any, leaf_type: Type) -> Any:
    if isinstance(leaf_type, SequenceType):
        return from_rows(leaf, leaf_type.element)
    assert isinstance(leaf_type, TensorType)
    return from_array(leaf, leaf_type)


def from_rows(rows: Sequence[Member] | Rows, member_type: Type) -> list[Any]:
    """`from_member` of each. Going by column spares a walk of the type for each member."""
    columns = iter(Rows.of(rows, member_type).columns)

    def values_of(part: Type) -> list[Any]:
        if isinstance(part, StructType):
            fields = (
                zip(*map(values_of, part.parts), strict=True) if part.parts else [()] * len(rows)
            )
            return [*fields] if part.container == _TUPLE else [*map(part.build, fields)]
        column = next(columns)
        if isinstance(column, np.ndarray) and column.dtype == part.leaves[0].dtype:
            return [*column] if column.ndim == 1 else [*map(np.array, column)]
        return [_from_leaf(item, part) for item in column]

    return values_of(member_type)


def to_rows(values: Sequence[Any], member_type: Type, *, are_clients: bool) -> Rows:
    """Checks and flattens the values of a cohort's clients, or a sequence's elements."""
    if not len(values):
        return Rows.of([], member_type)
    try:
        return Rows(tuple(_to_columns(values, member_type)), len(values))
    except ValueMismatchError:
        pass  # Columns are checked in bulk. Going one by one finds the value to blame.
    members: list[Member] = []
    try:
        for value in values:
            members.append(to_member(value, member_type))
    except ValueMismatchError as error:
        if are_clients:
            error.client = len(members)
        else:
            error.path = f"[{len(members)}]{error.path}"
        raise
    return Rows.of(members, member_type)


def _to_columns(values: Sequence[Any], member_type: Type) -> list[Any]:
    if isinstance(member_type, StructType):
        are_split = {*map(type, values)} == {tuple} and {*map(len, values)} == {len(member_type)}
        fields = zip(
            *(values if are_split else (split(v, member_type) for v in values)), strict=True
        )
        parts = map(_to_columns, fields, member_type.parts)
        return [column for part in parts for column in part]
    if isinstance(member_type, TensorType):
        if hasattr(values, "dtype"):
            return [to_array(values, member_type.stacked(None))]
        kinds = set(map(type, values))
        forms = {*map(_FORM, values)} if kinds == {np.ndarray} else ()
        if forms and all(d == member_type.dtype and member_type.accepts_shape(s) for d, s in forms):
            return [[*values]]
        if member_type.shape == () and len(kinds) == 1:
            if kinds <= PYTHON_DTYPES.keys():
                return [to_array(values, member_type.stacked(None))]
            if isinstance(values[0], np.number | np.bool_):
                return [to_array(np.fromiter(values, values[0].dtype), member_type.stacked(None))]
    return [[_to_leaf(value, member_type) for value in values]]
