"""The graph of work that has been recorded and not yet run.

Strong references point only backwards, from a result to what it needs. So work that nobody can
ask for any more disappears by itself, and what is still reachable is what must be kept.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import jax
import numpy as np

from fedexec.execution import Reduction
from fedexec.language import LocalComputation

_serials = itertools.count()


@attrs.define(eq=False)
class Cell:
    """One leaf of a value: a column with a row for each client, or one that all share."""

    is_per_client: bool
    example: Any  # An operand of the shape that one client sees; None if shapes differ by client.
    value: Any = None
    node: Node | None = None  # What will compute `value`.
    error: Exception | None = None  # Why it has no value, and never will.

    def fill(self, value: Any) -> None:
        self.value, self.node = value, None

    @property
    def host_value(self) -> Any:
        """What the server holds may have been left on a device."""
        return np.asarray(self.value) if isinstance(self.value, jax.Array) else self.value


@attrs.define(eq=False)
class Node:
    """A step at the server, a map over clients, or a reduction of clients."""

    inputs: tuple[Cell, ...]
    num_clients: int | None  # None at the server.
    function: LocalComputation | None
    code: Any  # The function as its strategy runs it in a stage: a `Traced`, unless it travels.
    reduction: Reduction | None = None
    outputs: list[weakref.ref[Cell]] = attrs.Factory(list)
    consumers: list[weakref.ref[Node]] = attrs.Factory(list)
    handles: list[weakref.ref[Handle]] = attrs.Factory(list)
    serial: int = attrs.Factory(lambda: next(_serials))

    @property
    def name(self) -> str:
        return self.function.name if self.function else getattr(self.reduction, "uri", "")

    def record(self, examples: Iterable[Any]) -> Handle:
        """Adds this node to the graph, and returns the handle to its outputs."""
        for producer in producers(self.inputs):
            producer.consumers.append(weakref.ref(self))
        is_map = self.num_clients is not None and self.reduction is None
        cells = tuple(Cell(is_map, example, node=self) for example in examples)
        self.outputs = [weakref.ref(cell) for cell in cells]
        return Handle(cells, self.num_clients if is_map else None)

    def fail(self, error: Exception) -> None:
        for cell in alive(self.outputs):
            cell.error, cell.node = error, None

    def fill(self, member: Sequence[Any]) -> None:
        for output, value in zip(self.outputs, member, strict=True):
            if (cell := output()) is not None:
                cell.fill(value)


@attrs.define(eq=False)
class Handle:
    """The reference of a placed value."""

    cells: tuple[Cell, ...]
    num_clients: int | None  # None for a value that is not held by client.

    def __attrs_post_init__(self) -> None:
        for producer in producers(self.cells):
            producer.handles.append(weakref.ref(self))

    def __len__(self) -> int:
        assert self.num_clients is not None
        return self.num_clients


def producers(cells: Iterable[Cell]) -> set[Node]:
    return {cell.node for cell in cells if cell.node is not None}


def first_error(cells: Iterable[Cell]) -> Exception | None:
    return next((cell.error for cell in cells if cell.error is not None), None)


def alive(references: Iterable[weakref.ref[Any]]) -> list[Any]:
    return [target for reference in references if (target := reference()) is not None]


def connected(handle: Handle) -> list[Node]:
    """What the handle needs, and whatever else needs any of that, in the order of recording."""
    found = producers(handle.cells)
    pending = [*found]
    while pending:
        node = pending.pop()
        new = (producers(node.inputs) | {*alive(node.consumers)}) - found
        found |= new
        pending += new
    return sorted(found, key=lambda node: node.serial)
