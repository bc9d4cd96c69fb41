"""A learning process: a first state, and a round that the caller repeats."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import attrs
import jax
import numpy as np

from fedexec.aggregators import Aggregator, Privacy
from fedexec.data import ClientData, PoissonCohort
from fedexec.language import Computation, federated_computation, local_computation
from fedexec.learning._batching import Batching, element_type_of
from fedexec.learning._client import Client, Report
from fedexec.learning._finalizer import Finalizer
from fedexec.learning._messages import ClientInputs
from fedexec.learning._metrics import by_id
from fedexec.learning._model import Model
from fedexec.learning._round import ClientSide, Round, ServerSide
from fedexec.learning._state import ClientStates, State, flat_type, stored_in
from fedexec.learning._trees import filled
from fedexec.types import (
    TensorType,
    Type,
    at_clients,
    at_server,
    describe,
    from_member,
    stacked,
    to_member,
    type_of,
)


def _like(example: str, kind: type) -> Any:
    def check(_: Any, field: Any, value: Any) -> None:
        if not isinstance(value, kind):
            raise TypeError(f"`{field.name}` must be like {example}, got {describe(value)}.")

    return check


@attrs.frozen(eq=False)
class LearningProcess:
    """Client work, an aggregator and a finalizer. It trains on whichever executor is current.

    To replace a part, use `attrs.evolve(process, client_work=...)`.

    Attributes:
        client_work: A JAX function from a `Client` to a `Report`. A client whose report is not
            finite is dropped: its update and its weight are 0, and it keeps its old state.
        client_state: What each client keeps between rounds, as it is before its first.
        seed: With the round and a client's id, it decides that client's randomness.
        metrics_by_client: Whether the metrics have each client's own, under `by_client`.
    """

    model: Model = attrs.field(validator=_like("learning.Model(params, apply, loss)", Model))
    client_work: Callable[[Client], Report] = attrs.field(validator=attrs.validators.is_callable())
    batching: Batching = attrs.field(validator=_like("learning.Batching(batch_size=20)", Batching))
    aggregator: Aggregator = attrs.field(validator=_like("aggregators.mean()", Aggregator))
    finalizer: Finalizer = attrs.field(validator=_like("learning.Finalizer(...)", Finalizer))
    client_state: Any = None
    seed: int = 0
    metrics_by_client: bool = False

    def __attrs_post_init__(self) -> None:
        if not jax.tree.leaves(self.model.trainable):
            raise ValueError("The model has nothing to train: its weights are frozen or no floats.")
        if inspect.isfunction(self.client_state):
            raise TypeError(
                "`client_state` is the arrays that each client starts with, not a function."
            )
        leaks = {
            "a model with state, such as BatchNorm's statistics": self.model.has_statistics,
            "personal weights or client state": self._keeps_client_states,
            "metrics_by_client": self.metrics_by_client,
        }
        if self.aggregator.privacy and any(leaks.values()):
            raise ValueError(
                f"dp_mean cannot be used with {' or '.join(filter(leaks.get, leaks))}: that comes "
                "from the clients' data and gets no noise, so the epsilon would be false."
            )

    def initialize(self) -> State:
        """The state before the first round."""
        model = self.model
        shared, personal = model.split(model.trainable)
        parts = model.params, model.state, self._first_optimizer_state(shared)
        state = _copied(State(*parts, self.aggregator.initialize(type_of(shared)), np.int32(0)))
        if not self._keeps_client_states:
            return state  # type: ignore[no-any-return]
        kept = {"personal": personal if model.has_personal_weights else None}
        initial = _copied({**kept, "state": self.client_state})
        return attrs.evolve(state, client_states=ClientStates(initial))  # type: ignore[no-any-return]

    def next(self, state: State, cohort: ClientData) -> tuple[State, dict[str, Any]]:
        """Runs one round on a cohort, and returns the new state and the round's metrics."""
        if not isinstance(state, State):
            raise TypeError(f"Expected a state from initialize() or next(), got {describe(state)}.")
        one_round, privacy = self.round_for(element_type_of(cohort)), self.aggregator.privacy
        if privacy:
            _require_sampled(cohort, privacy, int(state.round))
        stored = stored_in(state, is_needed=self._keeps_client_states)
        if stored is not None and len({*cohort.ids}) < len(cohort):
            raise ValueError("A client that keeps state cannot be in one cohort twice.")
        inputs = ClientInputs(
            stacked(cohort.id_hashes),
            stacked(self.batching.epochs_of(cohort)) if self.batching.differs_by_client else None,
            None if stored is None else stored.members(cohort.ids),
        )
        new, metrics, kept = one_round(attrs.evolve(state, client_states=None), cohort, inputs)
        if stored is not None:
            new = attrs.evolve(new, client_states=stored.updated(zip(cohort, kept, strict=True)))
        if privacy:
            metrics |= {"epsilon": privacy.epsilon(new.aggregator_state), "delta": privacy.delta}
        return new, by_id(metrics, cohort)

    def model_at(self, state: State, client: Any = None) -> Model:
        """The trained model; given a client's id, with that client's personal weights."""
        params, stored = state.params, state.client_states
        if client is not None and stored is not None and self.model.has_personal_weights:
            params = filled(stored.get(client, stored.initial)["personal"], params)
        return self.model.with_weights(params, state.model_state)

    @functools.cached_property
    def round_for(self) -> Callable[[Type], Computation]:
        """From the type of an example to the federated computation of one round."""
        first = self.initialize()
        state_type = at_server(type_of(attrs.evolve(first, client_states=None)))
        kept_type = None if first.client_states is None else first.client_states.type
        inputs = ClientInputs(
            at_clients(TensorType(np.uint32, [2])),
            at_clients(np.int32) if self.batching.differs_by_client else None,
            kept_type and at_clients(flat_type(kept_type)),
        )
        model, privacy = self.model, self.aggregator.privacy
        is_weighted = self.aggregator.is_weighted
        clients = ClientSide(model, self.client_work, self.batching, is_weighted, kept_type)
        private_size = privacy.sampler.expected_size if privacy else None
        server = ServerSide(model, self.finalizer, self.seed, private_size)
        one_round = Round(clients, self.aggregator, server, self.metrics_by_client)

        @functools.cache
        def round_for(element: Type) -> Any:
            examples = clients.batching.examples_type(element, type_of(model.params))
            return federated_computation(state_type, examples, inputs)(one_round.run)

        return round_for

    @property
    def _keeps_client_states(self) -> bool:
        return self.client_state is not None or self.model.has_personal_weights

    @functools.cached_property
    def _first_optimizer_state(self) -> Any:
        initialize = self.finalizer.initialize
        return local_computation(lambda params: initialize(params))


def _copied(value: Any) -> Any:
    """NumPy values that share no memory with the model."""
    return from_member(to_member(value, type_of(value)), type_of(value))


def _require_sampled(cohort: ClientData, privacy: Privacy, number: int) -> None:
    if not (isinstance(cohort, PoissonCohort) and cohort.was_drawn(privacy.sampler, number)):
        raise ValueError(
            f"dp_mean's epsilon would be false: round {number} needs the cohort that its own "
            "sampler draws for that round, unchanged. Call process.next(state, "
            "sampler(state.round))."
        )
