"""Tracing, the computation graph and each intrinsic's type rule."""

from fedexec.language._computation import Computation, LocalComputation
from fedexec.language._federated import FederatedComputation, federated_computation
from fedexec.language._functions import as_computation
from fedexec.language._graph import Node, Op
from fedexec.language._intrinsics import (
    federated_aggregate,
    federated_broadcast,
    federated_collect,
    federated_eval,
    federated_map,
    federated_map_all_equal,
    federated_max,
    federated_mean,
    federated_min,
    federated_secure_modular_sum,
    federated_secure_select,
    federated_secure_sum,
    federated_secure_sum_bitwidth,
    federated_select,
    federated_sum,
    federated_value,
    federated_zip,
)
from fedexec.language._jaxprs import map_inner_jaxprs, with_equations
from fedexec.language._local import JaxComputation, local_computation
from fedexec.language._operands import (
    Operands,
    Window,
    conform,
    from_python,
    to_operands,
    to_python,
)
from fedexec.language._python import python_computation
from fedexec.language._rules import AGGREGATIONS, INTRINSICS, Intrinsic
from fedexec.language._sequence import Sequence
from fedexec.language._sequence_intrinsics import sequence_map, sequence_reduce, sequence_sum
from fedexec.language._traced import Traced, has_failed
from fedexec.language._value import Value, field_type, struct_in

__all__ = [
    "AGGREGATIONS",
    "INTRINSICS",
    "Computation",
    "FederatedComputation",
    "Intrinsic",
    "JaxComputation",
    "LocalComputation",
    "Node",
    "Op",
    "Operands",
    "Sequence",
    "Traced",
    "Value",
    "Window",
    "as_computation",
    "conform",
    "federated_aggregate",
    "federated_broadcast",
    "federated_collect",
    "federated_computation",
    "federated_eval",
    "federated_map",
    "federated_map_all_equal",
    "federated_max",
    "federated_mean",
    "federated_min",
    "federated_secure_modular_sum",
    "federated_secure_select",
    "federated_secure_sum",
    "federated_secure_sum_bitwidth",
    "federated_select",
    "federated_sum",
    "federated_value",
    "federated_zip",
    "field_type",
    "from_python",
    "has_failed",
    "local_computation",
    "map_inner_jaxprs",
    "python_computation",
    "sequence_map",
    "sequence_reduce",
    "sequence_sum",
    "struct_in",
    "to_operands",
    "to_python",
    "with_equations",
]
