"""Turning a stage into messages, with a parcel for whatever lasts longer than a round."""

from __future__ import annotations

import functools
import itertools
import pickle
import weakref
from collections.abc import Sequence
from typing import Any

import attrs
import jax
import numpy as np

from fedexec.execution import Reduction, Total
from fedexec.language import JaxComputation, LocalComputation, Traced
from fedexec.strategies._deferred import Pretraced, Stage, Step
from fedexec.strategies._ray._messages import Call, Parcel, PickleShare, Plan, Runs, Share
from fedexec.strategies._ray._pickling import pickled
from fedexec.strategies._ray._sequences import Sequences
from fedexec.types import Array, Packed, TensorType

# They change what code computes, and a worker does not inherit them.
_SETTINGS = (
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_enable_x64",
    "jax_threefry_partitionable",
)


@attrs.frozen(eq=False)
class Code:
    """A client function, ready to be sent."""

    parcel: Parcel
    outputs: Sequence[Any]  # An example of each, or None where shapes may differ by client.


class Shipping:
    """Keeps each parcel for as long as the jaxpr, function or table that it was made from."""

    def __init__(self) -> None:
        self._parcels: weakref.WeakKeyDictionary[Any, Parcel] = weakref.WeakKeyDictionary()
        self._parcel_of_total = functools.lru_cache(maxsize=128)(
            lambda total: Parcel(pickled(total.unfinished()))
        )

    def jaxpr(self, name: str, traced: Traced) -> Code:
        code = Pretraced(name, attrs.evolve(traced, fingerprint=[]))
        runs_python = any(primitive.endswith("callback") for primitive in traced.primitives)
        return Code(self._parcel_of_code(traced, code, runs_python), traced.outputs)

    def function(self, function: LocalComputation) -> Code:
        outputs = [
            leaf.stored() if isinstance(leaf, TensorType) and leaf.has_fixed_shape else None
            for leaf in function.type_signature.result.leaves
        ]
        runs_python = not isinstance(function, JaxComputation)
        return Code(self._parcel_of_code(function, function, runs_python), outputs)

    def _parcel_of_code(self, owner: Any, code: LocalComputation, runs_python: bool) -> Parcel:
        """Python reads what it captures on every call, so it is pickled again on every run."""
        known = self._parcels.get(owner)
        if known is None or runs_python:
            content = pickled(code, must_be_stateless=runs_python)
            if known is None or known.content != content:
                self._parcels[owner] = Parcel(content)
        return self._parcels[owner]

    def messages(self, stage: Stage, count: int) -> tuple[bytes, list[PickleShare], list[Parcel]]:
        """The pickled plan, a share for each of `count` workers, and the parcels that they name."""
        parcels: list[Parcel] = []

        def named(parcel: Parcel) -> int:
            parcels.append(parcel)
            return parcel.key

        def reducing(step: Step, reduction: Reduction) -> Call:
            if isinstance(reduction, Total):
                return Call(named(self._parcel_of_total(reduction)), step.slots)
            return Call(named(step.code.parcel), step.slots, zero=reduction.zero())

        def cut(column: Any, run: slice, can_map: bool) -> Any:
            if isinstance(column, Packed):
                return Runs(tables[column.table], column.starts[run], column.lengths[run])
            return column.share(run, can_map) if isinstance(column, Sequences) else column[run]

        def pickle_share(run: slice, can_map: bool) -> bytes:
            columns = [cut(column, run, can_map) for column in stage.columns]
            return _dumps(Share(run.start, run.stop - run.start, columns))

        tables = {
            column.table: named(
                self._parcels.setdefault(column.table, Parcel(column.table.columns))
            )
            for column in stage.columns
            if isinstance(column, Packed)
        }
        program = stage.program
        plan = Plan(
            [Call(named(s.code.parcel), s.slots, len(s.code.outputs)) for s in program.maps],
            [*map(reducing, program.reductions, stage.reductions)],
            program.kept,
            stage.shared_leaves,
            {name: getattr(jax.config, name) for name in _SETTINGS},
        )
        shares: list[PickleShare] = [
            functools.partial(pickle_share, run) for run in _runs(stage, count)
        ]
        return _dumps(plan), shares, [*dict.fromkeys(parcels)]


def _dumps(message: Any) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def _runs(stage: Stage, num_workers: int) -> list[slice]:
    unpacked = [column for column in stage.columns if isinstance(column, Sequences)]
    runs = split(sum((column.lengths for column in unpacked), stage.work), num_workers)
    for column in unpacked:
        runs = [part for run in runs for part in column.fitting(run)]
    return runs


def split(work: Array, num_workers: int) -> list[slice]:
    """A run of neighbours for each worker, or for each client if they are fewer, of equal work."""
    count = min(num_workers, len(work))
    runs, middles = np.arange(count + 1), work.cumsum() - work / 2
    cuts = np.searchsorted(middles, work.sum() * runs / count)
    # Each cut comes at least one client after the last, and leaves one for each later run.
    cuts = np.maximum.accumulate(np.minimum(cuts - runs, len(work) - count)) + runs
    return [slice(*pair) for pair in itertools.pairwise(cuts.tolist())]


def joined(columns: Sequence[Any]) -> Any:
    """One column from the part of it that each share came to."""
    are_arrays = all(isinstance(column, np.ndarray) for column in columns)
    if are_arrays and len({column.shape[1:] for column in columns}) == 1:
        return np.concatenate(columns)
    return [*itertools.chain(*columns)]
