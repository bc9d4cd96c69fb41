"""One pass over a table, which turns each chosen column into numbers or codes."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from fedexec._wording import listed, shown
from fedexec.data._tables import _sql
from fedexec.data._tables._parts import Part
from fedexec.data._tables._source import Source
from fedexec.data._tables._text import clean
from fedexec.types import Array

_SAMPLE = 1000


@attrs.frozen
class Request:
    column: int
    dtype: str | None
    """DuckDB's type for a column of numbers, or None for text."""
    most_values: int | None = None
    has_underscores: bool = False


@attrs.frozen(eq=False)
class Text:
    """A column of text, in which each distinct value is held once."""

    codes: Array
    values: Sequence[str]

    def mapped(self, function: Callable[[str], str]) -> Text:
        """`function` of each cell. Values that become equal are merged."""
        merged: dict[str, int] = {}
        codes = [merged.setdefault(function(value), len(merged)) for value in self.values]
        is_same = len(merged) == len(self.values)
        return Text(self.codes if is_same else np.array(codes, np.int32)[self.codes], [*merged])

    def where(self, test: Callable[[str], bool]) -> Array:
        passes = np.fromiter(map(test, self.values), bool)
        return passes[self.codes] if passes.any() else np.zeros(len(self.codes), bool)

    def counts(self, keep: Array) -> dict[str, int]:
        counts = np.bincount(self.codes[keep], minlength=len(self.values)).tolist()
        return {value: count for value, count in zip(self.values, counts, strict=True) if count}


@attrs.frozen(eq=False)
class Records:
    """Every record of a table. In a column of numbers, a gap is NaN."""

    source: Source
    files: Array
    is_data: Array
    columns: dict[int, Any]

    def _at(self, position: int) -> tuple[int, int]:
        file = int(self.files[position])
        return file, position - int(np.searchsorted(self.files, file))

    def first(self, rows: Array, column: int | None = None) -> tuple[str, Any]:
        """Where the first of these rows is, and its cell in `column`, or all its cells."""
        at = self._at(int(rows.argmax()))
        cells = self.source.cells_at(*at, column)
        return self.source.place(*at, column), cells if column is None else cells[0]


def sample(source: Source, columns: Sequence[int]) -> dict[int, collections.Counter[str]]:
    """The first cells of each column that are not gaps. It has none only if it is all gaps."""
    found: dict[int, collections.Counter[str]] = {c: collections.Counter() for c in columns}

    def add(part: Part, chosen: Sequence[int], condition: str = "true") -> int:
        cells = ", ".join(f"coalesce({source.cell(part, c)[0]}::VARCHAR, '')" for c in chosen)
        rest = f"WHERE state = {_sql.DATA} AND {condition} LIMIT {_SAMPLE}"
        rows = part.run(f"SELECT {cells}", rest)
        for column, values in zip(chosen, zip(*rows, strict=True), strict=False):
            found[column].update(filter(lambda cell: cell not in gaps, map(clean, values)))
        return len(rows)

    gaps, count = source.form.gaps(), 0
    for part in source.parts:
        if count < _SAMPLE:
            count += add(part, columns)
        for column in [c for c in columns if not found[c] and count >= _SAMPLE]:
            add(part, [column], f"NOT {_sql.is_gap(source.cell(part, column)[0], gaps)}")
    return found


def scan(source: Source, requests: Sequence[Request]) -> Records:
    """Reads the table once, and refuses a row of the wrong length or a cell that is no number."""
    run = source.connection.execute
    types = ", ".join(f"v{r.column} {r.dtype or 'VARCHAR'}" for r in requests)
    run(f"CREATE TABLE cells (file UINTEGER, state UTINYINT, {types})")
    for part in source.parts:
        values = ", ".join(_value(source, part, request) for request in requests)
        part.run(
            f"INSERT INTO cells SELECT file_index + {source.first_file(part)}, state, {values}"
        )
    vocabularies = {r.column: _vocabulary(source, r) for r in requests if not r.dtype}
    outputs = (
        f"v{r.column}" if r.dtype else f"enum_code(v{r.column}::values{r.column})" for r in requests
    )
    files, states, *arrays = (
        run(f"SELECT file, state, {', '.join(outputs)} FROM cells").fetchnumpy().values()
    )
    run("DROP TABLE cells")
    columns: dict[int, Any] = {
        r.column: array if r.dtype else Text(array, vocabularies[r.column])
        for r, array in zip(requests, arrays, strict=True)
    }
    records = Records(source, files, states == _sql.DATA, columns)
    if (is_ragged := states == _sql.RAGGED).any():
        place, cells = records.first(is_ragged)
        part = source.locate(int(files[is_ragged.argmax()]))[0]
        raise ValueError(f"{place}: {part.describe_ragged(cells)}")
    if not records.is_data.any():
        raise ValueError(f"{source.names.source} has no rows of data.")
    for column in (request.column for request in requests if request.dtype):
        if (is_bad := np.isinf(columns[column]) & records.is_data).any():
            raise not_a_number(source, column, *records.first(is_bad, column))
    return records


def _value(source: Source, part: Part, request: Request) -> str:
    cell, is_numeric = source.cell(part, request.column)
    if request.dtype is None:
        return f"coalesce({cell}::VARCHAR, '')"
    if is_numeric:
        return _sql.number(cell, cell, request.dtype, source.form)
    digits = _sql.digits(f"{cell}::VARCHAR", source.form, request.has_underscores)
    return _sql.number(cell, digits, request.dtype, source.form)


def _vocabulary(source: Source, request: Request) -> list[str]:
    """Makes an enum of a column's values, so that only their codes reach Python."""
    run, cell, name = source.connection.execute, f"v{request.column}", f"values{request.column}"
    # Spaces and spellings may yet merge some values, so this only bounds the work.
    most = 2**32 if request.most_values is None else 10 * request.most_values + 100
    distinct = f"SELECT {cell} FROM cells GROUP BY {cell} ORDER BY min(rowid) LIMIT {most}"
    run(f"CREATE TYPE {name} AS ENUM ({distinct})")
    values: list[str] = run(f"SELECT enum_range(NULL::{name})").fetchone()[0]
    if len(values) == most:
        raise too_many_categories(source, [request.column], request.most_values)
    return values


def too_many_categories(source: Source, columns: Sequence[int], limit: int | None) -> ValueError:
    names = listed((source.names.all[column] for column in columns), 20)
    return ValueError(
        f"{source.names.source}: there are more than {limit:,} categories in {names}. Leave such "
        "a feature out with `exclude=`, or raise `max_categories=`."
    )


def not_a_number(source: Source, column: int, place: str, cell: Any) -> ValueError:
    text = str(cell).strip()
    advice = "If it marks a gap, add it to `na_values=`; if the column holds categories, name it in"
    advice += " `categorical=`; or leave the column out with `exclude=`."
    if text.lower().lstrip("+-") in ("inf", "infinity") or not isinstance(cell, str):
        return ValueError(f"{place}: {shown(text)} is not a finite 32-bit number. {advice}")
    if text.strip("+-0123456789.,;' \xa0\u202f") == "" and any(map(str.isdigit, text)):
        advice = (
            "Say how numbers are written with `decimal=` and `thousands=`, or name the column in "
            "`categorical=`." + " The file may also need `delimiter=';'`." * (";" in text)
        )
    return ValueError(f"{place}: {shown(text)} is not a number, in a column of numbers. {advice}")
