"""Saying which client an error came from."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator

from fedexec.errors import ValueMismatchError
from fedexec.types import Member

_first_client = contextvars.ContextVar("fedexec_first_client", default=0)


@contextlib.contextmanager
def at_client(client: int) -> Iterator[None]:
    """Says which client an error in the block came from. It keeps its class and traceback."""
    try:
        yield
    except ValueMismatchError as error:
        error.client = _first_client.get() + client
        raise
    except Exception as error:
        error.add_note(f"Raised at client {_first_client.get() + client}.")
        raise


@contextlib.contextmanager
def clients_from(first: int) -> Iterator[None]:
    """For a run of clients from `first` on: has `at_client` count from the cohort's start."""
    token = _first_client.set(first)
    try:
        yield
    finally:
        _first_client.reset(token)


def for_each_client(apply: Callable[[Member], Member], clients: Iterable[Member]) -> list[Member]:
    results = []
    for client, member in enumerate(clients):
        with at_client(client):
            results.append(apply(member))
    return results
