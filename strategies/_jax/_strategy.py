"""The strategy that runs each client stage on this machine's threads and devices."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fedexec import FederatingExecutor
from fedexec.execution import Reduction, Total
from fedexec.language import JaxComputation, LocalComputation, Traced, Window
from fedexec.strategies._jax._deferring import DeferringStrategy
from fedexec.strategies._jax._feed import Streamed
from fedexec.strategies._jax._pending import Cell, Handle, producers
from fedexec.strategies._jax._stage import Partial, Stage
from fedexec.strategies._jax._workers import Workers
from fedexec.types import Packed


class JaxStrategy(DeferringStrategy):
    """Defers each intrinsic, then runs the client work of a round as one compiled loop.

    Args:
        devices: The JAX devices that share a cohort, or a platform such as "cpu". By default,
            all local ones.
        threads: The threads that share CPU devices. By default, one for each core.
        group_size: How many clients run side by side under `vmap`. By default, this follows
            the size of their arrays.
    """

    def __init__(
        self,
        executor: FederatingExecutor,
        devices: Sequence[Any] | str | None = None,
        threads: int | None = None,
        group_size: int | None = None,
    ) -> None:
        super().__init__(executor)
        if devices is None or isinstance(devices, str):
            devices = jax.local_devices(backend=devices)
        self.devices = tuple(devices)
        for name, count in [("threads", threads), ("group_size", group_size)]:
            if count is not None and not (isinstance(count, int) and count >= 1):
                raise ValueError(f"`{name}` must be a whole number of at least 1, got {count!r}.")
        if not self.devices or not all(isinstance(d, jax.Device) for d in self.devices):
            raise ValueError(f"`devices` must be a list from jax.devices(), got {devices!r}.")
        cores = (threads or _usable_cores()) if self.devices[0].platform == "cpu" else 1
        self.threads = max(cores, len(self.devices))
        devices = [self.devices[i % len(self.devices)] for i in range(self.threads)]
        self._group_size = group_size
        self._workers = Workers(devices, group_size)
        self._expected: weakref.WeakSet[Traced] = weakref.WeakSet()

    def close(self) -> None:
        self._workers.close()

    def reduce_clients(self, reduction: Reduction, clients: Handle) -> Handle:
        if isinstance(reduction, Total) and self._suits_numpy(reduction, clients):
            total = reduction.fold(self.fetch(clients), self._workers.map)
            return self.place(reduction.finish(total))
        return super().reduce_clients(reduction, clients)

    def _column_cell(self, column: Any) -> Cell:
        if isinstance(column, Packed):
            column = self._workers.tables.fitted(column)
        if isinstance(column, Streamed):  # Functions must be traced at the shape of a chunk.
            return Cell(True, Window(column.chunk_columns, np.int32(0), np.int32(0)), column)
        return super()._column_cell(column)

    def _expect_step(self, function: LocalComputation, traced: Traced, argument: Handle) -> None:
        """A new step compiles on another core while the stage before it does."""
        if traced not in self._expected and isinstance(function, JaxComputation):
            self._expected.add(traced)
            examples = tuple(cell.example for cell in argument.cells)
            self._workers.submit(function.compile, traced, examples)

    def _run_stage(self, stage: Stage) -> Partial:
        return self._workers.run(stage)

    def _suits_numpy(self, total: Total, clients: Handle) -> bool:
        """Whether the values are at hand, and NumPy is done before XLA would have copied them."""
        return self._group_size is None and not producers(clients.cells)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
