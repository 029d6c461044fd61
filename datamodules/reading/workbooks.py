"""Reading the sheets of an Excel workbook. Numbers stay numbers, so that no decimal mark has to be guessed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from headway.core.errors import HeadwayError
from headway.datamodules.reading.headers import HEADER_WITHIN, Header, Row, likeliest_header

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

# A workbook stores a carriage return as "_x000D_", and openpyxl leaves it so.
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise HeadwayError(f"{path} is not an xlsx workbook: {error}.") from None


def unpacked_size(path: Path) -> int:
    """Return how many bytes a workbook holds once it is unpacked."""
    with _reporting_damage(path), ZipFile(path) as archive:
        return sum(part.file_size for part in archive.infolist())


@contextmanager
def open_workbook(path: Path, keys: frozenset[str]) -> Iterator[list[tuple[str, Header, Iterator[Row]]]]:
    """Give each sheet that is not empty: its name, the early row with the most of `keys`, and all its rows."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        with _reporting_damage(path):
            book = load_workbook(file, read_only=True, data_only=True)
        sheets = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs record a sheet's size wrongly.
            rows = _rows(path, sheet.values)
            first_rows = list(islice(rows, HEADER_WITHIN))
            if first_rows:
                sheets.append((sheet.title, likeliest_header(first_rows, keys), chain(first_rows, rows)))
        yield list(sheets)


def _rows(path: Path, sheet: Iterable[Iterable[object]]) -> Iterator[Row]:
    with _reporting_damage(path):
        for number, values in enumerate(sheet, start=1):
            cells = [_cell(value) for value in values]
            if any(str(cell).strip() for cell in cells):
                yield number, cells


def _cell(value: object) -> object:
    if isinstance(value, int | float):
        return value
    text = "" if value is None else str(value)
    text = _ESCAPED_CONTROL.sub(lambda escape: chr(int(escape[1], 16)), text)
    return text.replace("\r\n", "\n").replace("\r", "\n")
