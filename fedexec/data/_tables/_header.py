"""Finding the header. DuckDB's own guess takes a row of data for one if it holds only text."""

import collections
import itertools
from collections.abc import Sequence

from fedexec._wording import shown
from fedexec.data._tables._options import Format
from fedexec.data._tables._text import are_numbers, looks_like_number, loosely


def find_header(
    head: Sequence[Sequence[str]], form: Format, wanted: Sequence[str], file: str
) -> int | None:
    """Which record is the header: the one with the columns that were asked for, if any were."""
    filled = [sum(map(bool, cells)) for cells in head]
    if not any(filled):
        raise ValueError(f"{file} has no rows.")
    if form.header is False:
        return None
    names = {*map(loosely, wanted)}
    scores = [
        (len(names & {*map(loosely, cells)}), count > 1)
        for cells, count in zip(head, filled, strict=True)
    ]
    best = scores.index(max(scores))
    if form.header or scores[best][0]:
        return best
    first, gaps = head[best], form.gaps()
    below = itertools.zip_longest(*head[best + 1 :], fillvalue="")
    counts = (collections.Counter(cell for cell in cells if cell not in gaps) for cells in below)
    names_numbers = any(
        cell not in gaps and not looks_like_number(cell) and column and are_numbers(column)
        for cell, column in zip(first, counts, strict=False)
    )
    has_numbers = any(map(looks_like_number, first))
    counts_columns = [*filter(None, first)] == [*map(str, range(filled[best]))]
    if names and not form.names:  # No name was found. The error on that will list the columns.
        return None if has_numbers and not names_numbers else best
    if names_numbers == has_numbers or counts_columns:
        raise ValueError(
            f"{file}: cannot tell whether the row that begins with {shown(first[0])} is a header. "
            "Give `header=True` or `header=False`."
        )
    return best if names_numbers else None
