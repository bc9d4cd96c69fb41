"""An open table: its parts, and where each column and row is in them."""

from __future__ import annotations

import contextlib
import gzip
import itertools
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from fedexec._wording import counted, listed, shown
from fedexec.data._tables import _sql
from fedexec.data._tables._csv import OPEN_QUOTE, CsvPart
from fedexec.data._tables._files import find_files, is_parquet, path_columns
from fedexec.data._tables._options import Format
from fedexec.data._tables._parts import Part, TypedPart
from fedexec.data._tables._text import Names, loosely, position_in
from fedexec.data._tables._text_file import ENCODING_ADVICE, TextFile

# Nothing is downloaded, and no data spills into the working folder.
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}


class Source:
    """Columns are numbered as in the first part, and found by name in the others."""

    def __init__(self, connection: Any, form: Format) -> None:
        self.connection, self.form = connection, form
        self.parts: list[Part] = []
        self.files: list[str] = []
        self.notes: list[str] = []
        self._from_paths: dict[str, list[str]] = {}
        self._names: dict[Part, Names] = {}

    def add_files(self, source: Any, keys: Sequence[Any], scratch: contextlib.ExitStack) -> None:
        self.files = find_files(source, self.notes)
        self._from_paths = path_columns(self.files)
        wanted = [key for key in keys if position_in(key) is None and not self._is_made_up(key)]
        for are_parquet, files in itertools.groupby(self.files, is_parquet):
            if are_parquet:
                self.add(TypedPart(self.connection, [*files]))
                continue
            left = [TextFile(file, self.form, scratch) for file in files]
            while left:
                self.add(part := CsvPart(self.connection, left, self.form, wanted))
                left, wanted = left[len(part.files) :], wanted or [*filter(None, part.header)]

    def _is_made_up(self, name: str) -> bool:
        made_up = {*map(loosely, [*self._from_paths, *(self.form.names or ())])}
        return loosely(name) in made_up or bool(re.fullmatch(r"column\d+", name))

    def add(self, part: Part) -> None:
        name = part.files[0] if part.files else "The frame"
        self._names[part] = Names(part.names, [*self._from_paths], name)
        if part.titles and not any(other.titles for other in self.parts):
            self.notes.append(
                f"Took {counted(len(part.titles), 'row')} above the header of {name} for a "
                f"title: {listed(part.titles, 1)}."
            )
        self.parts.append(part)

    @property
    def names(self) -> Names:
        return self._names[self.parts[0]]

    def cell(self, part: Part, column: int) -> tuple[str, bool]:
        """SQL for a column in this part, and whether it is stored as numbers."""
        names = self._names[part]
        index = column if part is self.parts[0] else names.find(self.names.all[column])
        if index in part.nested:
            raise ValueError(
                f"{names.source}: each cell of the column {shown(names.all[index])} holds several "
                "values. Give each a column, or leave it out with `exclude=`."
            )
        if index < names.width:
            return f"c{index}", index in part.numeric
        first = self.first_file(part)
        values = self._from_paths[names.all[index]][first : first + len(part.files)]
        return f"{_sql.literal(values)}[file_index::BIGINT + 1]", False

    def first_file(self, part: Part) -> int:
        return self.files.index(part.files[0]) if part.files else 0

    def locate(self, file: int) -> tuple[Part, int]:
        """The part that has this file, and the file's index there."""
        for part in self.parts:
            if file < len(part.files) or not part.files:
                break
            file -= len(part.files)
        return part, file

    def place(self, file: int, record: int, column: int | None = None) -> str:
        part, index = self.locate(file)
        name = self.files[file] if self.files else "The frame"
        where = f"{name}, row {part.row_number(index, record)}"
        return where if column is None else f"{where}, column {shown(self.names.all[column])}"

    def cells_at(self, file: int, record: int, column: int | None = None) -> tuple[Any, ...]:
        part, index = self.locate(file)
        cells = "COLUMNS('^c[0-9]+$')" if column is None else self.cell(part, column)[0]
        return part.run(f"SELECT {cells}", f"WHERE file_index = {index} LIMIT 1 OFFSET {record}")[0]


@contextlib.contextmanager
def opened(source: Any, form: Format, keys: Sequence[Any]) -> Iterator[Source]:
    """Opens a table in which these columns are wanted, and rewords DuckDB's errors."""
    import duckdb

    with contextlib.ExitStack() as scratch:
        table = Source(scratch.enter_context(duckdb.connect(config=_CONFIG)), form)
        table.connection.execute("SET enable_progress_bar = false")
        try:
            if hasattr(source, "columns"):
                table.add(TypedPart(table.connection, [], source))
            elif isinstance(source, str | os.PathLike | list | tuple):
                table.add_files(source, keys, scratch)
            else:
                raise TypeError(
                    "Expected a path, a pattern, a list of them, or a pandas or polars frame, "
                    f"got {type(source).__name__}."
                )
            yield table
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(str(error).partition("\n")[0]) from error
        except (duckdb.Error, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(_reworded(str(error), table.files)) from error


def _reworded(message: str, files: Sequence[str]) -> str:
    """DuckDB's advice names options that `read_table` does not have."""
    named = re.search(r"\n  file = (.*)", message)
    paths = {os.path.abspath(file): file for file in files}
    where = files[0] if len(files) == 1 else listed(files, 2) or "The frame"
    where = paths.get(named[1], where) if named else where
    where += "".join(f", row {row}" for row in re.findall(r"Error on Line: (\d+)", message)[:1])
    if "Invalid unicode" in message:
        return f"{where}: this is not utf-8 text. {ENCODING_ADVICE}"
    if "unterminated quote" in message:
        return f"{where}: {OPEN_QUOTE}"
    if "Maximum line size" in message:
        return f"{where}: a row is over 2 MB long, or {OPEN_QUOTE}"
    if "Expected Number of Columns" in message:
        return f"{where}: it has more cells than the table has columns. Correct the row."
    if "when sniffing" in message:
        return f"{where}: cannot make out a table. Give `delimiter=`, `skip=` or `encoding=`."
    return f"{where}: cannot be read: {message.splitlines()[0]}"
