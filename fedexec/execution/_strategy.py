"""The interface between the executor and a way of running federated intrinsics."""

from __future__ import annotations

import contextlib
import difflib
import functools
import inspect
import itertools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from fedexec.execution._value import ExecutorValue
from fedexec.language import INTRINSICS, field_type, struct_in
from fedexec.types import (
    Array,
    FederatedType,
    at_clients,
    bytes_of_type,
    from_member,
    from_rows,
    leaves_of,
    to_cohort,
    to_member,
)

if TYPE_CHECKING:
    from fedexec.execution._executor import FederatingExecutor


class FederatingStrategy:
    """Holds placed values and runs the federated intrinsics, one `compute_*` method each.

    Each method takes one `ExecutorValue`, a struct if the intrinsic has several arguments, and
    returns one. The plainest way to write one is `arg.compute()`, NumPy, and then
    `self.executor.create_value(result, result_type)`.

    By default the `reference` of an all-equal value is its member, and that of any other is a
    list with one member a client. To hold values in another way, override
    `compute_federated_value`, `materialize`, `select_field` and `spread` together.
    """

    is_eager = False
    """Whether the executor should run its own local calls uncompiled, for debugging."""

    devices: tuple[Any, ...] = ()
    """The devices that it computes on, if it knows of any, for reports."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Points out a misspelt override, which would otherwise just never be called."""
        super().__init_subclass__(**options)
        known = [name for name in vars(FederatingStrategy) if name.startswith("compute_")]
        for name in vars(cls):
            if name.startswith(("compute_federated_", "federated_")) and name not in known:
                (closest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
                message = f"The executor never calls {cls.__name__}.{name}. Did you mean {closest}?"
                warnings.warn(message, stacklevel=2)

    def __init__(self, executor: FederatingExecutor) -> None:
        from fedexec.execution._executor import FederatingExecutor  # Each needs the other.

        if not isinstance(executor, FederatingExecutor):
            name = type(self).__name__
            raise TypeError(
                f"{name} needs a FederatingExecutor, got {type(executor).__name__}. "
                f"Write FederatingExecutor({name}), or pass it {name}.factory(**options)."
            )
        self.executor = executor

    @classmethod
    def factory(cls, **options: Any) -> Callable[[FederatingExecutor], Self]:
        """What `FederatingExecutor` takes to build this strategy with options."""
        try:
            inspect.signature(cls).bind(None, **options)
        except TypeError as error:
            known = [*inspect.signature(cls).parameters][1:]
            raise TypeError(f"{cls.__name__} {error}. Its options are {known}.") from None
        return functools.partial(cls, **options)

    def close(self) -> None:
        """Releases threads, devices and caches. The executor calls it once."""

    def running(self, num_clients: int | None) -> contextlib.AbstractContextManager[None]:
        """A context around each `run` or `create_call` by a user, for state that lasts one run."""
        return contextlib.nullcontext()

    # What wrappers tell each other. Calls on `executor.strategy` reach all, however they stack.

    def reporting(self, num_clients: int) -> Array:
        """Whether each of so many clients takes part in this run's aggregations, as booleans."""
        return np.ones(num_clients, bool)

    def positions_of(self, count: int) -> Array:
        """Where in the cohort an aggregation's `count` clients are, so that errors name them."""
        with contextlib.suppress(ValueError):  # Outside a run there is no cohort.
            reports = self.executor.strategy.reporting(self.executor.num_clients)
            if reports.sum() == count:
                return np.flatnonzero(reports).astype(np.int64)
        return np.arange(count, dtype=np.int64)

    def record_traffic(self, uri: str, bytes_up: int, bytes_down: int) -> None:
        """Hears what a protocol sent for one call of an intrinsic, in place of its plain values."""

    # Holding values.

    def ingest_value(self, value: Any, type_signature: Any) -> ExecutorValue:
        """Wraps a reference that is already in this strategy's own form. No data moves."""
        return ExecutorValue(self.executor, type_signature, value)

    def compute_federated_value(self, value: Any, type_signature: FederatedType) -> ExecutorValue:
        """Takes in a user's value: one item a client, or one member if the type is all-equal."""
        if type_signature.all_equal:
            return self.ingest_value(to_member(value, type_signature.member), type_signature)
        return self.ingest_value([*to_cohort(value, type_signature.member)], type_signature)

    def materialize(self, value: ExecutorValue) -> Any:
        """The Python value of a placed value: what `value.compute()` returns."""
        member_type = value.type_signature.member
        if value.type_signature.all_equal:
            return from_member(value.reference, member_type)
        return from_rows(value.reference, member_type)

    def select_field(self, value: ExecutorValue, index: int) -> ExecutorValue:
        """One field of a placed struct: what `value[index]` returns."""
        span, own = struct_in(value.type_signature).spans[index], value.reference
        field = own[span] if value.type_signature.all_equal else [member[span] for member in own]
        return self.ingest_value(field, field_type(value.type_signature, index))

    def spread(self, value: ExecutorValue, num_clients: int) -> ExecutorValue:
        """Casts an all-equal `T@CLIENTS` to `{T}@CLIENTS`."""
        clients = [value.reference] * num_clients
        return self.ingest_value(clients, at_clients(value.type_signature.member))

    def filter_clients(self, value: ExecutorValue, keeps: Callable[[int], Array]) -> ExecutorValue:
        """A `{T}@CLIENTS` at only those clients for which `keeps(num_clients)` has True."""
        values = self.materialize(value)
        kept = [*itertools.compress(values, keeps(len(values)))]
        return self.executor.create_value(kept, value.type_signature)

    def per_client(self, value: ExecutorValue) -> Any:
        """The reference of a client-placed value, spread out first if it is all-equal."""
        if value.type_signature.all_equal:
            value = self.spread(value, self.executor.num_clients)
        return value.reference

    def count_bytes(self, value: ExecutorValue) -> int:
        """The size of a placed value's arrays: at all clients, or once if it is all-equal.

        The value is computed only if its type leaves a size open.
        """
        size = bytes_of_type(value.type_signature.member)
        if size is None:
            return sum(leaf.nbytes for leaf in leaves_of(self.materialize(value)))
        if value.type_signature.all_equal:
            return size
        return size * (
            self.executor.num_clients if value.num_clients is None else value.num_clients
        )

    # Running intrinsics.

    def compute_federated_intrinsic(
        self, uri: str, arg: ExecutorValue | None = None
    ) -> ExecutorValue:
        """Calls `compute_<uri>(arg)`. The executor comes here once an intrinsic, on every run."""
        if uri not in INTRINSICS:
            self._not_implemented(uri)
        result: ExecutorValue = getattr(self, f"compute_{uri}")(arg)
        return result

    def _not_implemented(self, uri: str) -> NoReturn:
        raise NotImplementedError(
            f"{type(self).__name__} does not implement {uri}: it needs a method compute_{uri}."
        )

    def compute_federated_aggregate(self, arg: ExecutorValue) -> ExecutorValue:
        """`value, zero, accumulate, merge, report = arg`; returns `R@SERVER`.

        Folds `{T}@CLIENTS` into `zero` in client order and applies `report`. Runs of neighbours
        may be folded apart, each from `zero`, and merged in order.
        """
        self._not_implemented("federated_aggregate")

    def compute_federated_apply(self, arg: ExecutorValue) -> ExecutorValue:
        """`fn, value = arg`; applies `T -> U` to `T@SERVER` and returns `U@SERVER`."""
        self._not_implemented("federated_apply")

    def compute_federated_broadcast(self, arg: ExecutorValue) -> ExecutorValue:
        """`T@SERVER -> T@CLIENTS`, all-equal."""
        self._not_implemented("federated_broadcast")

    def compute_federated_collect(self, arg: ExecutorValue) -> ExecutorValue:
        """Returns `{T}@CLIENTS` at the server, each leaf stacked in client order on a new axis."""
        self._not_implemented("federated_collect")

    def compute_federated_eval_at_clients(self, arg: ExecutorValue) -> ExecutorValue:
        """Calls `( -> T)` once for each of `executor.num_clients`; returns `{T}@CLIENTS`."""
        self._not_implemented("federated_eval_at_clients")

    def compute_federated_eval_at_server(self, arg: ExecutorValue) -> ExecutorValue:
        """Calls `( -> T)` once; returns `T@SERVER`."""
        self._not_implemented("federated_eval_at_server")

    def compute_federated_map(self, arg: ExecutorValue) -> ExecutorValue:
        """`fn, value = arg`; applies `T -> U` to each of `{T}@CLIENTS`, at most once a client."""
        self._not_implemented("federated_map")

    def compute_federated_map_all_equal(self, arg: ExecutorValue) -> ExecutorValue:
        """`fn, value = arg`; applies `T -> U` to an all-equal `T@CLIENTS`; returns `U@CLIENTS`."""
        self._not_implemented("federated_map_all_equal")

    def compute_federated_max(self, arg: ExecutorValue) -> ExecutorValue:
        """`{T}@CLIENTS -> T@SERVER`, entrywise. NaN wins; no clients give the lowest value."""
        self._not_implemented("federated_max")

    def compute_federated_mean(self, arg: ExecutorValue) -> ExecutorValue:
        """`{T}@CLIENTS -> T@SERVER`, for floats. No clients give NaN."""
        self._not_implemented("federated_mean")

    def compute_federated_min(self, arg: ExecutorValue) -> ExecutorValue:
        """`{T}@CLIENTS -> T@SERVER`, entrywise. NaN wins; no clients give the highest value."""
        self._not_implemented("federated_min")

    def compute_federated_secure_modular_sum(self, arg: ExecutorValue) -> ExecutorValue:
        """`value, modulus = arg`; returns the exact sum of any integers, in `[0, modulus)`."""
        self._not_implemented("federated_secure_modular_sum")

    def compute_federated_secure_select(self, arg: ExecutorValue) -> ExecutorValue:
        """As `compute_federated_select`, and may keep the keys from the server."""
        self._not_implemented("federated_secure_select")

    def compute_federated_secure_sum(self, arg: ExecutorValue) -> ExecutorValue:
        """`value, max_input = arg`; a sum that refuses any input outside `[0, max_input]`.

        The bound is unplaced: one integer, or one for each leaf.
        """
        self._not_implemented("federated_secure_sum")

    def compute_federated_secure_sum_bitwidth(self, arg: ExecutorValue) -> ExecutorValue:
        """`value, bitwidth = arg`; a secure sum with `2**bitwidth - 1` as its `max_input`."""
        self._not_implemented("federated_secure_sum_bitwidth")

    def compute_federated_select(self, arg: ExecutorValue) -> ExecutorValue:
        """`keys, max_key, value, fn = arg`; returns `{U*}@CLIENTS`.

        Each client gets `fn(value, key)` for each of its keys, in order. A key outside
        `[0, max_key]` or outside the table raises.
        """
        self._not_implemented("federated_select")

    def compute_federated_sum(self, arg: ExecutorValue) -> ExecutorValue:
        """`{T}@CLIENTS -> T@SERVER`. Floats must not drift, and integers must not wrap."""
        self._not_implemented("federated_sum")

    def compute_federated_value_at_clients(self, arg: ExecutorValue) -> ExecutorValue:
        """`T -> T@CLIENTS`, all-equal."""
        self._not_implemented("federated_value_at_clients")

    def compute_federated_value_at_server(self, arg: ExecutorValue) -> ExecutorValue:
        """`T -> T@SERVER`."""
        self._not_implemented("federated_value_at_server")

    def compute_federated_weighted_mean(self, arg: ExecutorValue) -> ExecutorValue:
        """`value, weight = arg`; returns `sum(weight * value) / sum(weight)` at the server."""
        self._not_implemented("federated_weighted_mean")

    def compute_federated_zip_at_clients(self, arg: ExecutorValue) -> ExecutorValue:
        """`<{A}@CLIENTS,{B}@CLIENTS> -> {<A,B>}@CLIENTS`, for structs nested to any depth."""
        self._not_implemented("federated_zip_at_clients")

    def compute_federated_zip_at_server(self, arg: ExecutorValue) -> ExecutorValue:
        """`<A@SERVER,B@SERVER> -> <A,B>@SERVER`, for structs nested to any depth."""
        self._not_implemented("federated_zip_at_server")
