"""Reading spreadsheets as people save them, and writing ones that are safe to open. Every cell is read as text."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

from headway.core.errors import HeadwayError
from headway.core.files import atomic, read_text

MAX_TABLE_BYTES = 2**30  # For a workbook, the limit applies to its unpacked size too.
HEADER_WITHIN = 50  # The header must be among this many first rows.

_MAX_CELL_CHARACTERS = 32_767  # The limit is Excel's.
_SEPARATORS = (",", ";", "\t", "|")
_SAMPLE_CHARACTERS = 2**16  # The separator and the header are chosen from this much of a text file.

# A row is its number in the file and its cells. It is a plain tuple because a table may hold millions.
Row = tuple[int, list[str]]


def column_key(name: str) -> str:
    """Return the form in which names are compared, so that "Conversation ID" matches "conversation_id"."""
    normalised = unicodedata.normalize("NFKC", name)
    return re.sub(r"[\W_]+", "", normalised).casefold()


@dataclass
class Table:
    """A table in memory.

    Attributes:
        path: Where it was read from, for error messages.
        columns: The names in its header.
        rows: The rows below the header, each with one cell for each column.
        unit: What the rows' numbers count, for error messages: "line", "row" or "entry".
    """

    path: Path
    columns: list[str]
    rows: list[Row]
    unit: str = "line"

    def find(self, *names: str) -> int | None:
        """Return the index of the column with the first of these names that the table has, or None.

        It is an error for several columns to have that name.
        """
        keys = [column_key(column) for column in self.columns]
        for key in map(column_key, names):
            if key not in keys:
                continue
            index = keys.index(key)
            if keys.count(key) > 1:
                raise HeadwayError(f"{self.path} has {keys.count(key)} columns named '{self.columns[index]}'.")
            return index
        return None

    def require(self, *names: str, advice: str = "") -> int:
        """Return what `find` does, but if there is no such column, raise an error that ends with `advice`."""
        index = self.find(*names)
        if index is None:
            listing = ", ".join(repr(column[:30]) for column in self.columns if column)
            raise HeadwayError(f"{self.path} has no column '{names[0]}'. Its columns are {listing}. {advice}".strip())
        return index

    def place(self, number: int) -> str:
        """Name the file and the row with this number, to begin an error message."""
        return f"{self.path}, {self.unit} {number}"


def refuse_if_large(path: Path, size: int) -> None:
    """Refuse a table whose `size` in bytes is too large to hold in memory."""
    if size > MAX_TABLE_BYTES:
        raise HeadwayError(f"{path}: larger than the limit of {MAX_TABLE_BYTES // 2**30} GiB for a table.")


def read_table(path: Path, names: Collection[str]) -> Table:
    """Read an xlsx workbook or a delimited text file, leaving out blank rows and whatever is above the header.

    Args:
        path: The file.
        names: The names that its columns may be expected to have. The header is the early row with the most of them.
            That also decides which separator a text file has, and which sheet of a workbook is read.
    """
    refuse_if_large(path, path.stat().st_size)
    keys = set(map(column_key, names))
    if path.suffix.lower() == ".xlsx":
        return _as_table(path, _read_best_sheet(path, keys), "row")
    return _as_table(path, _read_delimited(path, keys), "line")


class _Header(NamedTuple):
    """A row that may be the header. The higher its `score`, the likelier that is."""

    number: int
    score: tuple[int, int]


def _likeliest_header(rows: Iterable[Row], keys: set[str]) -> _Header:
    """Return the first of the early rows with the most known names.

    Fewer than two known names prove little, so among such rows the one with the most filled cells wins.
    """
    best = _Header(number=0, score=(0, 0))
    for number, cells in islice(rows, HEADER_WITHIN):
        known_names = len(keys & set(map(column_key, cells)))
        tie_breaker = sum(map(bool, cells)) if known_names < 2 else 0
        score = (known_names, tie_breaker)
        if score > best.score:
            best = _Header(number, score)
    return best


def _filled_rows_from(header: _Header, rows: Iterable[Row]) -> list[Row]:
    """Return the header and the rows below it, without the blank ones."""
    first = header.number
    return [(number, cells) for number, cells in rows if number >= first and any(map(str.strip, cells))]


def _read_delimited(path: Path, keys: set[str]) -> list[Row]:
    """Read a text file from its header on, with the separator that gives the likeliest header."""
    text = read_text(path)
    headers = {}
    for separator in _SEPARATORS:
        first_rows = _split_rows(path, text[:_SAMPLE_CHARACTERS], separator, strict=False)
        headers[separator] = _likeliest_header(first_rows, keys)
    best = max(headers, key=lambda separator: headers[separator].score)
    # Tab-separated files are often written without any quoting, so a stray quotation mark is text there.
    rows = _split_rows(path, text, best, strict=best != "\t")
    return _filled_rows_from(headers[best], rows)


def _split_rows(path: Path, text: str, separator: str, strict: bool) -> Iterator[Row]:
    """Yield each row with the number of the line on which it starts. A quoted cell may run over several lines."""
    csv.field_size_limit(MAX_TABLE_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=strict, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise HeadwayError(f"{path}, line {line}: a quotation mark is not closed, or not doubled ({error}).") from None


def _read_best_sheet(path: Path, keys: set[str]) -> list[Row]:
    """Read the sheet of a workbook that has the likeliest header, from that header on."""
    rows = max(_read_sheets(path), key=lambda sheet: _likeliest_header(sheet, keys).score)
    return _filled_rows_from(_likeliest_header(rows, keys), rows)


def _read_sheets(path: Path) -> list[list[Row]]:
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            unpacked_size = sum(part.file_size for part in archive.infolist())
        refuse_if_large(path, unpacked_size)
        with path.open("rb") as file:
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # Some programs record a sheet's size wrongly.
            return [_as_text_rows(sheet.values) for sheet in sheets]
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise HeadwayError(f"{path} is not an xlsx workbook: {error}.") from None


def _as_text_rows(sheet: Iterable[Iterable[object]]) -> list[Row]:
    rows = []
    for number, values in enumerate(sheet, start=1):
        cells = ["" if value is None else str(value) for value in values]
        rows.append((number, cells))
    return rows


def _as_table(path: Path, rows: list[Row], unit: str) -> Table:
    """Make a table from a header and the rows below it, padding or trimming each row to the header's width."""
    if not rows:
        raise HeadwayError(f"{path} is empty.")
    _, header = rows[0]
    columns = [cell.strip() for cell in header]
    table = Table(path, columns, rows=[], unit=unit)
    width = len(columns)
    padding = [""] * width
    for number, cells in islice(rows, 1, None):
        if any(map(str.strip, cells[width:])):
            raise HeadwayError(f"{table.place(number)}: {len(cells)} cells under a header of {width}.")
        if cells == header:
            continue  # Files that were joined end to end repeat their header.
        padded = cells + padding
        table.rows.append((number, padded[:width]))
    return table


def write_table(path: Path, rows: Sequence[Sequence[str | int]], widths: Sequence[int]) -> None:
    """Write a new xlsx or CSV file, in which no text can run as a formula.

    Args:
        path: The file, which must not exist yet. Its suffix chooses the format.
        rows: The header, and then the other rows.
        widths: Each column's width in characters. A CSV file has no use for them.
    """
    if path.exists():
        raise HeadwayError(f"{path} already exists. Remove it or choose another name.")
    suffix = path.suffix.lower()
    if suffix not in (".xlsx", ".csv"):
        raise HeadwayError(f"{path}: a sheet's name must end in .xlsx or .csv.")
    with atomic(path) as draft:
        if suffix == ".xlsx":
            _write_workbook(draft, rows, widths)
        else:
            _write_csv(draft, rows)


def _write_csv(path: Path, rows: Sequence[Sequence[str | int]]) -> None:
    # Excel needs the byte-order mark to recognise UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        for row in rows:
            writer.writerow([as_csv_text(cell) if isinstance(cell, str) else cell for cell in row])


def _write_workbook(path: Path, rows: Sequence[Sequence[str | int]], widths: Sequence[int]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter

    book = Workbook()
    sheet = book.worksheets[0]
    wrapped = Alignment(wrap_text=True, vertical="top")
    for number, row in enumerate(rows, start=1):
        for column, value in enumerate(row, start=1):
            if isinstance(value, str):
                _refuse_long_cell(value)
                cell = sheet.cell(number, column, ILLEGAL_CHARACTERS_RE.sub("", value))
                cell.data_type = "s"  # Otherwise text that starts with "=" would be stored as a formula.
            else:
                cell = sheet.cell(number, column, value)
            cell.alignment = wrapped
    for column, width in enumerate(widths, start=1):
        sheet.column_dimensions[get_column_letter(column)].width = width
    sheet.freeze_panes = "A2"  # The header stays in view.
    book.save(path)


def _refuse_long_cell(text: str) -> None:
    if len(text) > _MAX_CELL_CHARACTERS:
        raise HeadwayError(
            f"A cell of a workbook holds at most {_MAX_CELL_CHARACTERS:,} characters. Write a .csv file."
        )


def as_csv_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet program would otherwise run as a formula."""
    if cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell


def cell_text(cell: str) -> str:
    """Return text in a form that a trip through `write_table` and a spreadsheet program does not change.

    That form lacks the apostrophe of `as_csv_text`, the control characters that a workbook cannot hold, and the white
    space at either end.
    """
    text = re.sub(r"^'(?=\s*[=+@-])", "", cell.strip())
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text)
    return text.strip()


def whole_number(cell: str) -> str:
    """Undo what spreadsheet programs and people do to an integer: "+1", "1.0" and "1,00" all become "1"."""
    text = cell.strip().replace("−", "-")
    return re.sub(r"^\+|[.,]0+$", "", text)
