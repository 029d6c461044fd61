"""Reading CSV and its relatives: finding the separator, and telling a quoted cell from a stray quotation mark."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from headway.core.errors import HeadwayError
from headway.core.files import read_text
from headway.datamodules.reading.headers import Header, Row, likeliest_header

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = (",", ";", "\t", "|")
_SAMPLE_CHARACTERS = 2**16  # The separator and the header are chosen from this much of the file.
_MAX_CELL_CHARACTERS = 2**30
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')


def refuse_wide_encoding(path: Path, start: bytes) -> None:
    """Refuse a file whose `start` shows it to be UTF-16. Its NULs are valid UTF-8, so it would seem to read."""
    if b"\0" in start[:16]:
        raise HeadwayError(f"{path}, line 1: not UTF-8 text, but perhaps UTF-16. Save the file as UTF-8.")


@contextmanager
def open_delimited(path: Path, keys: frozenset[str]) -> Iterator[tuple[Header, Iterator[Row]]]:
    """Open a text file with the separator that gives the header with the most of `keys`, and give all its rows."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    try:
        # The file is read more than once, which a pipe does not allow.
        with io.StringIO(read_text(path)) if path.is_fifo() else path.open(encoding="utf-8-sig") as file:
            sample = file.read(_SAMPLE_CHARACTERS)
            refuse_wide_encoding(path, sample.encode())
            headers = {}
            for separator in _SEPARATORS:
                reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
                headers[separator] = likeliest_header(_numbered(path, reader), keys)
            best = max(headers, key=lambda separator: headers[separator].score)
            header = headers[best]._replace(separator=best)
            yield header, _rows(path, file, header)
    except UnicodeDecodeError:
        read_text(path)  # This fails too, and names the line.
        raise


def exact_lines(path: Path, header: Header) -> Iterator[Row]:
    """Yield the rows that `open_delimited` gave, with the leading spaces and the carriage returns that it drops."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(file)
    with path.open(encoding="utf-8-sig") as file:
        past_the_end: Row = (len(lines) + 1, [])
        for (number, cells), (following, _) in pairwise(chain(_rows(path, file, header), [past_the_end])):
            exact = next(csv.reader(lines[number - 1 : following - 1], delimiter=header.separator), [])
            # A space before a quoted cell is no part of it, and hides the quoting from this reader.
            is_same_row = list(map(str.split, exact)) == list(map(str.split, cells))
            yield number, exact if is_same_row else cells


def _rows(path: Path, file: TextIO, header: Header) -> Iterator[Row]:
    separator = header.separator
    file.seek(0)
    is_unquoted = separator in "\t|" and _is_unquoted(islice(file, header.number, None), separator, len(header.names))
    file.seek(0)
    if is_unquoted:
        return _numbered(path, csv.reader(file, delimiter=separator, quoting=csv.QUOTE_NONE))
    reader = csv.reader(file, delimiter=separator, strict=True, skipinitialspace=True)
    return _refusing_swallowed_rows(path, _numbered(path, reader), separator)


def _is_unquoted(lines: Iterable[str], separator: str, width: int) -> bool:
    """Return whether quotation marks are plain text, as they are in many tab-separated files.

    They are if some cell starts with one that does not enclose it, and yet each line is a whole row.
    """
    has_stray_mark = False
    for line in lines:
        if not line.strip():
            continue
        cells = line.split(separator)
        if len(cells) != width:
            return False
        if '"' in line and not has_stray_mark:
            opened = (cell.strip() for cell in cells if cell.lstrip().startswith('"'))
            has_stray_mark = not all(map(_QUOTED_CELL.fullmatch, opened))
    return has_stray_mark


def _numbered(path: Path, reader: "Reader") -> Iterator[Row]:
    """Yield each row with the number of the line on which it starts. A quoted cell may run over several lines."""
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise HeadwayError(f"{path}, line {line}: a quotation mark is not closed, or not doubled ({error}).") from None


def _refusing_swallowed_rows(path: Path, rows: Iterable[Row], separator: str) -> Iterator[Row]:
    """Pass rows on, unless two stray quotation marks have made one cell out of several rows."""
    previous: list[str] = []
    for number, cells in rows:
        if "\n" in "".join(cells) and _holds_rows(cells, previous, separator):
            raise HeadwayError(
                f"{path}, line {number}: a quotation mark is not closed, so later rows fall into a cell."
            )
        yield number, cells
        previous = cells


def _holds_rows(cells: list[str], previous: list[str], separator: str) -> bool:
    """Return whether a row's later lines are as wide as a row, and one repeats a cell of the rows around it."""
    _, *later_lines = separator.join(cells).split("\n")
    later_rows = [line.split(separator) for line in later_lines if line.strip()]
    if len(cells) < 2 or any(len(row) < len(cells) for row in later_rows):
        return False
    first_broken = next(index for index, cell in enumerate(cells) if "\n" in cell)
    # The cells after the broken one end the last line in any case, so they are no evidence.
    known = {(index, cell) for row in (cells, previous) for index, cell in enumerate(row[:first_broken]) if cell}
    return any(not known.isdisjoint(enumerate(row)) for row in later_rows)
