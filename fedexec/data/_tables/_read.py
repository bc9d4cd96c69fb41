"""`read_table` and `read_features`."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from fedexec._wording import listed, shown
from fedexec.data._client_data import ClientData
from fedexec.data._runs import grouped
from fedexec.data._schema import Schema, TableReport
from fedexec.data._tables._encode import (
    arrange,
    check_missing,
    encode,
    learn_column,
    rows_to_keep,
    tidy_categories,
)
from fedexec.data._tables._options import Format, ReadOptions, as_tuple
from fedexec.data._tables._plan import Plan, plan_like, plan_new
from fedexec.data._tables._scan import Records, Text, scan
from fedexec.data._tables._source import Source, opened
from fedexec.data._tables._text import clean
from fedexec.types import Array

Key = str | int
Missing = Literal["error", "drop", "fill"] | float
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_LOG = logging.getLogger("fedexec.data")


def read_table(
    source: Any,
    *,
    client: Key | None,
    label: Key,
    features: Iterable[Key] | Key | None = None,
    exclude: Iterable[Key] | Key = (),
    categorical: Iterable[Key] | Key = (),
    missing: Missing = "error",
    stack: bool = True,
    max_categories: int = 100,
    like: Schema | None = None,
    **options: Unpack[ReadOptions],
) -> ClientData:
    """Reads a table as each client's `(features, label)`, with a `.schema` and a `.report`.

    A column goes by its name, or by its position from 0. Rows keep their order within a client.

    Args:
        source: A CSV or Parquet file, a pattern, a folder, a list of those, or a pandas or polars
            frame. Folders named `key=value` become columns.
        client: The column of ids. "filename" makes each file a client, and None the whole table.
        label: Text becomes classes, and whole numbers are int32.
        features: By default all other columns, but for empty ones and row numbers.
        exclude: Columns that are not features.
        categorical: Columns that hold categories, however they look.
        missing: Refuse gaps, "drop" their rows, or "fill" them with the column's mean or with a
            number that you give. A row with no label is dropped, never filled.
        stack: One float32 matrix, with categories one-hot; or else a dict by name, with codes.
        max_categories: A column of text with more is refused.
        like: An earlier table's `schema`, whose features, vocabularies and means are used.
        options: How the files were saved: `encoding`, `delimiter`, `quote`, `escape`,
            `decimal`, `thousands`, `header`, `skip`, `names` and `na_values`.
    """
    check_missing(missing)
    chosen = None if features is None else as_tuple(features)
    exclude, categorical = as_tuple(exclude), as_tuple(categorical)
    if like and (chosen is not None or exclude or categorical):
        raise ValueError("`like=` settles the features, so they cannot be chosen as well.")
    keys = [key for key in (client, label) if key is not None]
    keys += [f.name for f in like.features] if like else [*(chosen or ()), *exclude, *categorical]
    with opened(source, Format(**options), keys) as table:
        ids_at = None if client is None else table.names.find(client)
        label_at = table.names.find(label)
        if like:
            plan = plan_like(table, ids_at, label_at, like)
        else:
            plan = plan_new(table, ids_at, label_at, chosen, exclude, categorical, max_categories)
        records, keep = _read(table, plan, missing)
        schema = like or _learn_schema(records, plan, keep, max_categories, stack)
        ids, sizes, rows = _clients(records, ids_at, keep)
        labels = encode(records, label_at, schema.label, keep, missing, is_label=True).take(rows)
        x = _features(records, plan, schema, keep, rows, missing)
        report = _report(records, keep)
    del records  # Its columns need not be in memory beside the packed copy.
    return ClientData.from_packed(ids, sizes, (x, _narrowed(labels)), schema=schema, report=report)


def read_features(
    source: Any, like: Schema, *, missing: Missing = "error", **options: Unpack[ReadOptions]
) -> tuple[Any, Array, TableReport]:
    """Reads new rows, which need no client or label, as an earlier table's features.

    Returns:
        The features, in the table's order; each row's position among the table's rows of data,
        which has holes where rows were dropped; and a report.
    """
    check_missing(missing)
    with opened(source, Format(**options), [feature.name for feature in like.features]) as table:
        plan = plan_like(table, None, None, like)
        records, keep = _read(table, plan, missing)
        x = _features(records, plan, like, keep, np.flatnonzero(keep), missing)
        return x, np.flatnonzero(keep[records.is_data]), _report(records, keep)


def _read(table: Source, plan: Plan, missing: Missing) -> tuple[Records, Array]:
    records = scan(table, plan.requests)
    tidy_categories(records, [column for column in records.columns if column != plan.client])
    if plan.client is not None:
        records.columns[plan.client] = records.columns[plan.client].mapped(clean)
    return records, rows_to_keep(records, missing, plan.label)


def _learn_schema(records: Records, plan: Plan, keep: Array, limit: int, stack: bool) -> Schema:
    label, *features = (
        learn_column(records, column, keep, limit, column in plan.declared)
        for column in [plan.label, *plan.features]
        if column is not None
    )
    names = records.source.names
    client = None if plan.client is None else names.all[plan.client]
    width = None if records.source.parts[0].is_named else names.width
    return Schema(client, label, tuple(features), stack, width)


def _clients(records: Records, column: int | None, keep: Array) -> tuple[list[str], Array, Array]:
    """The ids in order of appearance, their sizes, and the rows in order of client."""
    rows = np.flatnonzero(keep)
    if column is None:
        return ["all"], np.array([len(rows)]), rows
    text: Text = records.columns[column]
    owners = text.codes if keep.all() else text.codes[rows]
    sizes = np.bincount(owners, minlength=len(text.values))
    last = text.values[owners[-1]]
    if _TOTAL.fullmatch(last) and sizes[owners[-1]] <= len(np.unique(records.files)):
        place, _ = records.first(text.where(last.__eq__) & keep, column)
        raise ValueError(f"{place}: {shown(last)} looks like a row of totals. Delete the row.")
    ids = [id_ for id_, size in zip(text.values, sizes.tolist(), strict=True) if size]
    _note_ids(records, text, ids, keep)
    return ids, sizes[sizes > 0], grouped(owners) if keep.all() else rows[grouped(owners)]


def _note_ids(records: Records, text: Text, ids: Sequence[str], keep: Array) -> None:
    notes, kept = records.source.notes, {*ids}
    if (is_dropped := records.is_data & ~keep).any():
        lost = [id_ for id_ in text.counts(is_dropped) if id_ and id_ not in kept]
        notes += [f"Clients with no row left: {listed(lost)}."] if lost else []
    if marked := [id_ for id_ in records.source.form.na_values or () if id_ and id_ in kept]:
        notes.append(f"Kept as client ids, though they mark gaps elsewhere: {listed(marked)}.")


def _features(
    records: Records, plan: Plan, schema: Schema, keep: Array, rows: Array, missing: Missing
) -> Any:
    pairs = zip(plan.features, schema.features, strict=True)
    arrays = [encode(records, column, known, keep, missing) for column, known in pairs]
    return arrange(schema.features, arrays, rows, schema.stack)


def _narrowed(labels: Array) -> Array:
    if max(labels.max(), -labels.min()) > np.finfo(np.float32).max:
        raise ValueError(f"The label {abs(labels).max():g} does not fit float32.")
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int32)
    return whole if np.array_equal(whole, labels) else labels.astype(np.float32)


def _report(records: Records, keep: Array) -> TableReport:
    rows, notes = int(records.is_data.sum()), tuple(records.source.notes)
    for note in notes:
        _LOG.warning("%s", note)
    return TableReport(len(records.source.files), rows, rows - int(keep.sum()), notes)
