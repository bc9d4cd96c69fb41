"""Adding the clients' rows into a table: the inverse of `federated_select`."""

from typing import Any

import numpy as np

from fedexec.aggregators._aggregator import Aggregator, stateless
from fedexec.errors import FederatedTypeError
from fedexec.execution import narrow, refuse_keys, wide_dtype
from fedexec.language import Value, federated_collect, federated_map, python_computation
from fedexec.types import (
    Array,
    TensorType,
    Type,
    kind_of,
    leaves_of,
    map_leaves,
    unflatten,
)


def sparse_sum(num_rows: int) -> Aggregator:
    """Adds each client's `(keys, rows)` into a table of `num_rows` rows, ignoring weights.

    `keys` is `int32[k]`, and each leaf of `rows` has a row for each key. A key may repeat. One
    outside the table raises, and so does an integer total that does not fit.
    """

    def aggregate(value: Value, weight: Value) -> tuple[Any, Any]:
        table_type = _table_type(value.type_signature.parts[0], num_rows)

        @python_computation(result=table_type)
        def add_rows(keys: Array, rows: Any) -> Any:
            is_outside = (keys < 0) | (keys >= num_rows)
            refuse_keys("sparse_sum", keys, is_outside, f"the table of {num_rows} rows")
            order = np.argsort(keys, axis=None, kind="stable")
            distinct, starts = np.unique(keys.ravel()[order], return_index=True)
            sums = [
                np.add.reduceat(_sorted(leaf, order), starts, dtype=wide_dtype(leaf.dtype))
                for leaf in leaves_of(rows)
            ]
            tables = [np.zeros(leaf.shape, leaf.dtype) for leaf in table_type.leaves]
            for table, total in zip(tables, narrow("sparse_sum", sums, table_type), strict=True):
                table[distinct] = total
            return unflatten(tables, table_type)

        keys, rows = federated_collect(value)
        return federated_map(add_rows, (keys, rows)), {}

    return stateless(aggregate)


def _table_type(value: Type, num_rows: int) -> Type:
    keys: Any = value.parts[0] if len(value.parts) == 2 else None
    is_keys = isinstance(keys, TensorType) and kind_of(keys.dtype) == "integer"
    if not (is_keys and all(leaf.shape[:1] == keys.shape != () for leaf in value.parts[1].leaves)):
        raise FederatedTypeError(
            f"sparse_sum: expected (keys, rows) with a row for each integer key, got {value}."
        )
    return map_leaves(lambda t: TensorType(t.dtype, (num_rows, *t.shape[1:])), value.parts[1])


def _sorted(leaf: Array, order: Array) -> Array:
    rows: Array = leaf.reshape(len(order), *leaf.shape[2:])[order]
    return rows
