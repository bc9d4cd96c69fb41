"""The base that builds every intrinsic on six primitives."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from fedexec.execution._arguments import members_of, placed_leaves, require_one_cohort
from fedexec.execution._checks import check_keys, refuse_keys, secure_bounds, stack_clients
from fedexec.execution._numbers import coarse_total, has_coarse_weights
from fedexec.execution._reductions import (
    BoundedSum,
    Extreme,
    Mean,
    ModularSum,
    OrderedFold,
    Reduction,
    Sum,
    Total,
)
from fedexec.execution._strategy import FederatingStrategy
from fedexec.execution._value import ExecutorValue
from fedexec.language import JaxComputation, LocalComputation, field_type, struct_in
from fedexec.types import (
    Array,
    FederatedType,
    Member,
    Packed,
    Rows,
    SequenceType,
    Type,
    at_clients,
    at_server,
    map_leaves,
    to_cohort,
    to_member,
)


@attrs.frozen(eq=False)
class Rewiring:
    """A function that only picks leaves: a zip, or the selection of a field."""

    span: slice = slice(None)

    def apply(self, *members: Member) -> Member:
        return tuple(itertools.chain(*members))[self.span]


Function = LocalComputation | Rewiring
_ZIP = Rewiring()


class MapReduceStrategy(FederatingStrategy):
    """Implements every `compute_*` method on six primitives.

    A subclass writes `map_clients` and `reduce_clients`, which by default get sequences with one
    member a client. To hold values in a form of its own (on a device, or not yet computed) it
    overrides the other four as well; its form of one value a client must have a `len`.
    """

    def map_clients(self, function: Function, *operands: Any) -> Any:
        """`[function.apply(*members) for members in zip(*operands)]`, by any means."""
        raise NotImplementedError(f"{type(self).__name__} must implement map_clients.")

    def reduce_clients(self, reduction: Reduction, clients: Any) -> Any:
        """`reduction.finish(reduction.fold(clients))`; runs may be folded apart and merged."""
        raise NotImplementedError(f"{type(self).__name__} must implement reduce_clients.")

    def apply_once(self, function: Function, *operands: Any) -> Any:
        """Applies a function to values that are not held by client."""
        return function.apply(*operands)

    def replicate(self, value: Any, num_clients: int) -> Any:
        """Gives each client the same value."""
        return [value] * num_clients

    def place(self, value: Member | Rows) -> Any:
        """A member, or `Rows` with one member a client, in this strategy's own form."""
        return [*value] if isinstance(value, Rows) else value

    def fetch(self, value: Any) -> Any:
        """The reverse of `place`: a member; or `Rows`, or a list, with one member a client."""
        return value

    # Holding values.

    def compute_federated_value(self, value: Any, type_signature: FederatedType) -> ExecutorValue:
        convert = to_member if type_signature.all_equal else to_cohort
        placed = self.place(convert(value, type_signature.member))
        return self.ingest_value(placed, type_signature)

    def materialize(self, value: ExecutorValue) -> Any:
        return super().materialize(attrs.evolve(value, reference=self.fetch(value.reference)))

    def select_field(self, value: ExecutorValue, index: int) -> ExecutorValue:
        own = value.type_signature
        run = self.apply_once if own.all_equal else self.map_clients
        field = run(Rewiring(struct_in(own).spans[index]), value.reference)
        return self.ingest_value(field, field_type(own, index))

    def spread(self, value: ExecutorValue, num_clients: int) -> ExecutorValue:
        clients = self.replicate(value.reference, num_clients)
        return self.ingest_value(clients, at_clients(value.type_signature.member))

    def filter_clients(self, value: ExecutorValue, keeps: Callable[[int], Array]) -> ExecutorValue:
        rows = self._fetch_rows(value.reference, value.type_signature.member)
        kept = rows.take(np.flatnonzero(keeps(len(rows))))
        placed = self.ingest_value(self.place(kept), value.type_signature)
        return attrs.evolve(placed, num_clients=len(kept))

    # Moving and mapping.

    def compute_federated_broadcast(self, arg: ExecutorValue) -> ExecutorValue:
        return self.ingest_value(arg.reference, at_clients(arg.type_signature.member, True))

    def compute_federated_value_at_clients(self, arg: ExecutorValue) -> ExecutorValue:
        return self.ingest_value(self.place(arg.reference), at_clients(arg.type_signature, True))

    def compute_federated_value_at_server(self, arg: ExecutorValue) -> ExecutorValue:
        return self.ingest_value(self.place(arg.reference), at_server(arg.type_signature))

    def compute_federated_eval_at_clients(self, arg: ExecutorValue) -> ExecutorValue:
        nothing = self.replicate(self.place(()), self.executor.num_clients)
        results = self.map_clients(arg.reference, nothing)
        return self.ingest_value(results, at_clients(arg.type_signature.result))

    def compute_federated_eval_at_server(self, arg: ExecutorValue) -> ExecutorValue:
        result = self.apply_once(arg.reference, self.place(()))
        return self.ingest_value(result, at_server(arg.type_signature.result))

    def compute_federated_map(self, arg: ExecutorValue) -> ExecutorValue:
        fn, value = arg
        results = self.map_clients(fn.reference, self.per_client(value))
        return self.ingest_value(results, at_clients(fn.type_signature.result))

    def compute_federated_apply(self, arg: ExecutorValue) -> ExecutorValue:
        fn, value = arg
        result = self.apply_once(fn.reference, value.reference)
        return self.ingest_value(result, value.type_signature.with_member(fn.type_signature.result))

    compute_federated_map_all_equal = compute_federated_apply

    def compute_federated_zip_at_clients(self, arg: ExecutorValue) -> ExecutorValue:
        zipped = self._zip(*map(self.per_client, placed_leaves(arg)))
        return self.ingest_value(zipped, at_clients(members_of(arg.type_signature)))

    def compute_federated_zip_at_server(self, arg: ExecutorValue) -> ExecutorValue:
        zipped = self.apply_once(_ZIP, *(value.reference for value in placed_leaves(arg)))
        return self.ingest_value(zipped, at_server(members_of(arg.type_signature)))

    def _zip(self, *operands: Any) -> Any:
        require_one_cohort(operands)
        return self.map_clients(_ZIP, *operands) if len(operands) > 1 else operands[0]

    # Reducing.

    def _total(self, total: Total, *operands: Any) -> ExecutorValue:
        result = self.reduce_clients(total, self._zip(*operands))
        return self.ingest_value(result, at_server(total.member_type))

    def compute_federated_sum(self, arg: ExecutorValue) -> ExecutorValue:
        return self._total(Sum("federated_sum", arg.type_signature.member), self.per_client(arg))

    def compute_federated_mean(self, arg: ExecutorValue) -> ExecutorValue:
        clients = self.per_client(arg)
        mean = Mean("federated_mean", arg.type_signature.member, False, np.float64(len(clients)))
        return self._total(mean, clients)

    def compute_federated_weighted_mean(self, arg: ExecutorValue) -> ExecutorValue:
        value, weight = arg
        member_type, weight_type = value.type_signature.member, weight.type_signature.member
        total_weight = None
        if has_coarse_weights(member_type, weight_type):
            total_weight = coarse_total(
                self._fetch_rows(self.per_client(weight), weight_type).columns[0]
            )
        mean = Mean("federated_weighted_mean", member_type, True, total_weight)
        return self._total(mean, self.per_client(value), self.per_client(weight))

    def compute_federated_min(self, arg: ExecutorValue) -> ExecutorValue:
        minimum = Extreme("federated_min", arg.type_signature.member, "minimum")
        return self._total(minimum, self.per_client(arg))

    def compute_federated_max(self, arg: ExecutorValue) -> ExecutorValue:
        maximum = Extreme("federated_max", arg.type_signature.member, "maximum")
        return self._total(maximum, self.per_client(arg))

    def compute_federated_secure_sum(self, arg: ExecutorValue) -> ExecutorValue:
        return self._bounded_sum("federated_secure_sum", *arg)

    def compute_federated_secure_sum_bitwidth(self, arg: ExecutorValue) -> ExecutorValue:
        return self._bounded_sum("federated_secure_sum_bitwidth", *arg)

    def _bounded_sum(self, uri: str, value: ExecutorValue, bound: ExecutorValue) -> ExecutorValue:
        member_type, count = value.type_signature.member, len(self.per_client(value))
        total = BoundedSum(uri, member_type, secure_bounds(uri, bound.reference, member_type))
        limits = self.replicate(self.place(total.limits), count)
        positions = self.place(Rows((self.positions_of(count),), count))
        return self._total(total, self.per_client(value), limits, positions)

    def compute_federated_secure_modular_sum(self, arg: ExecutorValue) -> ExecutorValue:
        value, modulus = arg
        uri, member_type = "federated_secure_modular_sum", value.type_signature.member
        total = ModularSum(uri, member_type, secure_bounds(uri, modulus.reference, member_type))
        return self._total(total, self.per_client(value))

    def compute_federated_aggregate(self, arg: ExecutorValue) -> ExecutorValue:
        value, zero, accumulate, merge, report = arg
        fold = OrderedFold(accumulate.reference, merge.reference, zero.reference)
        result = self.apply_once(
            report.reference, self.reduce_clients(fold, self.per_client(value))
        )
        return self.ingest_value(result, at_server(report.type_signature.result))

    def compute_federated_collect(self, arg: ExecutorValue) -> ExecutorValue:
        member_type = arg.type_signature.member
        stacks = stack_clients(
            self._fetch_rows(self.per_client(arg), member_type).columns, member_type
        )
        stacked_type = map_leaves(lambda leaf: leaf.stacked(None), member_type)
        return self.ingest_value(self.place(stacks), at_server(stacked_type))

    def _fetch_rows(self, clients: Any, member_type: Type) -> Rows:
        return Rows.of(self.fetch(clients), member_type)

    # Selecting.

    def compute_federated_select(self, arg: ExecutorValue) -> ExecutorValue:
        return self._select("federated_select", *arg)

    def compute_federated_secure_select(self, arg: ExecutorValue) -> ExecutorValue:
        return self._select("federated_secure_select", *arg)

    def _select(
        self,
        uri: str,
        keys: ExecutorValue,
        max_key: ExecutorValue,
        table: ExecutorValue,
        fn: ExecutorValue,
    ) -> ExecutorValue:
        """Maps the function over the distinct keys, as if each were a client."""
        wanted = np.asarray(
            self._fetch_rows(self.per_client(keys), keys.type_signature.member).columns[0]
        )
        check_keys(uri, wanted, max_key.compute())
        distinct, where = np.unique(wanted, return_inverse=True)
        if isinstance(fn.reference, JaxComputation):
            function, count = fn.reference.with_bounds_check, len(distinct)
            operands = self.replicate(table.reference, count), self.place(Rows((distinct,), count))
            found = self.map_clients(function, *operands)
            *columns, is_outside = (
                self._fetch_rows(found, function.type_signature.result).compact().columns
            )
            refuse_keys(uri, wanted, is_outside[where])
            slices = Rows(tuple(columns), count)
        else:
            member = self.fetch(table.reference)
            results = [fn.reference.apply(member, (key,)) for key in distinct]
            slices = Rows.of(results, fn.type_signature.result).compact()
        if slices.is_compact and len(wanted):  # One gather serves all clients.
            gathered = ([column.take(where.ravel(), 0)] for column in slices.columns)
            lengths = np.full(len(wanted), wanted.shape[1], np.int32)
            selected: Any = Packed.of_columns(gathered, lengths)
        else:
            selected = [slices.take(row) for row in where]
        result_type = SequenceType(fn.type_signature.result, length=wanted.shape[1])
        return self.ingest_value(
            self.place(Rows((selected,), len(wanted))), at_clients(result_type)
        )
