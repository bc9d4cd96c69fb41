"""A wrapper under which some clients fail to report."""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np

from fedexec import DelegatingStrategy, ExecutorValue, FederatedType, FederatingExecutor
from fedexec.execution import StrategySpec
from fedexec.language import AGGREGATIONS
from fedexec.types import Array


class DropoutStrategy(DelegatingStrategy):
    """Leaves a share of the clients out of every aggregation of a run, the same ones in each.

    Args:
        rate: The share that drops. If that is 2.5 clients, 2 or 3 drop with equal chance.
        seed: With the number of earlier draws, it decides who drops.

    Attributes:
        dropped: The positions in the cohort of the clients that the latest draw dropped.
    """

    def __init__(
        self,
        executor: FederatingExecutor,
        inner: StrategySpec = "jax",
        rate: float = 0.1,
        seed: int = 0,
    ) -> None:
        if not isinstance(rate, int | float | np.number) or not 0 <= float(rate) <= 1:
            raise ValueError(f"`rate` is a share between 0 and 1, got {rate!r}.")
        super().__init__(executor, inner)
        self.dropped: tuple[int, ...] = ()
        self._rate, self._generator = rate, np.random.default_rng(seed)
        self._run = threading.local()

    @contextlib.contextmanager
    def running(self, num_clients: int | None) -> Iterator[None]:
        vars(self._run).clear()
        with super().running(num_clients):
            yield

    def reporting(self, num_clients: int) -> Array:
        if not self._rate:
            return super().reporting(num_clients)
        reports = self._reports(num_clients).copy()
        reports[np.flatnonzero(reports)] = super().reporting(int(reports.sum()))
        return reports

    def compute_federated_intrinsic(
        self, uri: str, arg: ExecutorValue | None = None
    ) -> ExecutorValue:
        if uri in AGGREGATIONS and arg is not None and self._rate:
            arg = self._without_dropped(arg)
        return super().compute_federated_intrinsic(uri, arg)

    def _without_dropped(self, arg: ExecutorValue) -> ExecutorValue:
        if isinstance(arg.type_signature, FederatedType):
            return self.filter_clients(arg, self._reports)
        fields = [
            self._without_dropped(field)
            if isinstance(field.type_signature, FederatedType)
            else field
            for field in arg.reference
        ]
        return ExecutorValue(self.executor, arg.type_signature, tuple(fields))

    def _reports(self, count: int) -> Array:
        """Whether each client reports. It is drawn when the run first asks."""
        draws = vars(self._run).setdefault("draws", {})
        if count not in draws:
            failures = int(self._rate * count + self._generator.random())
            reports = self._generator.permutation(count) >= failures
            draws[count], self.dropped = reports, tuple(np.flatnonzero(~reports).tolist())
        result: Array = draws[count]
        return result
