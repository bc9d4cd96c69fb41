"""Running one shard of a stage's clients on one device."""

import threading
import time
from typing import Any

import attrs
import jax
import numpy as np

from fedexec.strategies._deferred import Partial, Stage
from fedexec.strategies._jax._feed import Feed
from fedexec.strategies._jax._layout import Layout
from fedexec.types import Array, Member

# Compiled code cannot be interrupted, so each call is given about this much work.
_SECONDS_A_CALL = 0.5


@attrs.define
class Pace:
    """How much of a stage's `work` to put in one call.

    Totals are carried from call to call, so where a call ends changes no bit of the result.
    """

    work: float = 0

    def update(self, work: float, seconds: float) -> None:
        fitting = work * _SECONDS_A_CALL / max(seconds, 1e-6)
        self.work = min(fitting, max(8 * work, self.work))


@attrs.frozen(eq=False)
class Shard:
    stage: Stage
    clients: Array
    device: Any
    layout: Layout
    loop: Any
    feeds: list[Feed]
    zeros: list[Member]
    pace: Pace

    def run(self, kept: list[Array], stop: threading.Event) -> Partial:
        """Folds the clients chunk by chunk, and writes their rows of `kept`."""
        shared, totals, left, has_failed = self.stage.shared, self.zeros, self.clients, False
        # For a single call, the loop takes NumPy arrays faster by itself.
        is_placed = any(isinstance(operand, jax.Array) for operand in shared)
        with jax.enable_x64(True), jax.disable_jit(False):  # A thread does not inherit these.
            while len(left) and not stop.is_set():
                size = self._chunk_size(left)
                chunk, left = left[:size], left[size:]
                if (is_placed or len(left)) and shared is self.stage.shared:
                    shared = jax.device_put(shared, self.device)
                start, columns = time.perf_counter(), [feed.load(chunk) for feed in self.feeds]
                totals, outputs, failed = self.loop(shared, columns, totals, np.int32(len(chunk)))
                has_failed |= bool(failed)  # This waits, so the feeds are free to load again.
                self.pace.update(self.stage.work[chunk].sum(), time.perf_counter() - start)
                for column, output in zip(kept, outputs, strict=True):
                    column[chunk] = np.asarray(output)[: len(chunk)]
        return Partial(totals, [], has_failed)

    def _chunk_size(self, left: Array) -> int:
        width, work = self.layout.width, self.stage.work[left[: self.layout.capacity]]
        most = int(np.searchsorted(work.cumsum(), self.pace.work, "right"))
        most = most if most == len(left) else max(most // width, 1) * width
        fitting = min([most, *(feed.most_of(left[:most]) for feed in self.feeds)])
        return fitting if fitting in (most, len(left)) else fitting // width * width or fitting
