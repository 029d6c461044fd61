"""Reading spreadsheets as people save them, and writing ones that are safe to open."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import atomic
from headway.datamodules.reading.delimited import open_delimited
from headway.datamodules.reading.headers import Header, Row, column_key, column_keys
from headway.datamodules.reading.workbooks import (
    WORKBOOK_SUFFIXES,
    StoredCell,
    Tab,
    open_workbook,
    refuse_oversized,
    unpacked_size,
    write_workbook,
    written_out,
)

MAX_TABLE_BYTES = 2**30  # For a workbook, the limit applies to its unpacked size too.

_SIGNED_NUMBER = re.compile(r"[+-][0-9.,]+(e[+-]?[0-9]+)?%?", re.IGNORECASE)


@dataclass
class Sheet:
    """One sheet of a workbook, or a delimited text file, whose rows are read as they are needed.

    Attributes:
        name: The sheet's name. A text file has none.
        place: Its file, and its name if the file has several, for error messages.
        unit: What the rows' numbers count: "line" or "row".
        header: The row that names its columns.
        all_rows: Every row, from the first.
        skipped: How many rows `rows` has passed over so far, by the reason.
    """

    name: str
    place: str
    unit: str
    header: Header
    all_rows: Iterable[Row]
    skipped: Counter[str] = field(default_factory=Counter)

    def rows(self) -> Iterator[Row]:
        """Yield the filled rows below the header, each padded or trimmed to the header's width."""
        names = self.header.names
        width = len(names)
        for number, cells in self.all_rows:
            if number == self.header.number or not _any_filled(cells):
                continue
            if number < self.header.number:
                self.skipped["above the header"] += 1
                continue
            if len(cells) != width:
                if _any_filled(cells[width:]):
                    cause = f"{len(cells)} cells under a header of {width}"
                    raise HeadwayError(f"{self.place}, {self.unit} {number}: {cause}.")
                cells = cells[:width] + [""] * (width - len(cells))
            # Files that were joined end to end repeat their header, perhaps with its byte-order mark.
            if _as_name(cells[0]) == names[0] and list(map(_as_name, cells)) == names:
                self.skipped["repeating the header"] += 1
                continue
            yield number, cells


def _any_filled(cells: Iterable[object]) -> bool:
    return any(str(cell).strip() for cell in cells)


def _as_name(cell: object) -> str:
    return str(cell).removeprefix("\ufeff").strip()


@contextmanager
def open_sheets(path: Path, names: Collection[str]) -> Iterator[list[Sheet]]:
    """Open a workbook's sheets, or a delimited text file as one sheet. A sheet with nothing in it is passed over.

    Args:
        path: The file.
        names: The names that its columns may be expected to have. The header is the early row with the most of them.
            That also decides which separator a text file has.
    """
    refuse_if_large(path, path.stat().st_size)
    keys = column_keys(names)
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        with open_delimited(path, keys) as (header, rows):
            yield [Sheet("", str(path), "line", header, rows)] if header.names else []
        return
    refuse_if_large(path, unpacked_size(path))
    with open_workbook(path, keys) as tabs:
        sheets = []
        for name, header, rows in tabs:
            place = f"{path}, sheet '{name}'" if len(tabs) > 1 else str(path)
            sheets.append(Sheet(name, place, "row", header, rows))
        yield sheets


@dataclass
class Table:
    """A small table in memory, with every cell as text.

    Attributes:
        path: Where it was read from, for error messages.
        columns: The names in its header.
        rows: The rows below the header, each with one cell for each column.
        unit: What the rows' numbers count, for error messages: "line" or "row".
    """

    path: Path
    columns: list[str]
    rows: list[tuple[int, list[str]]]
    unit: str

    def find(self, name: str) -> int | None:
        """Return the index of the column with this name, or None. It is an error for several to have it."""
        indices = [index for index, column in enumerate(self.columns) if column_key(column) == column_key(name)]
        if len(indices) > 1:
            raise HeadwayError(f"{self.path} has {len(indices)} columns named '{self.columns[indices[0]]}'.")
        return indices[0] if indices else None

    def require(self, name: str) -> int:
        """Return what `find` does, but raise an error if there is no such column."""
        index = self.find(name)
        if index is None:
            listing = ", ".join(repr(column[:30]) for column in self.columns if column)
            raise HeadwayError(f"{self.path} has no column '{name}'. Its columns are {listing}.")
        return index

    def place(self, number: int) -> str:
        """Name the file and the row with this number, to begin an error message."""
        return f"{self.path}, {self.unit} {number}"


def refuse_if_large(path: Path, size: int) -> None:
    """Refuse a table whose `size` in bytes is too large to hold in memory."""
    if size > MAX_TABLE_BYTES:
        raise HeadwayError(f"{path}: larger than the limit of {MAX_TABLE_BYTES // 2**20:,} MiB for a table.")


def read_table(path: Path, names: Collection[str]) -> Table:
    """Read a sheet that people have filled in. Of a workbook's sheets, it is the one with the most of `names`."""
    with open_sheets(path, names) as sheets:
        if not sheets:
            raise HeadwayError(f"{path} is empty.")
        best = max(sheets, key=lambda sheet: sheet.header.score)
        rows = [(number, list(map(str, cells))) for number, cells in best.rows()]
    return Table(path, best.header.names, rows, best.unit)


def write_table(path: Path, columns: Mapping[str, int], body: Sequence[Sequence[str | int]]) -> None:
    """Write a new xlsx or CSV file, in which no text can run as a formula.

    Args:
        path: The file, which must not exist yet. Its suffix chooses the format.
        columns: Each column's width in characters, by its name. A CSV file has no use for the widths.
        body: The rows below the header.
    """
    rows = [list(columns), *body]
    if path.exists():
        raise HeadwayError(f"{path} already exists. Remove it or choose another name.")
    suffix = path.suffix.lower()
    if suffix not in (".xlsx", ".csv"):
        raise HeadwayError(f"{path}: a sheet's name must end in .xlsx or .csv.")
    with atomic(path) as draft:
        if suffix == ".xlsx":
            refuse_oversized(rows, lambda index: f"{path}, row {index + 1}")
            write_workbook(draft, [Tab("Sheet", rows, list(columns.values()), is_form=True)])
        else:
            write_csv(draft, rows)


def write_csv(path: Path, rows: Iterable[Sequence[Any]], separator: str = ",") -> None:
    """Write a CSV file in which no text can run as a formula."""
    # Excel needs the byte-order mark to recognise UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(cell: Any) -> str:
    value = cell.plain() if isinstance(cell, StoredCell) else cell
    if isinstance(value, bool):
        return str(value).upper()  # Spreadsheet programs write it so.
    return "" if value is None else as_csv_text(written_out(value))


def as_csv_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet program would otherwise run as a formula."""
    if cell.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(cell.strip()):
        return f"'{cell}"
    return cell


def cell_text(cell: str) -> str:
    """Return text in a form that a trip through `write_table` and a spreadsheet program does not change.

    That form lacks the apostrophe of `as_csv_text`, the control characters that such a program may drop, and the white
    space at either end.
    """
    text = re.sub(r"^'(?=\s*[=+@-])", "", cell.strip())
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text)
    return text.strip()


def whole_number(cell: str) -> str:
    """Undo what spreadsheet programs and people do to an integer: "+1", "1.0" and "1,00" all become "1"."""
    text = cell.strip().replace("−", "-")
    return re.sub(r"^\+|[.,]0+$", "", text)
