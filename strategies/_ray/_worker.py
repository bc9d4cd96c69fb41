"""What runs in each actor: a share of a stage, on the inner strategy."""

import importlib.metadata
import io
import os
import pickle
from collections.abc import Callable
from typing import Any

import jax

from fedexec import ImpureFunctionError, MapReduceStrategy
from fedexec.execution import OrderedFold, Rewiring, clients_from
from fedexec.strategies._deferred import Pretraced, fold_cohort
from fedexec.strategies._ray._failure import Failure
from fedexec.strategies._ray._inner import build
from fedexec.strategies._ray._messages import Call, Plan, Reply, Runs, Share
from fedexec.strategies._ray._sequences import CannotMap, Pieces
from fedexec.types import Packed, Rows, Table


def versions() -> dict[str, str]:
    """What the driver and a worker must agree on for jaxprs and messages to travel."""
    return {name: importlib.metadata.version(name) for name in ("fedexec", "jax")}


class Worker:
    """It holds only parcels, which the driver can send again. So any worker can do any share.

    Both methods return a pickled `Reply`, also after an error.
    """

    def __init__(self) -> None:
        self._contents: dict[int, Any] = {}
        self._opened: dict[int, Any] = {}
        self._watches: dict[int, Callable[[], list[str]]] = {}
        self._tokens: dict[type, int] = {}

    def start(self, inner: bytes, threads: int, num_gpus: float, expected: dict[str, str]) -> bytes:
        # The process is the actor's own. XLA would otherwise size itself for the whole machine.
        os.environ.setdefault("PJRT_NPROC", str(threads))
        if not num_gpus:
            jax.config.update("jax_platforms", "cpu")
        elif num_gpus < 1:
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

        def start() -> Reply:
            if versions() != expected:
                raise RuntimeError(
                    f"A worker has {versions()}, but the driver has {expected}. "
                    "Install the same versions on every node."
                )
            self._inner: MapReduceStrategy = build(self._unpickled(inner))
            return Reply()

        return self._reply(start)

    def run(
        self, plan: bytes, share: bytes, stale: list[int], keys: list[int], *contents: Any
    ) -> bytes:
        """Drops the stale parcels, takes in the new ones, and runs a share of the clients."""
        for key in stale:
            for held in (self._contents, self._opened, self._watches):
                held.pop(key, None)
        self._contents.update(zip(keys, contents, strict=True))
        return self._reply(lambda: self._run(pickle.loads(plan), pickle.loads(share)))

    def _reply(self, work: Callable[[], Reply]) -> bytes:
        try:
            reply = work()
        except CannotMap:
            reply = Reply(cannot_map=True)
        except Exception as error:
            reply = Reply(failure=Failure.of(error, self._tokens))
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)

    def _run(self, plan: Plan, share: Share) -> Reply:
        for name, value in plan.settings.items():
            if jax.config.values[name] != value:
                jax.config.update(name, value)
        with clients_from(share.first):
            totals, kept = self._record(plan, share)
            columns = [_column_of(self._inner.fetch(value)) for value in kept]
            reply = Reply([*map(self._inner.fetch, totals)], columns)
        for call in (*plan.maps, *plan.reductions):
            if call.key in self._watches and (changed := self._watches[call.key]()):
                raise ImpureFunctionError(
                    f"`{self._opened[call.key].name}` changed `{changed[0]}`, of which a worker "
                    "has only a copy. Make it inside the function, or return what it should hold."
                )
        return reply

    def _record(self, plan: Plan, share: Share) -> tuple[list[Any], list[Any]]:
        """Hands the stage to the inner strategy, which may then fuse all that is not returned."""
        inner, count = self._inner, share.num_clients
        nothing = inner.replicate(inner.place(()), count)
        slots = [inner.replicate(inner.place((leaf,)), count) for leaf in plan.shared]
        for column in share.columns:
            if isinstance(column, Runs):
                column = Packed(self._open(column.key), column.starts, column.lengths)
            elif isinstance(column, Pieces):
                column = column.packed()
            slots.append(inner.place(Rows((column,), count)))

        def mapped(function: Any, call: Call) -> Any:
            return inner.map_clients(function, nothing, *(slots[slot] for slot in call.slots))

        for call in plan.maps:
            result = mapped(self._open(call.key), call)
            leaves = (Rewiring(slice(i, i + 1)) for i in range(call.num_outputs))
            slots += [inner.map_clients(leaf, result) for leaf in leaves]
        totals = [self._reduce(call, mapped(Rewiring(), call)) for call in plan.reductions]
        return totals, [slots[slot] for slot in plan.kept]

    def _reduce(self, call: Call, clients: Any) -> Any:
        inner, code = self._inner, self._open(call.key)
        if call.zero is None:
            return inner.reduce_clients(code, clients)
        # Only the driver has `merge`, and a compiled fold never asks for it.
        fold = OrderedFold(code, code, call.zero)
        if isinstance(code, Pretraced):
            return inner.reduce_clients(fold, clients)
        return inner.place(fold_cohort(fold, inner.fetch(clients)))

    def _open(self, key: int) -> Any:
        if key not in self._opened:
            content = self._contents[key]
            opened = self._unpickled(content) if isinstance(content, bytes) else Table(content)
            self._opened[key] = opened
            if hasattr(opened, "watch"):
                self._watches[key] = opened.watch()
        return self._opened[key]

    def _unpickled(self, content: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(content))
        with jax.enable_x64(True):  # Or a 64-bit JAX array would arrive narrowed.
            value = unpickler.load()
        self._tokens.update(unpickler.load())
        return value


def _column_of(clients: Any) -> Any:
    """The column of a value with one leaf. A table stays behind."""
    column = clients.columns[0] if isinstance(clients, Rows) else [leaf for (leaf,) in clients]
    return [*column] if isinstance(column, Packed) else column
