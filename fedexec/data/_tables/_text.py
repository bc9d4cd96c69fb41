"""Judging the text of cells and names."""

import collections
import difflib
import numbers
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from fedexec._wording import listed, shown

# Far more than can be read as a number: whatever a person would take for one.
_NUMBER_LIKE = re.compile(
    r"""[-+\u2212\u2013(<>~≤≥=\s]* (?:[$€£¥₹]|R\$|US\$|USD|EUR|GBP|CHF)? [-\s]* [.,]?
    \d (?:[\d.,;'\u2019\s]|_\d{3})* (?:[eE][-+]?\d+)?
    (?: (?<=\s)[^\d\s]{1,6} | (?!st|nd|rd|th)[^\d\s]{2,3} | [^\w\s] )?""",
    re.VERBOSE,
)


def looks_like_number(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None


def are_numbers(counts: Mapping[str, int]) -> bool:
    """Whether half of these cells, or half of their distinct values, look like numbers."""
    numeric = [count for cell, count in counts.items() if looks_like_number(cell)]
    return 2 * len(numeric) >= len(counts) or 2 * sum(numeric) >= sum(counts.values())


def clean(cell: str) -> str:
    """Without surrounding spaces, and with accents stored in one way."""
    return unicodedata.normalize("NFC", cell.strip())


def clean_category(cell: str) -> str:
    """Also alike in its inner spaces, and in whether a whole number ends in `.0`."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", " ".join(clean(cell).split()))


def loosely(text: str) -> str:
    """What is left of a name when case and spacing are forgiven."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def natural_order(text: str) -> tuple[list[Any], str]:
    """A sorting key that puts `day=2` before `day=10`."""
    pieces = re.split(r"(\d{1,30})", text)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], text


def position_in(key: Any) -> int | None:
    """The position that `key` stands for, unless it is the name of a column."""
    if isinstance(key, bool) or not isinstance(key, str | numbers.Integral):
        raise TypeError(f"A column goes by its name or its position, got {key!r}.")
    return int(key) if re.fullmatch(r"\s*-?\d+\s*", str(key)) else None


class Names:
    """Finds columns by name or by position."""

    def __init__(self, own: Sequence[str], from_paths: Sequence[str], source: str) -> None:
        self.width, self.source = len(own), source
        taken = {*map(loosely, own)}
        self.all = [*own, *(name for name in from_paths if loosely(name) not in taken)]
        self._matches = collections.defaultdict(list)
        for index, name in enumerate(self.all):
            self._matches[loosely(name)].append(index)

    def find(self, key: Any) -> int:
        position = position_in(key)
        if isinstance(key, str) and (matches := self._matches.get(loosely(key))):
            matches = [index for index in matches if self.all[index] == clean(key)] or matches
            if len(matches) > 1:
                raise ValueError(
                    f"{self.source} has the column {shown(key)} at positions {listed(matches)}. "
                    "Rename one, or give `names=`."
                )
            return matches[0]
        if position is None:
            raise ValueError(f"{self.source} has no column {shown(key)}. {self._advice(key)}")
        if not -self.width <= position < self.width:
            hint = " Give `delimiter=` if they were not told apart." * (self.width == 1)
            raise ValueError(
                f"{self.source} has no column {position}: positions run from 0 to "
                f"{self.width - 1}.{hint}"
            )
        return position % self.width

    def _advice(self, key: str) -> str:
        near = difflib.get_close_matches(loosely(key), self._matches, n=1)
        if near and self.width > 1:
            return f"Did you mean {shown(self.all[self._matches[near[0]][0]])}?"
        return (
            f"Its columns are {listed(self.all, 20)}. If they were misread, give `delimiter=`, "
            "`skip=`, `header=` or `encoding=`."
        )
