"""What is kept of a table besides its numbers."""

from __future__ import annotations

from typing import Any

import attrs

from fedexec._wording import counted


def _optional_tuple(items: Any) -> tuple[str, ...] | None:
    return None if items is None else tuple(items)


@attrs.frozen
class Column:
    """A feature or a label."""

    name: str
    categories: tuple[str, ...] | None = attrs.field(default=None, converter=_optional_tuple)
    """The vocabulary, in the order of the codes; or None for a column of numbers."""
    mean: float = 0.0
    """What fills a gap in a column of numbers."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the one or more stacked inputs that it becomes."""
        if self.categories is None:
            return (self.name,)
        return tuple(f"{self.name}={category}" for category in self.categories)


@attrs.frozen
class Schema:
    """How a table's columns became arrays. With it, other rows are read in the same way."""

    client: str | None
    label: Column
    features: tuple[Column, ...]
    stack: bool
    width: int | None = None
    """The number of columns, if the table had no names for them."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """A name for each column of the stacked features."""
        return tuple(name for feature in self.features for name in feature.inputs)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return attrs.asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Schema:
        features = tuple(Column(**feature) for feature in fields["features"])
        return cls(**{**fields, "label": Column(**fields["label"]), "features": features})


@attrs.frozen
class TableReport:
    """What was read, and all that was left out or changed on the way. It prints as text."""

    files: int
    rows: int
    """The rows of data in the table, those that were dropped included."""
    dropped: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        source = f" from {counted(self.files, 'file')}" if self.files else ""
        return "\n".join([f"Read {counted(self.rows, 'row')}{source}.", *self.notes])
