"""The primitives of a strategy that defers. Each records what to do; `fetch` has it done."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedexec import ExecutorValue, MapReduceStrategy, use_executor
from fedexec.execution import Function, OrderedFold, Reduction, Rewiring, Total, for_each_client
from fedexec.language import JaxComputation, LocalComputation, Traced, Window, to_operands
from fedexec.strategies._deferred._explanation import Explanation, SlowPath, explain, note
from fedexec.strategies._deferred._pending import Cell, Handle, Node, producers
from fedexec.strategies._deferred._planner import column_of, fold_cohort, force
from fedexec.strategies._deferred._pretraced import Pretraced
from fedexec.strategies._deferred._stage import Partial, Stage, bytes_of
from fedexec.types import Member, Packed, Rows, is_stackable


class DeferringStrategy(MapReduceStrategy):
    """Plans pending work as client stages. A subclass says where a stage runs."""

    def _run_stage(self, stage: Stage) -> Partial:
        raise NotImplementedError

    def _run_step(self, step: Node) -> Member:
        assert step.function is not None
        return step.function.apply(tuple(cell.host_value for cell in step.inputs))

    def _expect_step(self, step: Node) -> None:
        """Hears of a server step when it is recorded."""

    def _fold_at_hand(self, total: Total, clients: Rows) -> Member | None:
        """The partial total of values that are not pending, unless a stage should make it.

        NumPy is done with them before they would have been copied to where a stage runs.
        """
        return total.fold(clients)

    def _code_for(self, function: LocalComputation, clients: Handle, zero: Any = None) -> Any:
        """What a stage needs to run a map, or with `zero` a fold; None if it cannot wait for one.

        Its `outputs` has an example of each leaf of the result.
        """
        return _traced(function, clients, zero)

    def explain(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
        """Calls a computation, or a function such as `process.next`, and tells how it ran."""
        with use_executor(self.executor):
            return explain(lambda: function(*args, **kwargs), self.devices)

    def _sequences_cell(self, sequences: list[Rows]) -> Cell:
        """For a list of compact sequences whose elements have equal shapes."""
        return self._column_cell(Packed.of(sequences))

    def _column_cell(self, column: Any) -> Cell:
        if isinstance(column, list) and _is_packable(column):
            return self._sequences_cell(column)
        if isinstance(column, Packed):
            return Cell(True, Window(column.table.columns, np.int32(0), np.int32(0)), column)
        is_regular = len(column) and (isinstance(column, np.ndarray) or is_stackable(column))
        return Cell(True, column[0] if is_regular else None, column)

    def count_bytes(self, value: ExecutorValue) -> int:
        if any(cell.node and cell.example is None for cell in value.reference.cells):
            force(value.reference, self._run_stage, self._run_step)
        copies = 1 if value.reference.num_clients is None else len(value.reference)
        return sum(_bytes_in(cell, copies) for cell in value.reference.cells)

    def place(self, value: Member | Rows) -> Handle:
        if isinstance(value, Rows):
            return Handle(tuple(map(self._column_cell, value.columns)), len(value))
        examples = to_operands(value)
        return Handle(tuple(Cell(False, *pair) for pair in zip(examples, value, strict=True)), None)

    def fetch(self, value: Handle) -> Any:
        force(value, self._run_stage, self._run_step)
        if value.num_clients is None:
            return tuple(cell.host_value for cell in value.cells)
        return Rows(tuple(column_of(cell, len(value)) for cell in value.cells), len(value))

    def replicate(self, value: Handle, num_clients: int) -> Handle:
        return Handle(value.cells, num_clients)

    def apply_once(self, function: Function, *operands: Handle) -> Handle:
        joined = _join(operands)
        if isinstance(function, Rewiring):
            return Handle(joined.cells[function.span], None)
        if traced := _traced(function, joined):
            self._expect_step(step := Node(joined.cells, None, function, traced))
            return step.record(traced.outputs)
        return self.place(function.apply(self.fetch(joined)))

    def map_clients(self, function: Function, *operands: Handle) -> Handle:
        joined = _join(operands)
        if isinstance(function, Rewiring):
            return Handle(joined.cells[function.span], len(joined))
        if len(joined) and (code := self._code_for(function, joined)):
            return Node(joined.cells, len(joined), function, code).record(code.outputs)
        results = for_each_client(function.apply, self.fetch(joined))
        return self.place(Rows.of(results, function.type_signature.result))

    def reduce_clients(self, reduction: Reduction, clients: Handle) -> Handle:
        if isinstance(reduction, Total) and not producers(clients.cells):
            total = self._fold_at_hand(reduction, self.fetch(clients))
            if total is not None:
                return self.place(reduction.finish(total))
        if isinstance(reduction, Total) and len(clients):
            examples = [leaf.stored() for leaf in reduction.member_type.leaves]
            return Node(clients.cells, len(clients), None, None, reduction).record(examples)
        if isinstance(reduction, OrderedFold) and len(clients):
            zero = to_operands(reduction.zero())
            if code := self._code_for(reduction.accumulate, clients, zero):
                return Node(clients.cells, len(clients), None, code, reduction).record(code.outputs)
        return self.place(reduction.finish(fold_cohort(reduction, self.fetch(clients))))


def _join(handles: Sequence[Handle]) -> Handle:
    if len(handles) == 1:
        return handles[0]
    count = handles[0].num_clients if handles else None
    return Handle(tuple(cell for handle in handles for cell in handle.cells), count)


def trace_to_fuse(function: LocalComputation, argument: Handle, zero: Any = None) -> Traced | str:
    """The function's jaxpr, or why it cannot be fused. With `zero`, the function is a fold."""
    examples = (*(zero or ()), *(cell.example for cell in argument.cells))
    if not isinstance(function, JaxComputation | Pretraced):
        return "it is a python_computation"
    if any(example is None for example in examples):
        return "the shapes in its argument differ by client. Pad them, or make them a sequence"
    if None in _shapes((traced := function.trace(examples)).outputs):
        return "it returns a sequence. Reduce the sequence in the function that makes it"
    if zero is not None and _shapes(traced.outputs) != _shapes(zero):
        return "its accumulator grows. Use federated_collect"
    return traced


def _traced(function: LocalComputation, argument: Handle, zero: Any = None) -> Traced | None:
    found = trace_to_fuse(function, argument, zero)
    if isinstance(found, Traced):
        return found
    note(lambda: SlowPath(function.name, found))
    return None


def _shapes(operands: Sequence[Any]) -> list[Any]:
    return [getattr(operand, "shape", None) for operand in operands]


def _is_packable(column: list[Any]) -> bool:
    if not all(isinstance(rows, Rows) and rows.is_compact for rows in column):
        return False
    return len({tuple(array.shape[1:] for array in rows.columns) for rows in column}) == 1


def _bytes_in(cell: Cell, copies: int) -> int:
    def size(leaf: Any) -> int:
        if isinstance(leaf, Packed):
            return int(leaf.lengths.sum()) * sum(column[0].nbytes for column in leaf.table.columns)
        if isinstance(leaf, Rows | list):
            return sum(map(size, leaf.columns if isinstance(leaf, Rows) else leaf))
        return bytes_of(leaf)

    if cell.node is not None:  # What is pending has one shape at all clients.
        return copies * bytes_of(cell.example)
    return size(cell.value) * (1 if cell.is_per_client else copies)
