"""One round of any algorithm, as a federated computation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from fedexec.aggregators import Aggregator
from fedexec.errors import blaming
from fedexec.language import (
    Sequence,
    Value,
    conform,
    federated_broadcast,
    federated_map,
    federated_mean,
    federated_sum,
    from_python,
    struct_in,
    to_python,
)
from fedexec.learning import _statistics as statistics
from fedexec.learning._batching import Batching
from fedexec.learning._client import Client, Report, Trained
from fedexec.learning._finalizer import Aggregate, Finalized, Finalizer
from fedexec.learning._messages import (
    Aggregated,
    Broadcast,
    ClientInputs,
    ClientOutputs,
    Counts,
    Held,
)
from fedexec.learning._metrics import pooled
from fedexec.learning._model import Model
from fedexec.learning._state import State
from fedexec.learning._trees import filled, is_finite, where
from fedexec.types import Type, describe, type_of

_FOR_AGGREGATOR = np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)  # Any bits that are not all zero.


@attrs.frozen(eq=False)
class Round:
    """Broadcast, client work, aggregation and the server's step. See `LearningProcess`."""

    clients: ClientSide
    aggregator: Aggregator
    server: ServerSide
    metrics_by_client: bool

    def run(self, state: Value, examples: Value, inputs: Value) -> tuple[State, Any, Any]:
        """The new state, the metrics, and what each client keeps. `inputs` are `ClientInputs`."""
        held = Held(state.params, state.model_state, state.optimizer_state, state.round)
        message = federated_broadcast(federated_map(self.server.message_to_clients, held))
        sent = federated_map(self.clients.at_client, (message, examples, inputs))
        aggregator_state, update, measurements = self.aggregator.aggregate(
            state.aggregator_state, sent.value, sent.weight, sent.key
        )
        is_private, has_statistics = self.aggregator.privacy, self.server.model.has_statistics
        heard = Aggregated(
            update,
            counts=None if is_private else federated_sum(sent.counts),
            changes=federated_mean(sent.changes, sent.num_examples) if has_statistics else None,
        )
        new, metrics = federated_map(self.server.at_server, (held, heard))
        names = struct_in(metrics.type_signature).names
        named: dict[Any, Any] = dict(zip(names, metrics, strict=True))
        named["aggregator"] = {} if is_private else measurements
        if self.metrics_by_client:
            named["by_client"] = federated_map(pooled, sent.counts.totals)
        parts = new.params, new.model_state, new.optimizer_state, aggregator_state, new.round
        return State(*parts), named, sent.kept if self.clients.kept_type else None


@attrs.frozen(eq=False)
class ClientSide:
    """Runs client work, and drops a client whose report is not finite."""

    model: Model
    client_work: Callable[[Client], Report]
    batching: Batching
    is_weighted: bool
    kept_type: Type | None

    def at_client(self, given: Broadcast, examples: Sequence, own: ClientInputs) -> ClientOutputs:
        kept_type = self.kept_type or type_of({"personal": None, "state": None})
        kept = to_python(own.kept or (), kept_type)
        client = self._client(given, examples, own, kept)
        report = self.client_work(client)
        _check_report(report, client)
        with blaming("The report's `update` must be like `client.model.trainable`"):
            update, _ = self.model.split(conform(report.update, type_of(client.model.trainable)))
        personal = self.model.split(report.trained.params)[1]
        keeps = {"personal": personal if self.model.has_personal_weights else None}
        with blaming("The report's `state` must be like the process's `client_state`"):
            keeps = conform({**keeps, "state": report.state}, kept_type)
        value = update if report.extra is None else (update, report.extra)
        weight = jnp.where(client.num_examples > 0, report.weight, 0)
        changes = statistics.changes(given.model_state, report.trained.model_state)

        # A client that is dropped reports zeros, and keeps what it had.
        is_sound = is_finite((value, weight, changes, keeps))
        value, weight, changes, num_examples, totals = jax.tree.map(
            lambda leaf: jnp.where(is_sound, leaf, jnp.zeros_like(leaf)),
            (value, weight, changes, client.num_examples, report.trained.totals),
        )
        counted = jnp.float32(weight if self.is_weighted else 1)
        return ClientOutputs(
            value,
            weight,
            _mixed(client.key, _FOR_AGGREGATOR),
            changes,
            num_examples,
            Counts(totals, counted, dropped=jnp.int32(~is_sound)),
            kept=from_python(where(is_sound, keeps, kept), kept_type),
        )

    def _client(self, given: Broadcast, examples: Sequence, own: ClientInputs, kept: Any) -> Client:
        params, key = given.params, _mixed(given.key, own.id_hash)
        if self.model.has_personal_weights:
            params = filled(kept["personal"], params)
        return Client(
            model=self.model.with_weights(params, given.model_state),
            batches=self.batching.batches(examples, key, own.epochs),
            num_examples=self.batching.count_examples(examples),
            key=key,
            round=given.round,
            state=kept["state"],
            message=given.from_finalizer,
        )


@attrs.frozen(eq=False)
class ServerSide:
    """What the server does before the clients, and after them."""

    model: Model
    finalizer: Finalizer
    seed: int
    private_size: float | None  # The expected size of a cohort whose real one is a secret.

    def message_to_clients(self, held: Held) -> Broadcast:
        key = jax.random.fold_in(jax.random.key(self.seed, impl="threefry2x32"), held.round)
        message = self.finalizer.message(held.optimizer_state)
        return Broadcast(held.params, held.model_state, message, held.round, key)

    def at_server(self, held: Held, heard: Aggregated) -> tuple[Held, dict[str, Any]]:
        params, model_state = held.params, held.model_state
        shared, _ = self.model.split(self.model.with_weights(params, model_state).trainable)
        if self.private_size is not None:
            weight, metrics = self.private_size, {}
        else:
            weight = heard.counts.weight
            metrics = {**pooled(heard.counts.totals), "non_finite_clients": heard.counts.dropped}
        aggregate = Aggregate(heard.update, weight, held.round)
        done = self.finalizer.finalize(held.optimizer_state, shared, aggregate)
        if not isinstance(done, Finalized):
            raise TypeError(
                f"`finalize` must return a Finalized(state, params), got {describe(done)}."
            )
        if heard.changes is not None:
            stays = done.is_rejected | ~is_finite(heard.changes)
            model_state = where(stays, model_state, statistics.moved(model_state, heard.changes))
        with blaming("The finalizer's result"):
            new = Held(filled(done.params, params), model_state, done.state, held.round + 1)
            return conform(new, type_of(held)), {**metrics, **done.metrics}


def _check_report(report: Any, client: Client) -> None:
    if not isinstance(report, Report):
        raise TypeError(f"`client_work` must return a Report, got {describe(report)}.")
    if not isinstance(report.trained, Trained):
        raise TypeError(
            f"A report's `trained` is what local_train returns, got {describe(report.trained)}."
        )
    if report.state is None and client.state is not None:
        raise TypeError(
            "This process has a `client_state`, so a report needs a `state` to keep. "
            "To leave it as it is, give state=client.state."
        )


def _mixed(key: Any, bits: Any) -> jax.Array:
    """The key is random bits already, and `fold_in` would cost more than a small client's step."""
    mixed: jax.Array = jax.random.wrap_key_data(jax.random.key_data(key) ^ bits, dtype=key.dtype)
    return mixed
