"""Reading a column of outcomes or of times, as people write them.

One cell can be ambiguous: "1,200" is 1200 or 1.2, and "01/02/2024" is in January or February. So a reader is made from
the whole column, whose other cells settle the question.
"""

import math
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cache

from dateutil import parser

from headway.core.errors import HeadwayError
from headway.datamodules.reading.tables import Row, Table

# A reader returns a cell's value, or None for a missing one. It raises a ValueError that says why it cannot.
Reader = Callable[[str], float | None]

SECONDS_PER_DAY = 86_400

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "?"}
_WORDS = {"yes": 1.0, "y": 1.0, "true": 1.0, "won": 1.0, "no": 0.0, "n": 0.0, "false": 0.0, "lost": 0.0}
_DECORATION = re.compile(r"[\s$€£¥%'’]")
_IN_PARENTHESES = re.compile(r"^\((.+)\)$")
_WITH_POINT = re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?")
_SWAP_POINT_AND_COMMA = str.maketrans(".,", ",.")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}(?!\d)")
_NO_DATE = datetime(1900, 1, 1)  # A time without a date is put on this day.
_NO_DATE_TIMESTAMP = _NO_DATE.replace(tzinfo=UTC).timestamp()


def read_cell(table: Table, row: Row, column: int, reader: Reader) -> float | None:
    """Read one cell of a table. If the reader cannot, the error names the row and the column."""
    number, cells = row
    try:
        return reader(cells[column])
    except ValueError as error:
        raise HeadwayError(f"{table.place(number)}, column '{table.columns[column]}': {error}.") from None


def _parse_with_point(text: str) -> float | None:
    """Parse a number whose decimal mark is a point, and whose thousands may be set off by commas."""
    if _WITH_POINT.fullmatch(text):
        return float(text.replace(",", ""))
    return None


def _parse_both_ways(cell: str) -> tuple[float | None, float | None]:
    """Return a cell's value with a decimal point and with a decimal comma. Each is None if it does not fit."""
    text = _DECORATION.sub("", cell.lower()).replace("−", "-")
    text = _IN_PARENTHESES.sub(r"-\1", text)  # Accountants write -2 as (2).
    return _parse_with_point(text), _parse_with_point(text.translate(_SWAP_POINT_AND_COMMA))


def _decimal_mark(column: Iterable[str]) -> str | None:
    """Return the decimal mark of the cells that can be read only one way, or None if there are none or they differ."""
    marks = set()
    for cell in set(column):
        with_point, with_comma = _parse_both_ways(cell)
        if with_point is not None and with_comma is None:
            marks.add(".")
        elif with_comma is not None and with_point is None:
            marks.add(",")
    return marks.pop() if len(marks) == 1 else None


def number_reader(column: Iterable[str]) -> Reader:
    """Return a reader for a column of numbers. It ignores currency and percent signs, and reads yes/no as 1/0."""
    decimal_mark = _decimal_mark(column)

    def read(cell: str) -> float | None:
        word = cell.strip().lower()
        if word in _MISSING:
            return None
        if word in _WORDS:
            return _WORDS[word]
        with_point, with_comma = _parse_both_ways(cell)
        is_ambiguous = with_point is not None and with_comma is not None and with_point != with_comma
        if is_ambiguous:
            if decimal_mark is None and "," in cell:
                raise ValueError(f"'{cell}' could be {with_point:g} or {with_comma:g}. Write it without the comma")
            return with_comma if decimal_mark == "," else with_point
        value = with_comma if with_point is None else with_point
        if value is None or not math.isfinite(value):
            raise ValueError(f"'{cell[:30]}' is neither a number nor yes or no")
        return value

    return read


def _time_reader(day_first: bool) -> Reader:
    """Return a reader of dates and times as POSIX timestamps. A time without a zone is taken to be in UTC."""

    @cache
    def read(cell: str) -> float | None:
        if not cell.strip():
            return None
        # Only a date like 01/02/2024 can put the day first. Given the flag, dateutil would misread 2024-01-02 too.
        starts_with_day = day_first and bool(_DAY_AND_MONTH.search(cell))
        try:
            moment = parser.parse(cell, default=_NO_DATE, dayfirst=starts_with_day)
        except (ValueError, OverflowError):
            raise ValueError(f"'{cell[:30]}' is neither a number nor a time") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    return read


def order_readers(column: Iterable[str]) -> list[Reader]:
    """Return the possible readers for a column of turn numbers or times.

    There is one, unless every date makes sense both with the day first and with the month first. Then there are two.

    Raises:
        ValueError: Neither order fits all the dates.
    """
    cells = {cell.strip() for cell in column} - {""}
    if all(_parse_both_ways(cell) != (None, None) for cell in cells):
        return [number_reader(cells)]
    dates = filter(None, map(_DAY_AND_MONTH.search, cells))
    leading_numbers = {(int(date[1]), int(date[2])) for date in dates}
    if not leading_numbers:
        return [_time_reader(day_first=False)]
    readers = []
    if all(month <= 12 for _, month in leading_numbers):
        readers.append(_time_reader(day_first=True))
    if all(month <= 12 for month, _ in leading_numbers):
        readers.append(_time_reader(day_first=False))
    if not readers:
        raise ValueError("some dates put the day first and some the month")
    return readers


def is_time_of_day(moment: float) -> bool:
    """Return whether a value from one of `order_readers` came from a time that had no date."""
    return 0 <= moment - _NO_DATE_TIMESTAMP < SECONDS_PER_DAY
