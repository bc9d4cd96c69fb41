"""The base for strategies that wrap another."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from fedexec.execution._executor import FederatingExecutor
from fedexec.execution._registry import StrategySpec, build_strategy
from fedexec.execution._strategy import FederatingStrategy
from fedexec.execution._value import ExecutorValue
from fedexec.language import INTRINSICS
from fedexec.types import Array, FederatedType


class DelegatingStrategy(FederatingStrategy):
    """Forwards everything to `self.inner`. Override what should differ; wrappers stack.

    Args:
        inner: A strategy's name, class or factory.
    """

    def __init__(self, executor: FederatingExecutor, inner: StrategySpec = "jax") -> None:
        super().__init__(executor)
        self.inner = build_strategy(inner, executor)
        self.is_eager, self.devices = self.inner.is_eager, self.inner.devices

    def close(self) -> None:
        self.inner.close()

    def running(self, num_clients: int | None) -> contextlib.AbstractContextManager[None]:
        return self.inner.running(num_clients)

    def reporting(self, num_clients: int) -> Array:
        return self.inner.reporting(num_clients)

    def record_traffic(self, uri: str, bytes_up: int, bytes_down: int) -> None:
        self.inner.record_traffic(uri, bytes_up, bytes_down)

    def count_bytes(self, value: ExecutorValue) -> int:
        return self.inner.count_bytes(value)

    def ingest_value(self, value: Any, type_signature: Any) -> ExecutorValue:
        return self.inner.ingest_value(value, type_signature)

    def compute_federated_value(self, value: Any, type_signature: FederatedType) -> ExecutorValue:
        return self.inner.compute_federated_value(value, type_signature)

    def materialize(self, value: ExecutorValue) -> Any:
        return self.inner.materialize(value)

    def select_field(self, value: ExecutorValue, index: int) -> ExecutorValue:
        return self.inner.select_field(value, index)

    def spread(self, value: ExecutorValue, num_clients: int) -> ExecutorValue:
        return self.inner.spread(value, num_clients)

    def filter_clients(self, value: ExecutorValue, keeps: Callable[[int], Array]) -> ExecutorValue:
        return self.inner.filter_clients(value, keeps)


def _forwarder(uri: str) -> Callable[[DelegatingStrategy, ExecutorValue], ExecutorValue]:
    def forward(self: DelegatingStrategy, arg: ExecutorValue) -> ExecutorValue:
        return self.inner.compute_federated_intrinsic(uri, arg)

    forward.__name__, forward.__doc__ = f"compute_{uri}", f"Has `self.inner` run {uri}."
    return forward


for _uri in INTRINSICS:
    setattr(DelegatingStrategy, f"compute_{_uri}", _forwarder(_uri))
