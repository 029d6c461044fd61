"""Comparing the names of columns, and finding a table's header among its first rows."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

HEADER_WITHIN = 50  # The header must be among this many first rows.

# A row is its number in the file and its cells. It is a plain tuple because a table may hold millions.
Row = tuple[int, list[Any]]


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Return the form in which names are compared, so that "Conversation ID" matches "conversation_id"."""
    normalised = unicodedata.normalize("NFKC", name)
    return re.sub(r"[\W_]+", "", normalised).casefold()


def column_keys(names: Iterable[str]) -> frozenset[str]:
    """Return the `column_key` of each name."""
    return frozenset(map(column_key, names))


def distinct_names(names: Iterable[str]) -> list[str]:
    """Return a header's names with a number for each blank one, and with spaces after any that is repeated."""
    distinct: dict[str, None] = {}
    for index, name in enumerate(names, start=1):
        name = name or f"column {index}"
        while name in distinct:
            name += " "  # Both columns are kept, and asking for either is refused as ambiguous.
        distinct[name] = None
    return list(distinct)


class Header(NamedTuple):
    """A row that may be the header. The higher its `score`, the likelier that is."""

    number: int
    names: list[str]
    score: tuple[int, int]
    separator: str = ""  # What stands between the cells of a text file.


def likeliest_header(rows: Iterable[Row], keys: frozenset[str]) -> Header:
    """Return the first of the early rows with the most known names.

    Fewer than two known names prove little, so among such rows the one with the most filled cells wins.
    """
    best = Header(number=0, names=[], score=(0, 0))
    for number, cells in islice(rows, HEADER_WITHIN):
        names = [str(cell).strip() for cell in cells]
        known = len(keys & column_keys(names))
        tie_breaker = sum(map(bool, names)) if known < 2 else 0
        score = (known, tie_breaker)
        if score > best.score:
            best = Header(number, names, score)
    return best
