"""The errors that fedexec raises. Each is also the built-in error that a caller would catch."""

import contextlib
import importlib.util
import numbers
from collections.abc import Iterator
from typing import Any


class FederatedTypeError(TypeError):
    """A type, a placement or a traced value is used in a way that it does not allow."""


class FederatedOverflowError(OverflowError, ValueError):
    """An integer total does not fit its dtype."""


class KeyOutOfRangeError(ValueError, IndexError):
    """A key of `federated_select` lies outside `[0, max_key]` or outside the table."""


class ImpureFunctionError(ValueError):
    """A local computation depends on something that changes and is not an argument."""


class ValueMismatchError(FederatedTypeError):
    """A value is not of its declared type. Each level that it passes through adds where."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.subject = ""
        self.client: int | None = None
        self.path = ""

    def __str__(self) -> str:
        places = [
            self.subject,
            "" if self.client is None else f"client {self.client}",
            self.path and f"field `{self.path.removeprefix('.')}`",
        ]
        where = ", ".join(filter(None, places))
        return f"{where}: {self.args[0]}" if where else str(self.args[0])


class NumberDoesNotFitError(ValueMismatchError, FederatedOverflowError):
    """A number is of the declared kind, but too large for the declared dtype."""


@contextlib.contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Says whose value a mismatch is about."""
    try:
        yield
    except ValueMismatchError as error:
        error.subject = error.subject or subject
        raise


def require_count(name: str, count: Any, least: int = 1) -> None:
    if not isinstance(count, numbers.Integral) or int(count) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, got {count!r}.")


def require_extra(extra: str, package: str, subject: str) -> None:
    """Raises, with the command that installs it, if an optional package is missing."""
    if importlib.util.find_spec(package) is None:
        message = f"{subject} needs {package}: pip install 'fedexec[{extra}]'"
        raise ModuleNotFoundError(message, name=package)
