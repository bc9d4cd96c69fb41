"""An account of how `JaxStrategy` ran something."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

import attrs
import jax


@attrs.frozen
class ClientStage:
    """One compiled loop over a cohort.

    Attributes:
        fused: The functions and reductions in the loop.
        kept: The outputs that it stores for every client, each with the reason.
        schedule: The threads, the device and the size of a group.
    """

    num_clients: int
    fused: tuple[str, ...]
    kept: tuple[str, ...]
    schedule: str

    def __str__(self) -> str:
        return (
            f"Client stage: {self.num_clients:,} clients, {self.schedule}\n"
            f"   fused: {', '.join(self.fused)}\n"
            f"   kept for each client: {'; '.join(self.kept) or 'nothing'}"
        )


@attrs.frozen
class ServerStep:
    function: str

    def __str__(self) -> str:
        return f"Server step: {self.function}"


@attrs.frozen
class SlowPath:
    """Work that could not be fused."""

    function: str
    reason: str

    def __str__(self) -> str:
        return f"Slow path: {self.function} ran by itself, because {self.reason}"


Event = ClientStage | ServerStep | SlowPath


@attrs.frozen
class Explanation:
    """What ran, in order; how many programs XLA compiled meanwhile; and the result."""

    steps: tuple[Event, ...]
    devices: tuple[str, ...]
    compile_count: int
    result: Any = attrs.field(repr=False)

    def __str__(self) -> str:
        lines = [f"{number}. {step}" for number, step in enumerate(self.steps, 1)]
        summary = f"Devices: {', '.join(self.devices)}. Programs compiled: {self.compile_count}."
        return "\n".join([*lines, summary])


_events: contextvars.ContextVar[list[Event] | None] = contextvars.ContextVar("events", default=None)


def note(event: Callable[[], Event]) -> None:
    """Records an event, which is put into words only if somebody has asked."""
    if (events := _events.get()) is not None:
        events.append(event())


def explain(call: Callable[[], Any], devices: tuple[Any, ...]) -> Explanation:
    events: list[Event] = []
    timed: list[str] = []

    def listen(event: str, duration_secs: float, **details: Any) -> None:
        timed.append(event)

    token = _events.set(events)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        result = call()
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
        _events.reset(token)
    compiles = sum(event.endswith("backend_compile_duration") for event in timed)
    return Explanation(tuple(events), tuple(map(str, devices)), compiles, result)
