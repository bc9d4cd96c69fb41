"""How many clients go in a group and in a chunk, and which worker gets which."""

import functools
import heapq
import math
from collections.abc import Iterable
from typing import Self

import attrs
import numpy as np

from fedexec.execution import Total
from fedexec.language import Traced
from fedexec.strategies._deferred import Program, Stage, bytes_of
from fedexec.types import Array, Packed, is_key

# On a CPU, `vmap` pays only while arrays are so small that starting an operation costs more than
# doing it. An accelerator needs wide groups to be busy at all.
_CPU_GROUP_BYTES = 2**15
_MOST_IN_GROUP = 256
_CHUNK_BYTES = 2**21
_MOST_IN_CHUNK = 4096
_LEAST_BYTES_TO_SHARE = 2**21  # Less work than this is done before a second thread has started.
# Under `vmap` these run every branch, call back for the padding, or draw other random bits.
_UNGROUPABLE = ("cond", "callback", "ffi_call", "rng_bit_generator")


@attrs.frozen
class Layout:
    """Neither number depends on the cohort, so that a new cohort compiles nothing."""

    width: int  # Clients that run side by side under `vmap`.
    capacity: int  # The most clients in one call of the compiled loop.

    @classmethod
    def of(cls, width: int, row_bytes: int) -> Self:
        """`row_bytes` is what each client adds to the arrays that go into and out of a call."""
        # With room for only one client, XLA takes its terms out of the loop and stores them.
        capacity = min(max(_CHUNK_BYTES // max(row_bytes, 1), 2), _MOST_IN_CHUNK)
        return cls(width, max(capacity // width, 1) * width)


@attrs.frozen
class Cost:
    """What one client of a program takes, judged from its jaxprs."""

    largest_bytes: int
    total_bytes: int
    has_loop: bool
    is_groupable: bool


@functools.lru_cache(maxsize=128)
def cost_of(program: Program) -> Cost:
    traces = program.traces
    equations = [equation for traced in traces for equation in traced.equations()]
    arrays = [var.aval for e in equations for var in e.outvars if hasattr(var.aval, "dtype")]
    totals = [step.reduction for step in program.reductions if isinstance(step.reduction, Total)]
    sizes = [*map(bytes_of, arrays), *(4 * math.prod(s[1]) for t in totals for s in t.slots)]
    has_odd_keys = any(is_key(a.dtype) and "rbg" in str(a.dtype) for a in arrays)
    return Cost(
        largest_bytes=max([1, *sizes]),
        total_bytes=sum(sizes),
        has_loop=bool(program.primitives & {"while", "scan"}),
        is_groupable=not (program.is_ordered or has_odd_keys) and all(map(_is_groupable, traces)),
    )


def _is_groupable(traced: Traced) -> bool:
    has_odd_primitive = any(name.endswith(_UNGROUPABLE) for name in traced.primitives)
    return not (has_odd_primitive or traced.jaxpr.effects)


def group_width(program: Program, free_bytes: int | None, group_size: int | None) -> int:
    """How many clients run side by side. `free_bytes` is an accelerator's, and None on a CPU."""
    cost = cost_of(program)
    if not cost.is_groupable:
        return 1
    if group_size is not None:
        return group_size
    if free_bytes is not None:
        # Not all of a client's arrays are alive at once, which leaves a margin.
        return _round_down(min(free_bytes // max(cost.total_bytes, 1), _MOST_IN_GROUP))
    if not program.maps:  # Adding rows to a total is one operation a client as it is.
        return 1
    # A group takes as long as its longest loop, so groups with loops stay narrow.
    fitting = min(_CPU_GROUP_BYTES // cost.largest_bytes, 16 if cost.has_loop else 128)
    return _round_down(fitting) if fitting >= 4 else 1


def _round_down(count: int) -> int:
    return 1 << (max(count, 1).bit_length() - 1)


def deal(stage: Stage, width: int, workers: int) -> list[Array]:
    """Each shard's clients. Decided before anything runs, so timing cannot change a bit."""
    cost, count = cost_of(stage.program), stage.num_clients
    clients = np.arange(count)
    if stage.program.is_ordered:
        return [clients]
    if not cost.has_loop and cost.total_bytes * count < _LEAST_BYTES_TO_SHARE:
        workers = 1
    if not any(isinstance(column, Packed) for column in stage.columns):
        size = -(-count // (workers * width)) * width
        return [clients[start : start + size] for start in range(0, count, size)]
    # Clients of similar length make a group, and the longest group left goes to the least busy.
    clients = np.argsort(-stage.work, kind="stable")
    owners = np.repeat(_balance(stage.work[clients[::width]].tolist(), workers), width)[:count]
    return [clients[owners == worker] for worker in range(owners.max() + 1)]


def _balance(costs: Iterable[int], workers: int) -> list[int]:
    loads, owners = [(0, worker) for worker in range(workers)], []
    for cost in costs:
        load, worker = loads[0]
        heapq.heapreplace(loads, (load + cost, worker))
        owners.append(worker)
    return owners
