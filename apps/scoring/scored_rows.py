"""The file of `headway score --out`: the user's own rows, with a forecast, an alert and a reason added to each."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from headway.apps.scoring.own_rows import OwnTable, read_own_rows, table_of
from headway.core.errors import HeadwayError
from headway.core.files import atomic
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.inputs import Input
from headway.datamodules.reading.json_entries import parse_lines
from headway.datamodules.reading.tables import open_sheets, write_csv
from headway.datamodules.reading.workbooks import StoredCell, Tab, refuse_oversized, write_workbook, written_out
from headway.datamodules.schema import Dialogue
from headway.evaluation.reports.outlook import Outlook

SUFFIXES = (".xlsx", ".csv", ".jsonl")

_NUMBERS = ("forecast", "forecast_low", "forecast_high")
# These are the columns that may be added, in their order. Those that no row needs are left out.
_ADDED = ("source", *_NUMBERS, "alert", "first_alert", "unfamiliar", "reason")
_DIGITS = 6
_WITH_DECIMAL_COMMA = re.compile(r"-?[0-9.]+,[0-9]{1,2}")
_WIDTHS = (12, 70)  # A column's width in characters lies between these, and follows its first cells.
_MEASURED_ROWS = 100


def check_output(path: Path, source: Path) -> None:
    """Refuse a name for the scored rows that has no known suffix, or that would change the log itself."""
    if path.suffix.lower() not in SUFFIXES:
        raise HeadwayError(f"{path}: the name after --out must end in .xlsx, .csv or .jsonl.")
    if path.resolve().is_relative_to(source.resolve()) or (path.exists() and path.samefile(source)):
        raise HeadwayError(f"{path} is, or is inside, the log that is being scored. Choose another name for --out.")


class ScoredRows:
    """Collects each dialogue's outlook beside its rows. What cannot be written is refused before any is scored.

    Args:
        path: The file to write, which has passed `check_output`.
        source: The log.
        dialogues: All of its dialogues.
    """

    def __init__(self, path: Path, source: Input, dialogues: Sequence[Dialogue]) -> None:
        self._path = path
        self._suffix = path.suffix.lower()
        tables, self._rows_of, self._are_chats = read_own_rows(source, dialogues, may_nest=self._suffix == ".jsonl")
        keeps_sheets = self._suffix == ".xlsx" and len({table.part.file for table in tables}) == 1
        self._tables = tables if keeps_sheets or len(tables) == 1 else [_as_one_table(tables)]
        own_names = [key for table in tables for key in table.columns]
        self._names = _free_names(column_keys(own_names))

        self._refuse_other_file(own_names)
        if self._suffix == ".xlsx":
            self._refuse_oversized()

    def add(self, index: int, outlook: Outlook) -> None:
        """Fill in the rows of the dialogue with this index."""
        rows = self._rows_of[index]
        for position, row in enumerate(rows):
            if row is None:
                continue
            if self._are_chats:
                first_alert = int(np.argmax(outlook.alerts)) + 1 if outlook.alerts.any() else None
                row.added |= _values_at(outlook, -1) | {"first_alert": first_alert, "reason": outlook.main_reason()}
            else:
                # A row that holds a prompt and its reply is met twice, and ends with the reply's values.
                reason = outlook.reason_at(position) or row.added.get("reason")
                row.added |= _values_at(outlook, position) | {"reason": reason}

    def write(self) -> None:
        """Write the file. It appears only once it is complete."""
        filled = {name for table in self._tables for row in table.rows for name in row.added}
        added = [name for name in _ADDED if name in filled]
        table = self._tables[0]
        with atomic(self._path) as draft:
            if self._suffix == ".xlsx":
                write_workbook(draft, [self._tab(table, added) for table in self._tables])
            elif self._suffix == ".csv":
                self._write_csv(draft, table, added)
            else:
                self._write_lines(draft, table, added)

    def _refuse_oversized(self) -> None:
        for table in self._tables:
            places = [row.place for row in table.rows]
            places.insert(table.above_header, table.part.place)
            refuse_oversized(self._grid(table, _ADDED), places.__getitem__)

    def _refuse_other_file(self, own_names: list[str]) -> None:
        """Replace only an earlier result that has no column which this one would lack, such as someone's notes."""
        if not self._path.exists() or (self._path.is_file() and not self._path.stat().st_size):
            return
        names = [*own_names, *self._names.values()]
        needed = column_keys([self._names["forecast"], self._names["reason"]])
        headers = [column_keys(filter(None, header)) for header in _headers_of(self._path, names)]
        if not headers or not all(needed <= header <= column_keys(names) for header in headers):
            raise HeadwayError(
                f"{self._path} already exists, and is not just the scored rows of such a log. "
                "Remove it or choose another name."
            )

    def _grid(self, table: OwnTable, added: Sequence[str]) -> list[list[Any]]:
        """Return all of a table's rows as lists of cells, with the header in its place."""
        grid = [[*map(row.cells.get, table.columns), *map(row.added.get, added)] for row in table.rows]
        grid.insert(table.above_header, [*table.columns.values(), *(self._names[name] for name in added)])
        return grid

    def _tab(self, table: OwnTable, added: Sequence[str]) -> Tab:
        grid = self._grid(table, added)
        widths = []
        for cells in zip(*grid[table.above_header :][:_MEASURED_ROWS], strict=True):
            longest = max(len(written_out(_plain(cell))) for cell in cells)
            widths.append(int(np.clip(longest + 3, *_WIDTHS)))
        return Tab(table.part.sheet or "Chats", grid, widths, header=table.above_header + 1)

    def _write_csv(self, path: Path, table: OwnTable, added: Sequence[str]) -> None:
        """Write semicolons and decimal commas where the user's file has them, since Excel then expects them."""
        has_semicolons = table.part.header and table.part.header.separator == ";"
        own_cells = (cell for row in table.rows for cell in row.cells.values())
        if has_semicolons and any(_WITH_DECIMAL_COMMA.fullmatch(str(cell)) for cell in own_cells):
            for row in table.rows:
                row.added |= {name: str(row.added[name]).replace(".", ",") for name in _NUMBERS if name in row.added}
        write_csv(path, self._grid(table, added), ";" if has_semicolons else ",")

    def _write_lines(self, path: Path, table: OwnTable, added: Sequence[str]) -> None:
        with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
            for row in table.rows:
                if row.cells:
                    record = {key: _plain(cell) for key, cell in row.cells.items()}
                    print(written_out(record | {self._names[name]: row.added.get(name) for name in added}), file=file)


def _plain(cell: Any) -> Any:
    return cell.plain() if isinstance(cell, StoredCell) else cell


def _as_one_table(tables: Sequence[OwnTable]) -> OwnTable:
    """Put several files or sheets below each other, and note on each row which it is from."""
    for table in tables:
        for row in table.rows:
            row.added["source"] = table.part.name
    rows = [row for table in tables for row in table.rows]
    return table_of(replace(tables[0].part, sheet=""), rows, [key for table in tables for key in table.columns])


def _free_names(taken: frozenset[str]) -> dict[str, str]:
    """Name the added columns. If the user has one of those names, all get a prefix, so that they read as a set."""
    prefixes = chain(["", "headway_"], (f"headway_{number}_" for number in count(2)))
    results = _ADDED[1:]
    prefix = next(prefix for prefix in prefixes if taken.isdisjoint(column_key(prefix + name) for name in results))
    source = prefix + "source"
    while column_key(source) in taken:
        source = f"headway_{source}"
    return {"source": source} | {name: prefix + name for name in results}


def _headers_of(path: Path, names: Sequence[str]) -> list[list[str]]:
    """Return the column names of each sheet of a file, or none if it is no table."""
    try:
        if path.suffix.lower() == ".jsonl":
            return [list(record) if isinstance(record, dict) else [] for _, record in parse_lines(path)]
        with open_sheets(path, names) as sheets:
            return [sheet.header.names for sheet in sheets]
    except HeadwayError:
        return []


def _values_at(outlook: Outlook, index: int) -> dict[str, Any]:
    forecast = outlook.forecast
    numbers = [forecast.expected[index], *forecast.interval[index]]
    rounded = (float(f"{number:.{_DIGITS}g}") for number in numbers)
    values: dict[str, Any] = dict(zip(_NUMBERS, rounded, strict=False))
    return values | {"alert": bool(outlook.alerts[index]), "unfamiliar": bool(forecast.unfamiliar[index])}
