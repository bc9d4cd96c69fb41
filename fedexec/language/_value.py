"""The stand-ins that the body of a federated computation works on."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, NoReturn

from fedexec.errors import FederatedTypeError, ValueMismatchError
from fedexec.language._computation import Computation, LocalComputation
from fedexec.language._graph import Node, Op, cast
from fedexec.language._rules import Intrinsic, member_at
from fedexec.types import (
    FederatedType,
    StructType,
    Type,
    Typed,
    fields_of,
    map_fields,
    require_assignable,
    split,
    to_member,
    type_of,
)


def struct_in(value_type: Type) -> StructType:
    """The struct that a value of this type can be indexed by: itself, or its member."""
    struct = value_type.member if isinstance(value_type, FederatedType) else value_type
    if not isinstance(struct, StructType):
        raise FederatedTypeError(
            f"A value of type {value_type} has no fields to index or to loop over with `for`. "
            "Work on each client's value with federated_map, combine clients with an aggregation "
            "or federated_collect, and read a sequence with sequence_reduce."
        )
    return struct


def field_type(value_type: Type, index: int) -> Type:
    part = struct_in(value_type).parts[index]
    return value_type.with_member(part) if isinstance(value_type, FederatedType) else part


class Value(Typed):
    """A typed value that is not there yet. Structs, placed or not, index and unpack."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    @property
    def type_signature(self) -> Type:
        return self._node.type

    def __getitem__(self, field: int | str) -> Value:
        node, index = self._node, struct_in(self._node.type).index(field)
        if node.op is Op.STRUCT:
            return Value(node.operands[index])
        return Value(Node(Op.SELECT, field_type(node.type, index), (node,), index))

    def __getattr__(self, name: str) -> Value:
        own = self._node.type if not name.startswith("__") else None
        struct = own.member if isinstance(own, FederatedType) else own
        if isinstance(struct, StructType) and name in struct.names:
            return self[name]
        if name in ("numpy", "item", "tolist", "compute"):
            self._refuse_data()
        raise AttributeError(
            f"A value of type {own} has no field `{name}`. To work on its data, use federated_map."
        )

    def __len__(self) -> int:
        return len(struct_in(self._node.type))

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> NoReturn:
        raise FederatedTypeError(
            f"`if` cannot depend on a traced value of type {self._node.type}. Branch with "
            "jnp.where or jax.lax.cond in a local computation, applied with federated_map."
        )

    def _refuse_data(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise FederatedTypeError(
            f"A traced value of type {self._node.type} holds no data: the body of a federated "
            "computation runs once, to record the program. Compute on the value in a local "
            "computation, applied with federated_map; or return it, and get NumPy values from "
            "the call."
        )

    __array__ = __jax_array__ = __float__ = __int__ = __index__ = __neg__ = __abs__ = _refuse_data
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse_data
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __matmul__ = __rmatmul__ = _refuse_data
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse_data
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<traced {self._node.type}>"


def is_constant(value: Any) -> bool:
    """Whether `value` is plain data, with nothing traced in it."""
    fields = fields_of(value)
    return all(map(is_constant, fields.children)) if fields else not isinstance(value, Typed)


def to_node(value: Any) -> Node:
    """The node for a traced value, a constant, a local computation or a container of those."""
    if isinstance(value, Value):
        return value._node
    if isinstance(value, LocalComputation):
        return Node(Op.CONSTANT, value.type_signature, payload=value)
    if isinstance(value, Computation):
        raise FederatedTypeError(
            f"`{value.name}` must be a typed local computation to be used as a value here."
        )
    own = type_of(value)
    if is_constant(value):
        return to_node_of_type(value, own)
    if not isinstance(own, StructType):
        raise FederatedTypeError(f"Pass client data ({own}) as an argument of the computation.")
    return Node(Op.STRUCT, own, tuple(map(to_node, split(value, own))))


def to_node_of_type(value: Any, target: Type) -> Node:
    """The same, at a declared type: constants are converted, and placed fields zipped."""
    if target.is_data and is_constant(value):
        return Node(Op.CONSTANT, target, payload=copy.deepcopy(to_member(value, target)))
    if isinstance(target, StructType) and not isinstance(value, Value):
        return Node(
            Op.STRUCT, target, tuple(map_fields(to_node_of_type, split(value, target), target))
        )
    if isinstance(target, FederatedType):
        node = zipped(in_order_of(value, target.member))
    else:
        node = to_node(value)
    require_assignable(target, node.type)
    return cast(node, target)


def in_order_of(value: Any, target: Type | None) -> Any:
    """`value` with its dicts in the order that `target` declares, where their keys match."""
    fields = fields_of(value)
    if not fields or not isinstance(target, StructType):
        return value
    try:
        children = split(value, target)
    except ValueMismatchError:
        return value  # The type check that follows says what is wrong.
    return target.build([*map(in_order_of, children, target.parts)])


def call_intrinsic(uri: str, *arguments: Node) -> Node:
    argument = arguments[0]
    if len(arguments) > 1:
        argument = Node(Op.STRUCT, StructType([node.type for node in arguments]), arguments)
    intrinsic = Intrinsic.of(uri, argument.type)
    parameter, result = intrinsic.type_signature.parts
    return Node(Op.CALL, result, (cast(argument, parameter),), intrinsic)


def zipped(value: Any) -> Node:
    """The node for `value`; if it is a struct of placed values, for their zip."""
    node = to_node(value)
    placed = [leaf for leaf in node.type.leaves if isinstance(leaf, FederatedType)]
    if not placed or not isinstance(node.type, StructType):
        return node
    for path, leaf in zip(node.type.paths, node.type.leaves, strict=True):
        member_at(placed[0].placement, f"value{path}", leaf)  # The user may have written no zip.
    return call_intrinsic(f"federated_zip_at_{placed[0].placement.name.lower()}", node)
