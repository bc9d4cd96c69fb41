"""From records to arrays: gaps, vocabularies and stacking."""

from __future__ import annotations

import numbers
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fedexec._wording import counted, listed, shown
from fedexec.data._schema import Column
from fedexec.data._tables._scan import Records, Text, not_a_number, too_many_categories
from fedexec.data._tables._text import (
    are_numbers,
    clean_category,
    looks_like_number,
    loosely,
    natural_order,
)
from fedexec.types import Array

_BLOCK_CELLS = 2**18  # Rows are stacked in blocks that stay in the processor's cache.


def check_missing(missing: Any) -> None:
    is_number = isinstance(missing, numbers.Real) and not isinstance(missing, bool)
    if not is_number and missing not in ("error", "drop", "fill"):
        raise ValueError(f"`missing=` takes 'error', 'drop', 'fill' or a number, got {missing!r}.")


def tidy_categories(records: Records, columns: Sequence[int]) -> None:
    """Cleans the text among these columns. A gap becomes the empty category."""
    gaps = {*map(clean_category, records.source.form.gaps(in_text=True))}
    for column in columns:
        if isinstance(text := records.columns[column], Text):
            records.columns[column] = text.mapped(clean_category).mapped(
                lambda value: "" if value in gaps else value
            )


def rows_to_keep(records: Records, missing: Any, label: int | None) -> Array:
    """Refuses, drops or notes the gaps. A label is never filled in."""
    source, keep = records.source, records.is_data.copy()
    gaps = {
        column: rows
        for column, cells in records.columns.items()
        if (rows := _gaps_in(cells) & records.is_data).any()
    }
    if gaps and missing == "error":
        column = min(gaps, key=lambda column: gaps[column].argmax())
        place, cell = records.first(gaps[column], column)
        is_marked = isinstance(cell, str) and cell.strip()
        may_be_value = is_marked and isinstance(records.columns[column], Text)
        raise ValueError(
            f"{place}: a gap{f' ({shown(cell)})' if is_marked else ''}; the table has "
            f"{sum(rows.sum() for rows in gaps.values()):,} in all. Give `missing='drop'` or "
            f"`missing='fill'`{', or `na_values=` without it' if may_be_value else ''}."
        )
    dropping = {c: rows for c, rows in gaps.items() if missing == "drop" or c == label}
    for rows in dropping.values():
        keep &= ~rows
    if not keep.any():
        raise ValueError(f"Every row has a gap: {_tally(records, dropping)}.")
    if dropping:
        count = counted(records.is_data.sum() - keep.sum(), "row")
        source.notes.append(f"Dropped {count} with gaps: {_tally(records, dropping)}.")
    if filling := {c: kept for c, rows in gaps.items() if (kept := rows & keep).any()}:
        source.notes.append(f"Gaps to fill: {_tally(records, filling)}.")
    return keep


def _gaps_in(cells: Array | Text) -> Array:
    return cells.where(lambda value: not value) if isinstance(cells, Text) else np.isnan(cells)


def _tally(records: Records, gaps: dict[int, Array]) -> str:
    names = records.source.names.all
    return ", ".join(f"{rows.sum():,} in {shown(names[column])}" for column, rows in gaps.items())


def learn_column(
    records: Records, column: int, keep: Array, limit: int, is_declared: bool
) -> Column:
    """A column's mean, or its vocabulary. Text that may be a mistake is refused unless declared."""
    source, cells = records.source, records.columns[column]
    name = source.names.all[column]
    if not isinstance(cells, Text):
        known = keep & ~np.isnan(cells)
        values = cells if known.all() else cells[known]
        return Column(name, mean=float(values.mean(dtype=np.float64)) if len(values) else 0.0)
    counts = cells.counts(keep)
    written = {value: count for value, count in counts.items() if value}
    if not is_declared and written and are_numbers(written):  # Its first rows hid that.
        is_text = cells.where(lambda value: value != "" and not looks_like_number(value))
        raise not_a_number(source, column, *records.first(is_text & keep, column))
    if len(written) > limit:
        raise too_many_categories(source, [column], limit)
    spellings: dict[str, str] = {}
    for value in sorted(written, key=written.__getitem__, reverse=True):
        if not is_declared and (usual := spellings.setdefault(loosely(value), value)) != value:
            place, _ = records.first(cells.where(value.__eq__), column)
            raise ValueError(
                f"{place}: {shown(value)} looks like another spelling of {shown(usual)}. Correct "
                "it, or name the column in `categorical=` to keep the two apart."
            )
    return Column(name, tuple(sorted(counts, key=natural_order)))


def encode(
    records: Records, column: int, known: Column, keep: Array, missing: Any, is_label: bool = False
) -> Array:
    """A column's numbers, or its codes. An unseen category has the code after the last."""
    cells = records.columns[column]
    if known.categories is None:
        fill = known.mean if isinstance(missing, str) else missing
        gaps = np.isnan(cells)
        return np.where(gaps, cells.dtype.type(fill), cells) if gaps.any() else np.asarray(cells)
    exact, unseen = {value: i for i, value in enumerate(known.categories)}, len(known.categories)
    loose = {loosely(value): code for value, code in exact.items()}
    lookup = [exact.get(value, loose.get(loosely(value), unseen)) for value in cells.values]
    codes: Array = np.array(lookup, np.int32)[cells.codes]
    if (is_new := (codes == unseen) & keep).any():
        if is_label:
            place, cell = records.first(is_new, column)
            raise ValueError(
                f"{place}: {shown(cell)} is not among the classes {listed(known.categories)}."
            )
        records.source.notes.append(
            f"Unseen categories of {shown(known.name)} in {counted(is_new.sum(), 'row')}: "
            f"{listed(cells.counts(is_new), 5)}."
        )
    return codes


def arrange(features: Sequence[Column], arrays: Sequence[Array], rows: Array, stack: bool) -> Any:
    """These rows, as a dict by name, or as a matrix in which categories are one-hot."""
    if not stack:
        return {f.name: array.take(rows) for f, array in zip(features, arrays, strict=True)}
    widths = [len(feature.inputs) for feature in features]
    matrix = np.zeros((len(rows), sum(widths)), np.float32)
    step = max(_BLOCK_CELLS // sum(widths), 1024)

    def fill(start: int) -> None:
        block, chosen, offset = matrix[start : start + step], rows[start : start + step], 0
        for feature, array, width in zip(features, arrays, widths, strict=True):
            values = array.take(chosen)
            if feature.categories is None:
                block[:, offset] = values
            else:
                (seen,) = np.nonzero(values < width)
                block[seen, offset + values[seen]] = 1
            offset += width

    with ThreadPoolExecutor(os.cpu_count()) as pool:  # Rows that lie far apart wait on memory.
        list(pool.map(fill, range(0, len(rows), step)))
    return matrix
