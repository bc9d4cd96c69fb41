"""Deciding, from a table's first rows, which columns are read and as what."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from typing import Any

import attrs

from fedexec._wording import listed, shown
from fedexec.data._schema import Column, Schema
from fedexec.data._tables._files import FILE_COLUMN
from fedexec.data._tables._scan import Request, sample, too_many_categories
from fedexec.data._tables._source import Source
from fedexec.data._tables._text import are_numbers, clean_category

_ROW_ID = re.compile(
    r"(?i:|row ?(names?|id|number)?|index|__index_level_0__|unnamed: 0|(.*[\W_])?id)|.*[a-z]I[dD]"
)


@attrs.frozen
class Plan:
    client: int | None
    label: int | None
    features: Sequence[int]
    requests: Sequence[Request]
    declared: frozenset[int] = frozenset()


def plan_new(
    source: Source,
    client: int | None,
    label: int,
    features: Sequence[Any] | None,
    exclude: Sequence[Any],
    categorical: Sequence[Any],
    max_categories: int,
) -> Plan:
    names = source.names
    excluded, declared = {*map(names.find, exclude)}, frozenset(map(names.find, categorical))
    if features is None:
        excluded |= {label} if client is None else {client, label}
        excluded |= {i for i, n in enumerate(names.all) if i >= names.width and n == FILE_COLUMN}
    chosen = range(len(names.all)) if features is None else map(names.find, features)
    columns = [column for column in chosen if column not in excluded]
    _require_distinct(source, [client, label, *columns])
    cells = sample(source, [label, *columns])
    if features is None and any(cells.values()):
        columns = _without_useless(source, columns, cells)
    if not columns:
        raise ValueError(f"{names.source} has no column left to use as a feature.")

    texts = [c for c in [label, *columns] if c in declared or not are_numbers(cells[c])]
    if crowded := [c for c in texts if len({*map(clean_category, cells[c])}) > max_categories]:
        raise too_many_categories(source, crowded, max_categories)

    def request(column: int) -> Request:
        if column in texts:
            return Request(column, None, max_categories)
        dtype = "DOUBLE" if column == label else "FLOAT"
        return Request(column, dtype, has_underscores="_" in "".join(cells[column]))

    requests = [*_for_client(client), *map(request, [label, *columns])]
    return Plan(client, label, columns, requests, declared)


def plan_like(source: Source, client: int | None, label: int | None, schema: Schema) -> Plan:
    names = source.names
    if schema.width is not None and not source.parts[0].is_named:
        lacks_last = schema.label.name == f"column{names.width}" and label is None
        if names.width + lacks_last != schema.width:
            raise ValueError(
                f"{names.source} has {names.width} columns and no header, so they cannot be "
                f"matched with the {schema.width} that were trained on. Name them with `names=`."
            )
    columns = [names.find(feature.name) for feature in schema.features]
    _require_distinct(source, [client, label, *columns])

    def request(column: int, known: Column) -> Request:
        dtype = "DOUBLE" if column == label else "FLOAT"
        return Request(column, dtype if known.categories is None else None)

    requests = [*_for_client(client), *map(request, columns, schema.features)]
    requests += [] if label is None else [request(label, schema.label)]
    return Plan(client, label, columns, requests)


def _for_client(client: int | None) -> list[Request]:
    return [] if client is None else [Request(client, None)]


def _require_distinct(source: Source, columns: Sequence[int | None]) -> None:
    counts = collections.Counter(source.names.all[c] for c in columns if c is not None)
    for name in (name for name, count in counts.items() if count > 1):
        source.names.find(name)  # Raises if two columns have that name.
        raise ValueError(
            f"The column {shown(name)} is chosen twice. It is the client, the label or one feature."
        )


def _without_useless(
    source: Source, columns: Sequence[int], cells: dict[int, collections.Counter[str]]
) -> list[int]:
    """Leaves out empty columns, and row numbers, which give away the label of a sorted table."""
    header = [*source.parts[0].header, *source.names.all[source.names.width :]]
    has_header = source.parts[0].is_named
    empty = [column for column in columns if not cells[column]]
    numbering = [
        column
        for column in columns
        if has_header
        and _ROW_ID.fullmatch(header[column])
        and len(cells[column]) == cells[column].total() > 1
        and all(map(str.isdigit, cells[column]))
    ]
    for left_out, reason in [(empty, "as empty"), (numbering, "as row numbers")]:
        if left_out:
            names = listed(source.names.all[column] for column in left_out)
            source.notes.append(f"Left out {reason}: {names}.")
    return [column for column in columns if column not in empty and column not in numbering]
