"""The strategy that runs each client stage on this machine's threads and devices."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from concurrent import futures
from typing import Any

import jax
import numpy as np

from fedexec import FederatingExecutor
from fedexec.errors import require_count
from fedexec.execution import Total
from fedexec.language import JaxComputation, Traced, Window
from fedexec.strategies._deferred import Cell, DeferringStrategy, Node, Partial, Stage
from fedexec.strategies._jax._feed import Streamed
from fedexec.strategies._jax._workers import Workers
from fedexec.types import Member, Packed, Rows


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
            if count is not None:
                require_count(name, count)
        if not self.devices or not all(isinstance(d, jax.Device) for d in self.devices):
            raise ValueError(f"`devices` must be a list from jax.devices(), got {devices!r}.")
        cores = (threads or _usable_cores()) if self.devices[0].platform == "cpu" else 1
        self.threads = max(cores, len(self.devices))
        devices = [self.devices[i % len(self.devices)] for i in range(self.threads)]
        self._group_size = group_size
        self._workers = Workers(devices, group_size)
        self._compiling: weakref.WeakKeyDictionary[Traced, futures.Future[None]]
        self._compiling = weakref.WeakKeyDictionary()

    def close(self) -> None:
        self._workers.close()

    def _run_stage(self, stage: Stage) -> Partial:
        return self._workers.run(stage)

    def _run_step(self, step: Node) -> Member:
        if (future := self._compiling.get(step.code)) and not future.cancel():
            future.exception()  # Waits. Running the step raises any error again.
        if self._workers.are_on_host or any(isinstance(c.value, Rows) for c in step.inputs):
            return super()._run_step(step)
        with jax.enable_x64(True):
            for cell in step.inputs:  # It stays there, for the other steps and stages.
                cell.fill(jax.device_put(cell.value, self.devices[0]))
            outputs: Member = step.code.run(tuple(cell.value for cell in step.inputs))
        return outputs

    def _expect_step(self, step: Node) -> None:
        """A new step compiles on another core while the stage before it does."""
        is_new = self._workers.are_on_host and step.code not in self._compiling
        if is_new and isinstance(step.function, JaxComputation):
            examples = tuple(cell.example for cell in step.inputs)
            future = self._workers.submit(step.function.compile, step.code, examples)
            self._compiling[step.code] = future

    def _fold_at_hand(self, total: Total, clients: Rows) -> Member | None:
        return total.fold(clients, self._workers.map) if self._group_size is None else None

    def _column_cell(self, column: Any) -> Cell:
        if isinstance(column, Packed):
            column = self._workers.tables.fitted(column)
        if isinstance(column, Streamed):  # Functions must be traced at the shape of a chunk.
            return Cell(True, Window(column.chunk_columns, np.int32(0), np.int32(0)), column)
        return super()._column_cell(column)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
