"""Runs a stage's shards on threads and devices, and merges what they come to."""

from __future__ import annotations

import concurrent.futures
import functools
import threading
from collections.abc import Sequence
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from fedexec.execution import Reduction, Total
from fedexec.strategies._deferred import Partial, Program, Stage, bytes_of
from fedexec.strategies._jax._feed import Feed, Tables, free_bytes
from fedexec.strategies._jax._layout import Layout, deal, group_width
from fedexec.strategies._jax._loop import compiled_loop
from fedexec.strategies._jax._shard import Pace, Shard
from fedexec.types import Member, Packed


@attrs.define
class _Tuning:
    """What earlier runs of a program have shown."""

    width: int
    pace: Pace = attrs.Factory(Pace)


class Workers:
    """One thread for each entry of `devices`, in which a CPU device appears once a core."""

    def __init__(self, devices: Sequence[Any], group_size: int | None) -> None:
        self._devices, self.tables = devices, Tables(devices)
        self.are_on_host = len({*devices}) == 1 and devices[0].platform == "cpu"
        self._pool = concurrent.futures.ThreadPoolExecutor(len(devices), "fedexec")
        self.map, self.submit = self._pool.map, self._pool.submit

        @functools.lru_cache(maxsize=128)
        def tuning_for(program: Program) -> _Tuning:
            free = None if devices[0].platform == "cpu" else free_bytes(devices[0]) or 2**30
            return _Tuning(group_width(program, free, group_size))

        self._tuning_for = tuning_for

    def close(self) -> None:
        self._pool.shutdown()
        self.tables.clear()
        self._tuning_for.cache_clear()

    def run(self, stage: Stage) -> Partial:
        """Grouped functions have no side effects, so a stage that ran out of memory can restart."""
        tuning = self._tuning_for(stage.program)
        while True:
            try:
                return self._run(stage, tuning)
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if "RESOURCE_EXHAUSTED" not in str(error) or tuning.width == 1:
                    raise
                tuning.width //= 2

    def _run(self, stage: Stage, tuning: _Tuning) -> Partial:
        shapes = _kept_shapes(stage)
        rows = [column[0] for column in stage.columns if not isinstance(column, Packed)]
        layout = Layout.of(tuning.width, row_bytes=sum(map(bytes_of, [*rows, *shapes])))
        shards = []
        dealt = deal(stage, layout.width, len(self._devices))
        for device, clients in zip(self._devices, dealt, strict=False):
            loop = compiled_loop(stage.program, layout, device)
            feeds = [Feed(column, layout.capacity, device, self.tables) for column in stage.columns]
            zeros = [self._zero(reduction, device) for reduction in stage.reductions]
            shards.append(Shard(stage, clients, device, layout, loop, feeds, zeros, tuning.pace))

        kept = [np.empty((stage.num_clients, *shape.shape), shape.dtype) for shape in shapes]
        stop = threading.Event()
        futures = [self._pool.submit(shard.run, kept, stop) for shard in shards[1:]]
        try:
            partials = [shards[0].run(kept, stop), *(future.result() for future in futures)]
        finally:  # After an error or Ctrl-C, the other threads end with the call that they are in.
            stop.set()
            concurrent.futures.wait(futures)
        with jax.enable_x64(True):
            totals = stage.merged([self._gathered(stage, partial) for partial in partials])
        schedule = f"on {len(shards)} of {len(self._devices)} threads, {layout.width} at a time"
        if stage.program.is_ordered:
            schedule += ", because federated_aggregate folds in client order"
        return Partial(totals, kept, any(partial.has_failed for partial in partials), schedule)

    def _gathered(self, stage: Stage, partial: Partial) -> Partial:
        """A shard's totals, where they are merged: on the first device, or on the host."""
        totals = [
            jax.device_put(total, self._devices[0])
            if reduction.finishes_on_device and not self.are_on_host
            else tuple(map(np.asarray, total))
            for reduction, total in zip(stage.reductions, partial.totals, strict=True)
        ]
        return attrs.evolve(partial, totals=totals)

    def _zero(self, reduction: Reduction, device: Any) -> Member:
        if not isinstance(reduction, Total):
            # The loop may write to its totals in place, so the user's own `zero` is copied.
            return tuple(map(np.array, reduction.zero()))
        if self.are_on_host:
            return reduction.zero()
        with jax.enable_x64(True):
            return tuple(
                jnp.full(shape, start, device=device) for _, shape, start in reduction.slots
            )


def _kept_shapes(stage: Stage) -> list[Any]:
    made = [shape for step in stage.program.maps for shape in step.code.outputs]
    return [made[slot - len(stage.shared) - len(stage.columns)] for slot in stage.program.kept]
