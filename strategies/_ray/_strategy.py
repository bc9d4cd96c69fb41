"""The strategy that runs each client stage on Ray actors."""

from __future__ import annotations

import functools
import logging
import threading
from typing import TYPE_CHECKING, Any

from fedexec import ExecutorValue, FederatingExecutor
from fedexec.errors import require_count
from fedexec.execution import StrategySpec
from fedexec.language import LocalComputation, Traced
from fedexec.strategies._deferred import (
    Cell,
    DeferringStrategy,
    Handle,
    Partial,
    SlowPath,
    Stage,
    note,
    trace_to_fuse,
)
from fedexec.strategies._jax import JaxStrategy
from fedexec.strategies._ray._connection import connect, connection, require_cluster
from fedexec.strategies._ray._inner import inner_factory, takes_jaxprs
from fedexec.strategies._ray._messages import Traffic
from fedexec.strategies._ray._options import Options
from fedexec.strategies._ray._sequences import Sequences
from fedexec.types import Rows

if TYPE_CHECKING:  # These import Ray.
    from fedexec.strategies._ray._actors import Actors
    from fedexec.strategies._ray._shipping import Shipping


class RayStrategy(DeferringStrategy):
    """Splits each round's clients over the actors of a Ray cluster that is already running.

    Args:
        address: The cluster, as "host:port" or "auto". By default, the one that `ray.init` has
            connected to, or else the one in RAY_ADDRESS.
        num_workers: The number of actors, and of shares in a stage. By default, as many as the
            cluster has room for at the first stage.
        inner: The strategy in each actor: "jax", "local" or a `MapReduceStrategy`.
        num_cpus: For each actor.
        num_gpus: For each actor.
        timeout: The seconds that an actor may take for its share of a stage.
        start_timeout: The seconds to wait while no actor at all has started.
    """

    def __init__(
        self,
        executor: FederatingExecutor,
        address: str | None = None,
        num_workers: int | None = None,
        inner: StrategySpec = "jax",
        num_cpus: float = 1,
        num_gpus: float = 0,
        timeout: float = 3600,
        start_timeout: float = 120,
    ) -> None:
        super().__init__(executor)
        if num_workers is not None:
            require_count("num_workers", num_workers)
        self._options = Options(num_cpus, num_gpus, timeout, start_timeout)
        self._inner = inner_factory(inner, self._options.threads)
        if issubclass(self._inner.func, RayStrategy):  # type: ignore[arg-type]
            raise TypeError("The `inner` of RayStrategy cannot be another. Raise `num_workers`.")
        require_cluster(address)
        self.num_workers, self._address = num_workers, address
        self._actors: Actors | None = None
        self._earlier_traffic, self._lock = Traffic(), threading.Lock()
        self._log_once = functools.cache(logging.getLogger("fedexec").warning)
        self._driver = JaxStrategy(executor)  # For the server's own work on many values.

    @property
    def traffic(self) -> Traffic:
        """The bytes that have moved since this strategy was made."""
        return self._earlier_traffic + (self._actors.traffic if self._actors else Traffic())

    def close(self) -> None:
        self._release_actors()
        self._driver.close()
        vars(self).pop("_shipping", None)

    def compute_federated_select(self, arg: ExecutorValue) -> ExecutorValue:
        return self._driver.compute_federated_select(self._computed(arg))

    def compute_federated_secure_select(self, arg: ExecutorValue) -> ExecutorValue:
        return self._driver.compute_federated_secure_select(self._computed(arg))

    def _computed(self, arg: ExecutorValue) -> ExecutorValue:
        """A select's argument with nothing pending, so that its table can stay in the driver."""
        for field in arg.reference:
            if isinstance(field.reference, Handle):
                self.fetch(field.reference)
        return arg

    @functools.cached_property
    def _shipping(self) -> Shipping:
        from fedexec.strategies._ray._shipping import Shipping

        return Shipping()

    def _sequences_cell(self, sequences: list[Rows]) -> Cell:
        column = Sequences(sequences)
        return Cell(True, column.example, column)

    def _code_for(self, function: LocalComputation, clients: Handle, zero: Any = None) -> Any:
        from fedexec.strategies._ray._pickling import Unsendable

        traced = takes_jaxprs(self._inner) and trace_to_fuse(function, clients, zero)
        try:
            if isinstance(traced, Traced):
                return self._shipping.jaxpr(function.name, traced)
            return self._shipping.function(function)
        except Unsendable as problem:
            slow_path = SlowPath(function.name, f"it had to stay in the driver: {problem}")
        note(lambda: slow_path)
        self._log_once(str(slow_path))
        return None

    def _run_stage(self, stage: Stage) -> Partial:
        from fedexec.strategies._ray._shipping import joined

        with self._lock:
            actors, count = self._started()
            messages = self._shipping.messages(stage, count)
            try:
                replies = actors.run(*messages)
            except BaseException:  # After a timeout or Ctrl-C, they may be busy for ever.
                self._release_actors()
                raise
        schedule = f"on {min(len(messages[1]), count)} of {count} actors"
        if failure := replies[-1].failure:
            return Partial([], [], False, schedule, failure.rebuilt())
        partials = [Partial(reply.totals, reply.kept, False) for reply in replies]
        kept = [*map(joined, zip(*(partial.kept for partial in partials), strict=True))]
        return Partial(stage.merged(partials), kept, False, schedule)

    def _started(self) -> tuple[Actors, int]:
        from fedexec.strategies._ray._actors import Actors, count_fitting
        from fedexec.strategies._ray._pickling import pickled

        if self._actors is None or self._actors.connection != connection():
            self._release_actors()
            connect(self._address)
            # Settled once, as the shares decide the bits of a sum.
            self.num_workers = self.num_workers or count_fitting(self._options)
            self._actors = Actors(self.num_workers, pickled(self._inner), self._options)
        assert self.num_workers is not None
        return self._actors, self.num_workers

    def _release_actors(self) -> None:
        actors, self._earlier_traffic, self._actors = self._actors, self.traffic, None
        if actors is not None:
            actors.close()
