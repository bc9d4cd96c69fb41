"""Runs pending work as client stages with server steps between them."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

from fedexec.execution import OrderedFold, Reduction, at_client, for_each_client
from fedexec.strategies._deferred._explanation import ClientStage, ServerStep, note
from fedexec.strategies._deferred._pending import Cell, Handle, Node, alive, connected, first_error
from fedexec.strategies._deferred._stage import Partial, Program, Stage, Step, bytes_of
from fedexec.types import Member, Rows

RunStage = Callable[[Stage], Partial]
RunStep = Callable[[Node], Member]


def force(handle: Handle, run_stage: RunStage, run_step: RunStep) -> None:
    """Fills the handle's cells, or raises the error that prevents it."""
    pending = connected(handle)
    while pending:
        nodes: dict[Node, None] = {}  # An ordered set.
        later = []
        for node in pending:
            if error := first_error(node.inputs):
                node.fail(error)
            elif node.num_clients is None and all(cell.node is None for cell in node.inputs):
                note(functools.partial(ServerStep, node.name))
                node.fill(run_step(node))
            elif _can_join(node, nodes):
                nodes[node] = None
            else:
                later.append(node)
        if nodes:
            _run(list(nodes), later, run_stage)
        pending = later
    if error := first_error(handle.cells):
        raise error


def _can_join(node: Node, stage: dict[Node, None]) -> bool:
    if node.num_clients is None or node.num_clients != next(iter(stage), node).num_clients:
        return False
    return all(c.node is None or (c.is_per_client and c.node in stage) for c in node.inputs)


def _run(nodes: list[Node], later: list[Node], run_stage: RunStage) -> None:
    maps = [node for node in nodes if node.reduction is None]
    reductions = [node for node in nodes if node.reduction is not None]
    inputs = dict.fromkeys(cell for node in nodes for cell in node.inputs if cell.node is None)
    shared = [cell for cell in inputs if not cell.is_per_client]
    columns = [cell for cell in inputs if cell.is_per_client]
    made = [output() for node in maps for output in node.outputs]
    slots = {cell: slot for slot, cell in enumerate([*shared, *columns, *made])}

    # An output that something can still ask for is kept, at the cost of a row for each client.
    needed_later = {cell for node in later for cell in node.inputs}
    wanted = needed_later.union(*(handle.cells for node in maps for handle in alive(node.handles)))
    kept = [cell for cell in made if cell is not None and cell in wanted]

    def steps(nodes: list[Node]) -> tuple[Step, ...]:
        return tuple(Step(n.code, n.reduction, tuple(slots[c] for c in n.inputs)) for n in nodes)

    stage = Stage(
        Program(steps(maps), steps(reductions), tuple(slots[cell] for cell in kept)),
        [node.reduction for node in reductions if node.reduction],
        [cell.example if isinstance(cell.value, Rows) else cell.value for cell in shared],
        [cell.value for cell in shared],
        [cell.value for cell in columns],
        nodes[0].num_clients or 0,
    )
    result = run_stage(stage)
    note(lambda: _describe(nodes, kept, needed_later, result.schedule))
    if result.error is not None:
        for node in nodes:
            node.fail(result.error)
        return
    if result.has_failed:
        _raise_failure(nodes)
    for node, reduction, total in zip(reductions, stage.reductions, result.totals, strict=True):
        try:
            node.fill(reduction.finish(total))
        except ValueError as error:  # An overflow or a bad input spoils no other result.
            node.fail(error)
    for cell, column in zip(kept, result.kept, strict=True):
        cell.fill(column)


def _describe(
    nodes: list[Node], kept: list[Cell], needed_later: set[Cell], schedule: str
) -> ClientStage:
    sizes: collections.Counter[str] = collections.Counter()
    for cell in kept:
        why = "a later stage needs" if cell in needed_later else "a result or an override needs"
        size = 0 if cell.example is None else bytes_of(cell.example)
        sizes[f"from {cell.node and cell.node.name}, which {why}"] += size
    reasons = tuple(
        f"{f'{size:,} bytes' if size else 'values'} {why}" for why, size in sizes.items()
    )
    return ClientStage(nodes[0].num_clients or 0, tuple(n.name for n in nodes), reasons, schedule)


def _raise_failure(nodes: list[Node]) -> None:
    """A compiled stage tells only that a check failed. One client at a time tells which, where."""
    values: dict[Cell | None, Any] = {}
    for node in nodes:
        count = node.num_clients or 0
        columns = [values[c] if c.node else column_of(c, count) for c in node.inputs]
        clients = Rows(tuple(columns), count)
        if node.reduction is not None:
            fold_cohort(node.reduction, clients)
        elif node.function is not None:
            results = zip(*for_each_client(node.function.apply, clients), strict=True)
            values.update(zip((output() for output in node.outputs), results, strict=True))
    raise RuntimeError(
        "A check failed in compiled code, but not when run for one client at a time."
    )


def fold_cohort(reduction: Reduction, clients: Sequence[Member] | Rows) -> Member:
    """`reduction.fold` from the first client on, so that an error can name its client."""
    if not isinstance(reduction, OrderedFold):
        return reduction.fold(clients)
    total = reduction.zero()
    for client, member in enumerate(clients):
        with at_client(client):
            total = reduction.accumulate.apply(total, member)
    return total


def column_of(cell: Cell, num_clients: int) -> Sequence[Any]:
    column: Sequence[Any] = cell.value if cell.is_per_client else [cell.host_value] * num_clients
    return column
