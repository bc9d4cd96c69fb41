"""The reference strategy: each intrinsic, written out on a list of client values."""

from typing import Any

import numpy as np

from fedexec import ExecutorValue, FederatingStrategy, SequenceType, at_clients, at_server
from fedexec.execution import (
    at_client,
    check_inputs,
    check_keys,
    coarse_total,
    extremes_of,
    for_each_client,
    has_coarse_weights,
    members_of,
    narrow,
    placed_leaves,
    reduce_modulo,
    refuse_keys,
    require_one_cohort,
    secure_bounds,
    stack_clients,
    wide_dtype,
)
from fedexec.language import JaxComputation, LocalComputation
from fedexec.types import Member, Rows, map_leaves


class LocalStrategy(FederatingStrategy):
    """Runs one client after another, uncompiled, so that `print` and `pdb` work.

    A value at the server, or equal at all clients, is one member: a tuple of NumPy leaves. Any
    other is a list with a member for each client.
    """

    is_eager = True

    def compute_federated_broadcast(self, arg: ExecutorValue) -> ExecutorValue:
        return self.ingest_value(arg.reference, at_clients(arg.type_signature.member, True))

    def compute_federated_value_at_clients(self, arg: ExecutorValue) -> ExecutorValue:
        return self.ingest_value(arg.reference, at_clients(arg.type_signature, all_equal=True))

    def compute_federated_value_at_server(self, arg: ExecutorValue) -> ExecutorValue:
        return self.ingest_value(arg.reference, at_server(arg.type_signature))

    def compute_federated_eval_at_clients(self, arg: ExecutorValue) -> ExecutorValue:
        results = for_each_client(arg.reference.apply_eagerly, [()] * self.executor.num_clients)
        return self.ingest_value(results, at_clients(arg.type_signature.result))

    def compute_federated_eval_at_server(self, arg: ExecutorValue) -> ExecutorValue:
        result = arg.reference.apply_eagerly()
        return self.ingest_value(result, at_server(arg.type_signature.result))

    def compute_federated_map(self, arg: ExecutorValue) -> ExecutorValue:
        fn, value = arg
        results = for_each_client(fn.reference.apply_eagerly, self.per_client(value))
        return self.ingest_value(results, at_clients(fn.type_signature.result))

    def compute_federated_apply(self, arg: ExecutorValue) -> ExecutorValue:
        fn, value = arg
        result = fn.reference.apply_eagerly(value.reference)
        return self.ingest_value(result, value.type_signature.with_member(fn.type_signature.result))

    compute_federated_map_all_equal = compute_federated_apply

    def compute_federated_zip_at_clients(self, arg: ExecutorValue) -> ExecutorValue:
        lists = [*map(self.per_client, placed_leaves(arg))]
        require_one_cohort(lists)
        clients = [sum(members, ()) for members in zip(*lists, strict=True)]
        return self.ingest_value(clients, at_clients(members_of(arg.type_signature)))

    def compute_federated_zip_at_server(self, arg: ExecutorValue) -> ExecutorValue:
        member = sum((value.reference for value in placed_leaves(arg)), ())
        return self.ingest_value(member, at_server(members_of(arg.type_signature)))

    def compute_federated_sum(self, arg: ExecutorValue) -> ExecutorValue:
        totals = [_sum(stack) for stack in self._stacks(arg)]
        return self._at_server("federated_sum", totals, arg)

    def compute_federated_mean(self, arg: ExecutorValue) -> ExecutorValue:
        with np.errstate(all="ignore"):
            means = [_sum(stack) / np.float64(len(stack)) for stack in self._stacks(arg)]
        return self._at_server("federated_mean", means, arg)

    def compute_federated_weighted_mean(self, arg: ExecutorValue) -> ExecutorValue:
        value, weight = arg
        require_one_cohort([self.per_client(value), self.per_client(weight)])
        weights = self._stacks(weight)[0].astype(np.float64)
        is_coarse = has_coarse_weights(value.type_signature.member, weight.type_signature.member)
        total = coarse_total(weights) if is_coarse else _sum(weights)
        with np.errstate(all="ignore"):
            # Transposed, the client axis comes last, where it lines up with the weights.
            means = [_sum((stack.T * weights).T) / total for stack in self._stacks(value)]
        return self._at_server("federated_weighted_mean", means, value)

    def compute_federated_min(self, arg: ExecutorValue) -> ExecutorValue:
        with np.errstate(invalid="ignore"):
            minima = [
                stack.min(0, initial=extremes_of(stack.dtype)[1]) for stack in self._stacks(arg)
            ]
        return self._at_server("federated_min", minima, arg)

    def compute_federated_max(self, arg: ExecutorValue) -> ExecutorValue:
        with np.errstate(invalid="ignore"):
            maxima = [
                stack.max(0, initial=extremes_of(stack.dtype)[0]) for stack in self._stacks(arg)
            ]
        return self._at_server("federated_max", maxima, arg)

    def compute_federated_secure_sum(self, arg: ExecutorValue) -> ExecutorValue:
        return self._bounded_sum("federated_secure_sum", *arg)

    def compute_federated_secure_sum_bitwidth(self, arg: ExecutorValue) -> ExecutorValue:
        return self._bounded_sum("federated_secure_sum_bitwidth", *arg)

    def _bounded_sum(self, uri: str, value: ExecutorValue, bound: ExecutorValue) -> ExecutorValue:
        member_type, stacks = value.type_signature.member, self._stacks(value)
        bounds = secure_bounds(uri, bound.reference, member_type)
        check_inputs(
            uri, stacks, bounds, member_type, self.positions_of(len(self.per_client(value)))
        )
        return self._at_server(uri, [_sum(stack) for stack in stacks], value)

    def compute_federated_secure_modular_sum(self, arg: ExecutorValue) -> ExecutorValue:
        uri, (value, modulus) = "federated_secure_modular_sum", arg
        moduli = secure_bounds(uri, modulus.reference, value.type_signature.member)
        return self._at_server(
            uri, [*map(reduce_modulo, map(_sum, self._stacks(value)), moduli)], value
        )

    def _stacks(self, value: ExecutorValue) -> Member:
        """Each leaf of a client value as one array, with a row for each client."""
        member_type = value.type_signature.member
        return stack_clients(Rows.of(self.per_client(value), member_type).columns, member_type)

    def _at_server(self, uri: str, totals: list[Any], like: ExecutorValue) -> ExecutorValue:
        member_type = like.type_signature.member
        return self.ingest_value(narrow(uri, totals, member_type), at_server(member_type))

    def compute_federated_aggregate(self, arg: ExecutorValue) -> ExecutorValue:
        value, zero, accumulate, _merge, report = arg
        total = zero.reference
        for client, member in enumerate(self.per_client(value)):
            with at_client(client):
                total = accumulate.reference.apply_eagerly(total, member)
        result = report.reference.apply_eagerly(total)
        return self.ingest_value(result, at_server(report.type_signature.result))

    def compute_federated_collect(self, arg: ExecutorValue) -> ExecutorValue:
        stacked_type = map_leaves(lambda leaf: leaf.stacked(None), arg.type_signature.member)
        return self.ingest_value(self._stacks(arg), at_server(stacked_type))

    def compute_federated_select(self, arg: ExecutorValue) -> ExecutorValue:
        return self._select("federated_select", arg)

    def compute_federated_secure_select(self, arg: ExecutorValue) -> ExecutorValue:
        return self._select("federated_secure_select", arg)

    def _select(self, uri: str, arg: ExecutorValue) -> ExecutorValue:
        keys, max_key, table, fn = arg
        (wanted,), element = self._stacks(keys), fn.type_signature.result
        check_keys(uri, wanted, max_key.compute())
        outside = [k for k in np.unique(wanted) if _is_outside(fn.reference, table.reference, k)]
        refuse_keys(uri, wanted, np.isin(wanted, outside))
        slices = {k: fn.reference.apply_eagerly(table.reference, (k,)) for k in np.unique(wanted)}
        clients = [(Rows.of([slices[k] for k in row], element).compact(),) for row in wanted]
        return self.ingest_value(clients, at_clients(SequenceType(element, length=wanted.shape[1])))


def _sum(stack: Any) -> Any:
    """The sum of the rows: exact for integers, and in double precision for floats."""
    with np.errstate(all="ignore"):
        return stack.astype(wide_dtype(stack.dtype)).sum(0)


def _is_outside(function: LocalComputation, table: Member, key: Any) -> bool:
    """JAX clamps an index that is out of bounds. Any other code raises by itself."""
    return (
        isinstance(function, JaxComputation) and function.with_bounds_check.apply(table, (key,))[-1]
    )
