"""One secure sum from start to end: its options, and the passing of its messages."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from fedexec.errors import require_count, require_extra
from fedexec.strategies._secure._graph import Graph, Parameters, choose_parameters, random_graph
from fedexec.strategies._secure._messages import PHASES, SecureAggregationError, Transcript
from fedexec.strategies._secure._ring import Layout
from fedexec.types import Array, describe, kind_of


@attrs.frozen
class SecureSumProtocol:
    """The protocol of Bonawitz et al. (2017), on the sparse graph of Bell et al. (2020).

    Attributes:
        min_clients: The fewest clients whose sum may be unmasked.
        max_dropout: The share of a cohort that may drop out, rounded up to whole clients.
        max_colluding: The share, rounded up, that may tell the server all that they know.
    """

    min_clients: int = 3
    max_dropout: float = 0.3
    max_colluding: float = 0.05

    def __attrs_post_init__(self) -> None:
        require_count("min_clients", self.min_clients, least=0)
        shares = self.max_dropout, self.max_colluding
        if not all(isinstance(s, numbers.Real) and s >= 0 for s in shares) or not sum(shares) < 1:
            raise ValueError(
                "`max_dropout` and `max_colluding` are shares of the cohort that add up to less "
                f"than 1, got {self.max_dropout!r} and {self.max_colluding!r}."
            )
        require_extra("secure", "cryptography", "Secure aggregation")

    def parameters(self, num_clients: int) -> Parameters:
        """The `degree`, `threshold` and `max_dropped` for a cohort of this size."""
        return choose_parameters(num_clients, self.max_dropout, self.max_colluding)

    def draw_graph(self, num_clients: int) -> Graph:
        """The neighbours of each client, drawn afresh for each sum."""
        return random_graph(num_clients, self.parameters(num_clients).degree)

    def run(
        self,
        inputs: Sequence[Array],
        moduli: Sequence[int],
        leaving: Mapping[str, Collection[int]] | None = None,
        transcript: Transcript | None = None,
    ) -> list[Array]:
        """The sum of each array's rows, modulo its modulus, over the clients that sent them.

        Args:
            inputs: Integer arrays, each with a row for each client.
            moduli: One for each array.
            leaving: For any of the phases "keys", "shares", "input" and "unmasking", the positions
                of the clients that send nothing from that phase on.
            transcript: An empty one, to be filled in even if the sum fails.
        """
        # These two import `cryptography`, which only a secure sum should have to wait for.
        from fedexec.strategies._secure._client import Client
        from fedexec.strategies._secure._server import Server

        count, layout = _layout_of(inputs, moduli)
        network = _Network(_checked(leaving or {}, count), transcript or Transcript())
        if count < self.min_clients:
            raise SecureAggregationError(
                f"A cohort of {count} is too small to hide a client: `min_clients` is "
                f"{self.min_clients}. Use a larger cohort, or lower `min_clients` for a test."
            )
        parameters = self.parameters(count)
        server = Server(self.draw_graph(count), parameters, layout, self.min_clients)
        clients = [
            Client(i, [array[i] for array in inputs], layout, parameters.threshold)
            for i in range(count)
        ]
        keys = network.collect("keys", range(count), lambda i: clients[i].advertise_keys())
        shares = network.ask("shares", server.relay_keys(keys), clients, Client.share_secrets)
        masked = network.ask("input", server.relay_shares(shares), clients, Client.mask_input)
        shown = network.ask("unmasking", server.add_inputs(masked), clients, Client.reveal_shares)
        return server.unmask(shown)


@attrs.frozen
class _Network:
    """Carries the messages, and records them. The server writes only to those who last replied."""

    leaving: dict[str, set[int]]
    transcript: Transcript

    def collect(
        self, phase: str, asked: Collection[int], reply_of: Callable[[int], Any]
    ) -> dict[int, Any]:
        replies = {i: reply_of(i) for i in asked if i not in self.leaving.get(phase, ())}
        self.transcript.received[phase] = replies
        return replies

    def ask(
        self, phase: str, messages: dict[int, Any], clients: list[Any], step: Callable[..., Any]
    ) -> dict[int, Any]:
        self.transcript.sent[phase] = messages
        return self.collect(phase, messages, lambda i: step(clients[i], messages[i]))


def _layout_of(inputs: Sequence[Array], moduli: Sequence[int]) -> tuple[int, Layout]:
    """The number of clients, and the layout of each one's input."""
    for array in inputs:
        if not (isinstance(array, np.ndarray) and array.ndim and kind_of(array.dtype) == "integer"):
            raise TypeError(
                f"`inputs` is a list of integer arrays with a client axis, got {describe(array)}."
            )
    if len(counts := {len(array) for array in inputs}) != 1:
        raise ValueError(f"`inputs` needs one number of clients in all arrays, got {[*counts]}.")
    if len(moduli) != len(inputs) or min(moduli) < 1:
        raise ValueError(f"`moduli` needs a positive integer for each array, got {moduli}.")
    shapes = tuple(array.shape[1:] for array in inputs)
    return counts.pop(), Layout(shapes, tuple(map(operator.index, moduli)))


def _checked(leaving: Mapping[str, Collection[int]], count: int) -> dict[str, set[int]]:
    for phase, clients in leaving.items():
        if phase not in PHASES:
            raise ValueError(f"There is no phase {phase!r}. The phases are: {', '.join(PHASES)}.")
        if strangers := set(clients).difference(range(count)):
            raise ValueError(f"`leaving` has client {strangers.pop()!r}, in a cohort of {count}.")
    return {phase: set(clients) for phase, clients in leaving.items()}
