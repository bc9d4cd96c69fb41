"""Finding a table's files, and the columns that their paths hold."""

import glob
import os
import pathlib
import re
import urllib.parse
from collections.abc import Sequence
from typing import Any

from fedexec._wording import counted, listed
from fedexec.data._tables._options import as_tuple
from fedexec.data._tables._text import natural_order

FILE_COLUMN = "filename"
_SUFFIX = re.compile(r"\.(csv|tsv|psv|tab|txt|dat|data|parquet|pq)(\.gz)?$|\.gz$", re.IGNORECASE)


def find_files(source: Any, notes: list[str]) -> list[str]:
    """The files of one or more paths, patterns or folders, each once."""
    files = [file for each in as_tuple(source) for file in _files_of(os.fspath(each), notes)]
    files = [*{os.path.abspath(file): file for file in files}.values()]
    if empty := [file for file in files if not os.path.getsize(file)]:
        notes.append(f"Passed over {counted(len(empty), 'empty file')}: {listed(empty, 3)}.")
    if len(empty) == len(files):
        raise ValueError(f"{listed(files, 3) or 'The list of files'} is empty.")
    if workbooks := [file for file in files if re.search(r"\.(xls.?|ods)$", file.lower())]:
        raise ValueError(f"{workbooks[0]} is a workbook. Save the sheet as CSV.")
    return [*filter(os.path.getsize, files)]


def _files_of(source: str, notes: list[str]) -> list[str]:
    source = os.path.expanduser(source)
    paths = [source] if os.path.exists(source) else glob.glob(source, recursive=True)
    files = [*filter(os.path.isfile, paths)]
    found = [
        str(path)
        for folder in map(pathlib.Path, filter(os.path.isdir, paths))
        for name in glob.glob("**", root_dir=folder, recursive=True)
        # Spark and its kin leave `_SUCCESS` and the like beside the data.
        if (path := folder / name).is_file() and not re.search(r"(^|[/\\])_[^=]*$", name)
    ]
    tables = [*filter(_SUFFIX.search, found)] or found
    if others := sorted({*found} - {*tables, *files}):
        notes.append(f"Passed over {counted(len(others), 'other file')}: {listed(others, 3)}.")
    if not files and not tables:
        raise FileNotFoundError(f"There is no file at {source}.")
    return sorted([*files, *tables], key=natural_order)


def is_parquet(file: str) -> bool:
    return file.lower().endswith((".parquet", ".pq"))


def path_columns(files: Sequence[str]) -> dict[str, list[str]]:
    """A value for each file: of each `key=value` folder, and of its own name."""
    keys = [_hive_keys(file) for file in files]
    names = dict.fromkeys(name for own in keys for name in own)
    columns = {name: [own.get(name, "") for own in keys] for name in names}
    paths = [*map(os.path.abspath, files)]
    root = os.path.commonpath([*map(os.path.dirname, paths)])
    whole = [path[len(root) :].replace(os.sep, "/").lstrip("/") for path in paths]
    stems = [_SUFFIX.sub("", name) for name in whole]
    return {FILE_COLUMN: stems if len({*stems}) == len(stems) else whole, **columns}


def _hive_keys(file: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in file.split(os.sep)[:-1] if "=" in part[1:])
    return {
        urllib.parse.unquote(key): urllib.parse.unquote(value).replace(
            "__HIVE_DEFAULT_PARTITION__", ""
        )
        for key, value in pairs
    }
