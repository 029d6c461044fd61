"""Reading a column of outcomes or of times, as people write them. The whole column settles what a cell means."""

import math
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cache

from dateutil import parser

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "?"}
_WORDS = dict.fromkeys(("yes", "y", "true", "won"), 1.0) | dict.fromkeys(("no", "n", "false", "lost"), 0.0)
_DECORATION = re.compile(r"[\s$€£¥%'’]")
_WITH_POINT = re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}(?!\d)")
_NO_DATE = datetime(1900, 1, 1)
Reader = Callable[[str], float | None]  # raises ValueError with the cause


def _bare(cell: str) -> str:
    return re.sub(r"^\((.+)\)$", r"-\1", _DECORATION.sub("", cell.lower()).replace("−", "-"))


def _readings(cell: str) -> list[float | None]:
    """With a decimal point, and with a decimal comma."""
    forms = _bare(cell), _bare(cell).translate(str.maketrans(".,", ",."))
    return [float(form.replace(",", "")) if _WITH_POINT.fullmatch(form) else None for form in forms]


def number_reader(column: Iterable[str]) -> Reader:
    styles = {found.index(None) for found in map(_readings, set(column)) if found.count(None) == 1}
    point, comma = 1 in styles, 0 in styles

    def read(cell: str) -> float | None:
        if (word := cell.strip().lower()) in _MISSING or word in _WORDS:
            return _WORDS.get(word)
        with_point, with_comma = _readings(cell)
        if with_point is not None and with_comma is not None and with_point != with_comma:
            if point == comma and "," in cell:
                raise ValueError(f"'{cell}' could be {with_point:g} or {with_comma:g}. Write it without the comma")
            return with_comma if comma and not point else with_point
        value = with_comma if with_point is None else with_point
        if value is None or not math.isfinite(value):
            raise ValueError(f"'{cell[:30]}' is neither a number nor yes or no")
        return value

    return read


def order_readers(column: Iterable[str]) -> list[Reader]:
    """One reader, or two where the day and the month cannot be told apart."""
    cells = {cell.strip() for cell in column} - {""}
    if not any(_readings(cell) == [None, None] for cell in cells):
        return [number_reader(cells)]
    pairs = [(int(found[1]), int(found[2])) for found in map(_DAY_AND_MONTH.search, cells) if found]
    possible = [day_first for day_first in (True, False) if all(pair[day_first] <= 12 for pair in pairs)]
    if not possible:
        raise ValueError("some dates put the day first and some the month")

    def reader(day_first: bool) -> Reader:
        @cache
        def read(cell: str) -> float | None:
            if not cell.strip():
                return None
            try:
                moment = parser.parse(cell, default=_NO_DATE, dayfirst=day_first and bool(_DAY_AND_MONTH.search(cell)))
            except (ValueError, OverflowError):
                raise ValueError(f"'{cell[:30]}' is neither a number nor a time") from None
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

        return read

    return [reader(day_first) for day_first in (possible if pairs else [False])]


def is_time_of_day(moment: float) -> bool:
    return 0 <= moment - _NO_DATE.replace(tzinfo=UTC).timestamp() < 86_400
