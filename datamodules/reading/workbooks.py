"""Reading and writing an Excel workbook. Numbers stay numbers, so that no decimal mark has to be guessed."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from headway.core.errors import HeadwayError
from headway.datamodules.reading.headers import HEADER_WITHIN, Header, Row, likeliest_header

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

# These limits are Excel's.
MAX_ROWS = 2**20
MAX_COLUMNS = 2**14
_MAX_CELL_CHARACTERS = 32_767
_MAX_EXACT_INTEGER = 10**15

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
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
    return _unescaped(text).replace("\r\n", "\n").replace("\r", "\n")


def _unescaped(text: str) -> str:
    return _ESCAPED_CONTROL.sub(lambda escape: chr(int(escape[1], 16)), text)


@dataclass(frozen=True, slots=True)
class StoredCell:
    """A cell as a workbook holds it. Its format is what makes a number a date, or gives an id its leading zeros."""

    value: Any
    number_format: str

    def plain(self) -> Any:
        """Return the value for a file that has no formats."""
        if isinstance(self.value, str):
            return _unescaped(self.value)
        if isinstance(self.value, datetime) and self.value.time() == time() and "h" not in self.number_format.lower():
            return self.value.date()
        if type(self.value) is int and re.fullmatch("00+", self.number_format):
            return str(self.value).zfill(len(self.number_format))
        return self.value


def exact_cells(path: Path, sheet_name: str) -> Iterator[Row]:
    """Yield every row of a sheet, up to its last filled cell. A formula gives its result, or without one, its text."""
    from openpyxl import load_workbook

    with path.open("rb") as file, _reporting_damage(path):
        results, formulas = (load_workbook(file, read_only=True, data_only=only)[sheet_name] for only in (True, False))
        results.reset_dimensions()
        formulas.reset_dimensions()
        for number, (row, written) in enumerate(zip(results.rows, formulas.values, strict=True), start=1):
            cells = []
            for cell, formula in zip(row, written, strict=True):
                has_result = cell.value is not None or cell.data_type == "str"  # The latter is an empty text.
                value = cell.value if has_result else getattr(formula, "text", formula)
                cells.append(None if value is None else StoredCell(value, cell.number_format))
            while cells and cells[-1] is None:
                cells.pop()
            yield number, cells


@dataclass
class Tab:
    """A sheet that is to be written.

    Attributes:
        name: Its name.
        rows: All its rows. A cell is any JSON value, a date or a time, or a `StoredCell`.
        widths: Each column's width in characters.
        header: The number of the row that names the columns. It stays in view.
        is_form: Whether people read it through and fill it in, so that text wraps. Otherwise it gets filter buttons.
    """

    name: str
    rows: Sequence[Sequence[Any]]
    widths: Sequence[int]
    header: int = 1
    is_form: bool = False


def refuse_oversized(rows: Sequence[Sequence[Any]], place: Callable[[int], str]) -> None:
    """Refuse rows that a sheet cannot hold. `place` names the row with an index, to begin the error message."""

    def refusal(index: int, limit: str) -> HeadwayError:
        return HeadwayError(f"{place(index)}: a workbook holds at most {limit}. Write a .csv file.")

    if len(rows) > MAX_ROWS:
        raise refusal(MAX_ROWS, f"{MAX_ROWS:,} rows in a sheet")
    for index, row in enumerate(rows):
        if len(row) > MAX_COLUMNS:
            raise refusal(index, f"{MAX_COLUMNS:,} columns")
        if any(isinstance(value, str) and len(value) > _MAX_CELL_CHARACTERS for value in map(_storable, row)):
            raise refusal(index, f"{_MAX_CELL_CHARACTERS:,} characters in a cell")


def write_workbook(path: Path, tabs: Sequence[Tab]) -> None:
    """Write a workbook in which no text can run as a formula. Call `refuse_oversized` first."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    wrapped = Alignment(wrap_text=True, vertical="top")
    for tab in tabs:
        sheet = book.create_sheet(tab.name)
        for column, width in enumerate(tab.widths, start=1):
            sheet.column_dimensions[get_column_letter(column)].width = width
        sheet.freeze_panes = f"A{tab.header + 1}"
        if not tab.is_form:
            sheet.auto_filter.ref = f"A{tab.header}:{get_column_letter(len(tab.widths))}{len(tab.rows)}"
        for row in tab.rows:
            cells = [WriteOnlyCell(sheet, _storable(given)) for given in row]
            for cell, given in zip(cells, row, strict=True):
                if isinstance(cell.value, str):
                    cell.data_type = "s"  # Otherwise text that starts with "=" would be stored as a formula.
                if isinstance(given, StoredCell):
                    cell.number_format = given.number_format
                if tab.is_form:
                    cell.alignment = wrapped
            sheet.append(cells)
    book.save(path)


def _storable(cell: Any) -> Any:
    """Return a value that a workbook holds without loss. What it has no type for becomes text."""
    if isinstance(cell, StoredCell):
        return cell.value
    is_exact_number = isinstance(cell, int) and abs(cell) < _MAX_EXACT_INTEGER
    is_exact_number |= isinstance(cell, float) and math.isfinite(cell)
    is_local_time = isinstance(cell, date | time | timedelta) and not getattr(cell, "tzinfo", None)
    if cell is None or is_exact_number or is_local_time:
        return cell
    return _NOT_IN_XML.sub(lambda character: f"_x{ord(character[0]):04X}_", written_out(cell))


def written_out(cell: Any) -> str:
    """Return a value as a cell's text. A list or an object is written as JSON."""
    return json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, list | dict) else str(cell)
