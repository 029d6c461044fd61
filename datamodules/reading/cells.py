"""Reading a column of outcomes or of times, as people write them.

One cell can be ambiguous: "1,200" is 1200 or 1.2, and "01/02/2024" is in January or February. So a reader is made from
the whole column, whose other cells settle the question.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from dateutil import parser

# A reader returns a cell's value, or None for a missing one. It raises a ValueError that says why it cannot.
Reader = Callable[[Any], float | None]

SECONDS_PER_DAY = 86_400

_MISSING = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "–", "—", "?"}
_YES = set("yes y true t ja wahr oui vrai si sí sim verdadero".split())
_NO = set("no n false f nein falsch non faux não falso".split())
_GOOD = _YES | set("won good positive success successful solved resolved satisfied".split())
_BAD = _NO | set("lost bad negative failure failed unsuccessful unsolved unresolved unsatisfied dissatisfied".split())
_CURRENCY_CODE = r"(?:usd|eur|gbp|chf|cad|aud|jpy|cny|inr|brl|sek|nok|dkk|pln|czk|kr\.?|zł|kč|(?:us|r|a|c)(?=\$))"
_DECORATION = re.compile(rf"^{_CURRENCY_CODE}|{_CURRENCY_CODE}$|[\s%'’]")
_IN_PARENTHESES = re.compile(r"^\((.+)\)$")
# Thousands are set off in threes, or in India in twos before the last three.
_WITH_POINT = re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)(e[+-]?\d+)?")
_SWAP_POINT_AND_COMMA = str.maketrans(".,", ",.")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}(?!\d)")
_AMERICAN_ZONES = dict(EST=-5, EDT=-4, CST=-6, CDT=-5, MST=-7, MDT=-6, PST=-8, PDT=-7, AKST=-9, AKDT=-8, HST=-10)
_EUROPEAN_ZONES = dict(WET=0, WEST=1, BST=1, CET=1, CEST=2, MEZ=1, MESZ=2, EET=2, EEST=3, MSK=3)
_PACIFIC_ZONES = dict(AWST=8, HKT=8, SGT=8, JST=9, KST=9, ACST=9.5, ACDT=10.5, AEST=10, AEDT=11, NZST=12, NZDT=13)
_ZONE_HOURS: dict[str, float] = {"UTC": 0, **_AMERICAN_ZONES, **_EUROPEAN_ZONES, **_PACIFIC_ZONES}
# People mean by "GMT+2" two hours ahead, and dateutil two hours behind. JavaScript adds the zone's name in brackets.
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC) ?([+-][\d:]+)(?: \(.*\))?")
_NO_DATE = datetime(1900, 1, 1)  # A time without a date is put on this day.
_NO_DATE_TIMESTAMP = _NO_DATE.replace(tzinfo=UTC).timestamp()


def is_blank(cell: Any) -> bool:
    """Return whether a cell holds nothing. Some programs write a missing value as NaN."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell == [] or (isinstance(cell, float) and math.isnan(cell))


def as_text(cell: Any) -> str:
    """Return any cell as text, without the white space around it."""
    if isinstance(cell, str):
        return cell.strip()
    return "" if is_blank(cell) else str(cell)


def is_missing(cell: Any) -> bool:
    """Return whether a cell that should hold a value is blank, or says something like "NA"."""
    return as_text(cell).lower() in _MISSING


def yes_or_no(cell: Any) -> bool | None:
    """Read a cell that says yes or no, true or false, or 1 or 0. Anything else gives None."""
    word = as_text(cell).lower()
    if word in _YES or word in ("1", "1.0"):
        return True
    return False if word in _NO or word in ("0", "0.0") else None


def _parse_with_point(text: str) -> float | None:
    """Parse a number whose decimal mark is a point, and whose thousands may be set off by commas."""
    if _WITH_POINT.fullmatch(text):
        return float(text.replace(",", ""))
    return None


def _parse_both_ways(cell: str) -> tuple[float | None, float | None]:
    """Return a cell's value with a decimal point and with a decimal comma. Each is None if it does not fit."""
    text = _DECORATION.sub("", cell.strip().lower()).replace("−", "-")
    text = "".join(character for character in text if unicodedata.category(character) != "Sc")  # Sc is currency.
    text = _IN_PARENTHESES.sub(r"-\1", text)  # Accountants write -2 as (2).
    return _parse_with_point(text), _parse_with_point(text.translate(_SWAP_POINT_AND_COMMA))


def is_number(cell: Any) -> bool:
    """Return whether a cell is a number, with either decimal mark."""
    return _parse_both_ways(as_text(cell)) != (None, None)


def _decimal_mark(column: Iterable[Any]) -> str | None:
    """Return the decimal mark of the cells that can be read only one way, or None if there are none or they differ."""
    marks = set()
    for cell in {cell for cell in column if isinstance(cell, str)}:
        with_point, with_comma = _parse_both_ways(cell)
        if with_point is not None and with_comma is None:
            marks.add(".")
        elif with_comma is not None and with_point is None:
            marks.add(",")
    return marks.pop() if len(marks) == 1 else None


class UnknownWord(ValueError):
    """A cell holds a word that has no value."""


def number_reader(
    column: Collection[Any], stated: Mapping[str, float | None] | None = None, decimal_mark: str | None = None
) -> Reader:
    """Return a reader for a column of numbers. It ignores currency and percent signs, and reads yes/no as 1/0.

    Args:
        column: The column's cells.
        stated: The values that the user gave to words. They take precedence.
        decimal_mark: The mark that the user named. By default the column's cells show it.
    """
    words = {word.strip().casefold(): value for word, value in (stated or {}).items()}
    decimal_mark = decimal_mark or _decimal_mark(column)
    unstated = {as_text(cell).casefold() for cell in column} - words.keys()
    # Beside ratings from 1 to 5, "good" does not mean 1.
    has_scale = any(is_number(text) and not {0, 1} & set(_parse_both_ways(text)) for text in unstated)

    def read(cell: Any) -> float | None:
        text = as_text(cell)
        word = text.casefold()
        if word in words:
            return words[word]
        if word in _MISSING:
            return None
        if (word in _GOOD or word in _BAD) and not has_scale:
            return float(word in _GOOD)
        with_point, with_comma = _parse_both_ways(text)
        value = with_comma if with_point is None else with_point
        if isinstance(cell, str) and with_point is not None and with_comma not in (None, with_point):
            if decimal_mark is None:
                raise ValueError(f"'{text}' could be {with_point:g} or {with_comma:g}. Say which with --decimal-mark")
            value = with_comma if decimal_mark == "," else with_point
        if value is None or not math.isfinite(value):
            raise UnknownWord(text)
        return value

    return read


class _Zones:
    """Gives the offsets of one column's time zones. A zone that is not known does no harm while it is the only one."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def offset(self, name: str | None, written: int | None) -> int | None:
        """Return a time's offset in seconds, given its zone's name and any offset that is written beside it."""
        if written is not None:
            self._names.add("UTC")
            return written
        if name is None:
            return None
        self._names.add(name)
        return int(_ZONE_HOURS.get(name, 0) * 3600)

    def refuse_unknown(self) -> None:
        """Raise a ValueError if the zones met so far cannot be compared."""
        unknown = self._names - _ZONE_HOURS.keys()
        if "CST" in self._names and not self._names <= _AMERICAN_ZONES.keys():
            unknown.add("CST")  # It is China's zone too.
        if unknown and len(self._names) > 1:
            raise ValueError(f"the times are in several zones, and it is not clear which one '{min(unknown)}' is")


def _read_time(cell: str, zones: _Zones, day_first: bool) -> float:
    """Read a date or a time as a POSIX timestamp. A time without a zone is taken to be in UTC."""
    try:
        moment = datetime.fromisoformat(cell)  # This is a hundred times faster, where it applies.
    except ValueError:
        # Only a date like 01/02/2024 can put the day first. Given the flag, dateutil would misread 2024-01-02 too.
        starts_with_day = day_first and bool(_DAY_AND_MONTH.search(cell))
        try:
            text = _NAMED_OFFSET.sub(r"\1", cell)
            moment = parser.parse(text, default=_NO_DATE, dayfirst=starts_with_day, tzinfos=zones.offset)
        except (ValueError, OverflowError):
            raise ValueError(f"'{cell[:30]}' is neither a number nor a time") from None
        zones.refuse_unknown()
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def time_readers(cells: Iterable[str]) -> list[Reader]:
    """Return the possible readers for a column of dates and times.

    There is one, unless every date makes sense both with the day first and with the month first. Then there are two.

    Raises:
        ValueError: Neither order fits all the dates.
    """
    dates = filter(None, map(_DAY_AND_MONTH.search, cells))
    leading_numbers = {(int(date[1]), int(date[2])) for date in dates}
    zones = _Zones()
    readers: list[Reader] = []
    if leading_numbers and all(month <= 12 for _, month in leading_numbers):
        readers.append(lambda cell: _read_time(cell, zones, day_first=True))
    if all(month <= 12 for month, _ in leading_numbers):
        readers.append(lambda cell: _read_time(cell, zones, day_first=False))
    if not readers:
        raise ValueError("some dates put the day first and some the month")
    return readers


def is_time_of_day(moment: float) -> bool:
    """Return whether a value from one of `time_readers` came from a time that had no date."""
    return abs(moment - _NO_DATE_TIMESTAMP) < 2 * SECONDS_PER_DAY  # Its zone may move it into another day.
