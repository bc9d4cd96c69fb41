"""CSV files. DuckDB finds the delimiter and reads every cell as text; no row is left to it."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Sequence
from typing import Any

from fedexec._wording import counted, shown
from fedexec.data._tables import _sql
from fedexec.data._tables._header import find_header
from fedexec.data._tables._options import Format
from fedexec.data._tables._parts import Part
from fedexec.data._tables._text import clean
from fedexec.data._tables._text_file import TextFile

OPEN_QUOTE = "a quote is not closed. Correct the row, or give `quote=''` or `escape=`."
_HEAD = 200  # The header is among this many records.
_FORGIVING = {"strict_mode": False, "parallel": False}


class CsvPart(Part):
    """The first of `files`, and those after it that begin with the same lines."""

    def __init__(
        self, connection: Any, files: Sequence[TextFile], form: Format, wanted: Sequence[str]
    ) -> None:
        self.connection, self._files, self.files = connection, files[:1], [files[0].name]
        self._sniff(form)
        records = self._head(form.skip, _HEAD)
        head = [[*map(clean, cells)] for cells in records]
        position = find_header(head, form, wanted, self.files[0])
        count = 0 if position is None else position + 1
        # `skip` counts empty lines, which a scan passes over.
        self._skip = form.skip + count
        while count and self._head(self._skip, 2) not in (records[count:][:2], []):
            self._skip += 1
        skipped = [*self._head(0, form.skip), *records[:count]] if form.skip else records[:count]
        self._lines_above = self._skip + "".join(itertools.chain(*skipped)).count("\n")
        self.titles = [next(filter(None, cells)) for cells in head[:count][:-1] if any(cells)]
        self.is_named, self._is_counted = bool(count or form.names), False
        self._lay_out(head[count - 1] if count else None, [*filter(any, head[count:])], form)
        first = files[0].first_lines(self._lines_above if count else 0)
        self._files = [*itertools.takewhile(lambda f: f.first_lines(len(first)) == first, files)]
        self.files = [file.name for file in self._files]

    def _sniff(self, form: Format) -> None:
        self._options: dict[str, Any] = {"comment": "", "null_padding": True}
        # Even `skip=0` would stop the sniffer from looking below a title.
        given = {"delim": form.delimiter, "skip": form.skip}
        sniffing = {**self._options, **{name: value for name, value in given.items() if value}}
        sniffing |= {"all_varchar": True, "sample_size": _HEAD, "parallel": False}
        delimiter, self._fields = self.connection.execute(
            "SELECT Delimiter, len(Columns) "
            f"FROM sniff_csv({_sql.paths([self._files[0].path])[1:-1]}, {_listed(sniffing)})"
        ).fetchone()
        escape = form.quote if form.escape is None else form.escape
        self._options |= {"delim": delimiter, "quote": form.quote, "escape": escape}

    def _head(self, skip: int, count: int) -> list[list[str]]:
        scan = self._scan(self._files[:1], skip=skip, **_FORGIVING)
        records = self.connection.execute(f"FROM {scan} LIMIT {count}").fetchall()
        return [[cell for cell in cells if cell is not None] for cells in records]

    def _lay_out(self, header: list[str] | None, rows: list[list[str]], form: Format) -> None:
        lengths = collections.Counter(map(len, rows)).most_common(1)
        usual = lengths[0][0] if lengths else len(header or ())
        names = [*(form.names or header or [""] * usual)]
        # The rows, or the header, may all end in a delimiter that the other lacks.
        if not any(names[usual:]) and not any(any(cells[len(names) :]) for cells in rows):
            names = names[:usual] + [""] * (usual - len(names))
        if form.names and len(names) != usual:
            raise ValueError(f"`names=` has {len(names)}, but {self.files[0]} has {usual} columns.")
        self.header, self._fields, self._header_cells = names, len(names), header or []

    def _state(self) -> str:
        """SQL for what a record is. The cheap tests come first, and settle nearly every one."""
        cells = [f"c{index}" for index in range(self._fields + 1)]
        joined = f"concat({', '.join(cells)})"
        is_ragged = f"{cells[-2]} IS NULL OR {cells[-1]} IS NOT NULL"
        # Files that were joined end to end repeat their header.
        header = [*zip(cells, map(_sql.literal, self._header_cells[:50]), strict=False)]
        is_header = "CASE" + "".join(f" WHEN {cell} <> {name} THEN false" for cell, name in header)
        return f"""CASE
            WHEN if(c0 >= '!' AND c0 < '~', false, {_sql.trimmed(joined)} = '') THEN {_sql.EMPTY}
            WHEN {is_ragged} THEN {_sql.RAGGED}
            WHEN {f"{is_header} ELSE true END" if header else "false"} THEN {_sql.EMPTY}
            ELSE {_sql.DATA} END"""

    def _scan(self, files: Sequence[TextFile], **options: Any) -> str:
        # One column too many, and no cell that reads as NULL, make a record's length visible.
        columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(self._fields + 1))
        fixed = {"auto_detect": False, "header": False, "hive_partitioning": False}
        fixed |= {"allow_quoted_nulls": False}
        options = {**self._options, **fixed, "nullstr": "\n", **options}
        paths = _sql.paths([file.path for file in files])
        return f"read_csv({paths}, columns={{{columns}}}, {_listed(options)})"

    def _records(self) -> str:
        scan = self._scan(self._files, skip=self._skip)
        return f"SELECT *, file_index, {self._state()} AS state FROM {scan}"

    def run(self, select: str, rest: str = "") -> list[tuple[Any, ...]]:
        import duckdb

        try:
            rows = super().run(select, rest)
        except duckdb.Error as error:
            # Both cures are slow, so they wait until a file turns out to need them.
            originals = [file for file in self._files if file.path == file.name]
            if "parallel scanner" in str(error) and "parallel" not in self._options:
                self._options["parallel"] = False  # A cell holds a line break.
            elif re.search("invalid state|unterminated quote", str(error)) and originals:
                for file in originals:  # The line ends may change further down.
                    file.rewrite()
            else:
                raise
            return self.run(select, rest)
        if "parallel" in self._options and not self._is_counted:
            self._is_counted = True
            self._require_every_line()
        return rows

    def _require_every_line(self) -> None:
        """At a quote that is never closed, the serial reader ends the file without a word."""
        breaks = "len(regexp_extract_all(concat_ws('.', *COLUMNS('^c[0-9]+$')), '[\\r\\n]+'))"
        found = self.run(f"SELECT file_index, count(*), sum(1 + {breaks})", "GROUP BY file_index")
        read = {file: counts for file, *counts in found}
        lines = self._scan(self._files, skip=self._lines_above, quote="", escape="", **_FORGIVING)
        query = f"SELECT file_index, count(*) FROM {lines} GROUP BY file_index"
        for file, count in self.connection.execute(query).fetchall():
            records, spanned = read.get(file, (0, 0))
            if spanned < count:
                row = self._skip + records  # Empty lines above it are not counted.
                raise ValueError(f"{self.files[file]}, near row {row}: {OPEN_QUOTE}")

    def row_number(self, file: int, record: int) -> int:
        """The row as a spreadsheet numbers it: from 1, with titles and empty rows."""

        def records_after(skip: int) -> int:
            scan = self._scan(self._files[file : file + 1], skip=skip)
            return int(self.connection.execute(f"SELECT count(*) FROM {scan}").fetchone()[0])

        row, wanted = self._skip + record + 1, records_after(self._skip) - record - 1
        while (short := records_after(row) - wanted) > 0:
            row += short
        return row

    def describe_ragged(self, cells: Sequence[Any]) -> str:
        count = sum(cell is not None for cell in cells)
        has = f"more than {self._fields} cells" if count > self._fields else counted(count, "cell")
        return (
            f"it has {has}, where the table has {self._fields} columns separated by "
            f"{shown(self._options['delim'])}. Correct the row; or give `delimiter=`, or `skip=` "
            "for rows above the table."
        )


def _listed(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_sql.literal(value)}" for name, value in options.items())
