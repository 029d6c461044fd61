"""Spreadsheets as people save them, and as Headway writes them. Every cell is text."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from headway.core.errors import HeadwayError
from headway.core.files import atomic, read_text

MAX_TABLE_BYTES = 2**30  # for a workbook, unpacked
_MAX_CELL = 32_767
HEADER_WITHIN = 50  # rows
Rows = Iterator[tuple[int, list[str]]]  # each with its number


def column_key(name: str) -> str:
    """Conversation ID, conversation_id and conversationId are one name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass
class Table:
    path: Path
    columns: list[str]
    rows: list[tuple[int, list[str]]]
    unit: str = "line"

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that the table has."""
        keys = [column_key(column) for column in self.columns]
        for key in map(column_key, names):
            if keys.count(key) > 1:
                raise HeadwayError(
                    f"{self.path} has {keys.count(key)} columns named '{self.columns[keys.index(key)]}'."
                )
            if key in keys:
                return keys.index(key)
        return None

    def require(self, *names: str, advice: str = "") -> int:
        if (index := self.find(*names)) is None:
            found = ", ".join(repr(column[:30]) for column in self.columns if column)
            raise HeadwayError(f"{self.path} has no column '{names[0]}'. Its columns are {found}. {advice}".strip())
        return index

    def place(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"


def _text_rows(path: Path, text: str, separator: str, strict: bool) -> Rows:
    csv.field_size_limit(MAX_TABLE_BYTES)
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, strict=strict, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise HeadwayError(f"{path}, line {line}: a quotation mark is not closed, or not doubled ({error}).") from None


def _workbook_sheets(path: Path) -> list[list[tuple[int, list[str]]]]:
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            refuse_if_large(path, sum(part.file_size for part in archive.infolist()))
        with path.open("rb") as file:
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs record them wrongly
            return [
                [(n, ["" if cell is None else str(cell) for cell in row]) for n, row in enumerate(sheet.values, 1)]
                for sheet in sheets
            ]
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise HeadwayError(f"{path} is not an xlsx workbook: {error}.") from None


def refuse_if_large(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise HeadwayError(f"{path}: larger than the limit of {MAX_TABLE_BYTES // 2**30} GiB for a table.")


def _likeliest_header(rows: Iterable[tuple[int, list[str]]], keys: set[str]) -> tuple[int, int, int]:
    """Its count of known names, its count of filled cells if those are too few to tell, and its number negated."""
    best = (0, 0, 0)
    for number, cells in islice(rows, HEADER_WITHIN):
        known = len(keys & set(map(column_key, cells)))
        best = max(best, (known, 0 if known > 1 else sum(map(bool, cells)), -number))
    return best


def read_table(path: Path, names: Collection[str]) -> Table:
    """The header is the early row with the most of `names`. That also settles the separator, or the sheet."""
    refuse_if_large(path, path.stat().st_size)
    keys = set(map(column_key, names))
    rows: Iterable[tuple[int, list[str]]]
    if path.suffix.lower() == ".xlsx":
        rows = max(_workbook_sheets(path), key=lambda sheet: _likeliest_header(sheet, keys)[:2])
        header = -_likeliest_header(rows, keys)[2]
    else:
        text = read_text(path)
        headers = {mark: _likeliest_header(_text_rows(path, text[: 2**16], mark, False), keys) for mark in ",;\t|"}
        separator = max(headers, key=lambda mark: headers[mark][:2])
        # Tab-separated files are often written without any quoting, so a stray quotation mark is text there.
        rows, header = _text_rows(path, text, separator, separator != "\t"), -headers[separator][2]
    filled = [(number, cells) for number, cells in rows if number >= header and any(map(str.strip, cells))]
    if not filled:
        raise HeadwayError(f"{path} is empty.")
    table = Table(
        path, [cell.strip() for cell in filled[0][1]], [], "row" if path.suffix.lower() == ".xlsx" else "line"
    )
    width = len(table.columns)
    for number, cells in filled[1:]:
        if any(map(str.strip, cells[width:])):
            raise HeadwayError(f"{table.place(number)}: {len(cells)} cells under a header of {width}.")
        if cells != filled[0][1]:  # files joined end to end repeat their header
            table.rows.append((number, [*cells, *[""] * width][:width]))
    return table


def write_table(path: Path, rows: Sequence[Sequence[str | int]], widths: Sequence[int]) -> None:
    """Write a new xlsx or CSV file, in which no text can run as a formula."""
    if path.exists():
        raise HeadwayError(f"{path} already exists. Remove it or choose another name.")
    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise HeadwayError(f"{path}: a sheet's name must end in .xlsx or .csv.")
    with atomic(path) as draft:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(draft, rows, widths)
            return
        with draft.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows([as_csv_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def as_csv_text(cell: str) -> str:
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def cell_text(cell: str) -> str:
    """Text as it compares after a trip through `write_table` and a spreadsheet program."""
    return re.sub(r"^'(?=\s*[=+@-])|[\x00-\x08\x0b\x0c\x0e-\x1f]", "", cell.strip()).strip()


def whole_number(cell: str) -> str:
    return re.sub(r"^\+|[.,]0+$", "", cell.strip().replace("−", "-"))


def _write_workbook(path: Path, rows: Sequence[Sequence[str | int]], widths: Sequence[int]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter

    book, wrapped = Workbook(), Alignment(wrap_text=True, vertical="top")
    sheet = book.worksheets[0]
    for number, row in enumerate(rows, start=1):
        for column, value in enumerate(row, start=1):
            if isinstance(value, str) and len(value) > _MAX_CELL:
                raise HeadwayError(f"A cell of a workbook holds at most {_MAX_CELL:,} characters. Write a .csv file.")
            cell = sheet.cell(number, column, ILLEGAL_CHARACTERS_RE.sub("", value) if isinstance(value, str) else value)
            cell.alignment = wrapped
            if isinstance(value, str):
                cell.data_type = "s"
    for column, width in enumerate(widths, start=1):
        sheet.column_dimensions[get_column_letter(column)].width = width
    sheet.freeze_panes = "A2"
    book.save(path)
