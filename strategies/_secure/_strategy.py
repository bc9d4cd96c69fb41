"""The wrapper that runs the secure intrinsics as protocols."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import numpy as np

from fedexec import DelegatingStrategy, ExecutorValue, FederatingExecutor, at_server
from fedexec.execution import (
    StrategySpec,
    check_inputs,
    extremes_of,
    narrow,
    secure_bounds,
    stack_clients,
)
from fedexec.language import Intrinsic
from fedexec.strategies._jax import JaxStrategy
from fedexec.strategies._local import LocalStrategy
from fedexec.strategies._secure._messages import Transcript, WholeTable
from fedexec.strategies._secure._protocol import SecureSumProtocol
from fedexec.types import Array, from_member, to_cohort


class SecureAggregationStrategy(DelegatingStrategy):
    """Masks the inputs of the secure sums, and hides the keys of a secure select.

    The clients and an honest-but-curious server are simulated in this process. Every other
    intrinsic goes to the inner strategy, in the clear.

    Args:
        min_clients: The fewest clients whose sum may be unmasked.
        max_dropout: The share of a cohort that may drop out, rounded up to whole clients.
        max_colluding: The share, rounded up, that may tell the server all that they know.

    Attributes:
        transcripts: A `Transcript` for each secure intrinsic, in the latest run that had one.
    """

    def __init__(
        self,
        executor: FederatingExecutor,
        inner: StrategySpec = "jax",
        min_clients: int = 3,
        max_dropout: float = 0.3,
        max_colluding: float = 0.05,
    ) -> None:
        self.protocol = SecureSumProtocol(min_clients, max_dropout, max_colluding)
        super().__init__(executor, inner)
        self.transcripts: list[Transcript] = []
        self._run = threading.local()
        # Stands for the clients' own devices: a select on `inner` would show it their keys.
        self._lookups = FederatingExecutor(LocalStrategy if self.is_eager else JaxStrategy)

    def close(self) -> None:
        self._lookups.close()
        super().close()

    @contextlib.contextmanager
    def running(self, num_clients: int | None) -> Iterator[None]:
        self._run.num_clients = num_clients
        try:
            with super().running(num_clients):
                yield
        finally:
            vars(self._run).clear()

    def compute_federated_secure_sum(self, arg: ExecutorValue) -> ExecutorValue:
        return self._sum("federated_secure_sum", *arg)

    def compute_federated_secure_sum_bitwidth(self, arg: ExecutorValue) -> ExecutorValue:
        return self._sum("federated_secure_sum_bitwidth", *arg)

    def compute_federated_secure_modular_sum(self, arg: ExecutorValue) -> ExecutorValue:
        return self._sum("federated_secure_modular_sum", *arg)

    def compute_federated_secure_select(self, arg: ExecutorValue) -> ExecutorValue:
        uri, (keys, max_key, table, fn) = "federated_secure_select", arg
        own_keys, message = keys.compute(), WholeTable(table.compute(), self.count_bytes(table))
        with self._recording(uri) as transcript:
            transcript.sent["table"] = dict.fromkeys(range(len(own_keys)), message)
        lookup = self._lookups.create_value(Intrinsic.of(uri, arg.type_signature))
        operands = own_keys, max_key.compute(), message.table, fn.compute()
        found = self._lookups.create_call(
            lookup, self._lookups.create_value(operands, arg.type_signature)
        )
        return self.executor.create_value(found.compute(), found.type_signature)

    def _sum(self, uri: str, value: ExecutorValue, bound: ExecutorValue) -> ExecutorValue:
        member_type = value.type_signature.member
        moduli = bounds = secure_bounds(uri, bound.reference, member_type)
        if not member_type.leaves:
            return self.executor.create_value(from_member((), member_type), at_server(member_type))
        inputs, reports = self._inputs_of(value)
        if uri != "federated_secure_modular_sum":
            reported = tuple(array[reports] for array in inputs)
            check_inputs(uri, reported, bounds, member_type, np.flatnonzero(reports))
            moduli = [*map(_modulus_above_any_total, inputs, bounds)]
        # Those who drop leave at the worst moment: when their neighbours have masked with them.
        leaving = {"input": np.flatnonzero(~reports).tolist()}
        with self._recording(uri) as transcript:
            totals = self.protocol.run(inputs, moduli, leaving, transcript)
        total = from_member(narrow(uri, totals, member_type), member_type)
        return self.executor.create_value(total, at_server(member_type))

    def _inputs_of(self, value: ExecutorValue) -> tuple[list[Array], Array]:
        """Each leaf with a row for each client of the cohort, and whether each client reports.

        Wrappers around this one have already taken their dropouts out of `value`, and those inside
        it would. The row of a client that drops is zeros, and is never sent.
        """
        member_type, values = value.type_signature.member, value.compute()
        arrives = reports = self.inner.reporting(len(values))
        if (count := getattr(self._run, "num_clients", None)) is not None:
            of_cohort = self.executor.strategy.reporting(count)
            if of_cohort.sum() == arrives.sum():  # Otherwise a wrapper chose a cohort of its own.
                reports = of_cohort
        inputs = []
        for stack in stack_clients(to_cohort(values, member_type).columns, member_type):
            inputs.append(np.zeros((len(reports), *stack.shape[1:]), stack.dtype))
            inputs[-1][reports] = stack[arrives]
        return inputs, reports

    @contextlib.contextmanager
    def _recording(self, uri: str) -> Iterator[Transcript]:
        self.transcripts = vars(self._run).setdefault("transcripts", [])
        self._run.transcripts.append(transcript := Transcript())
        try:
            yield transcript
        finally:
            self.executor.strategy.record_traffic(uri, transcript.bytes_up, transcript.bytes_down)


def _modulus_above_any_total(array: Array, bound: int) -> int:
    """A power of two, found from the type, the bound and the cohort's size: never from the data."""
    return 1 << (len(array) * min(bound, int(extremes_of(array.dtype)[1]))).bit_length()
