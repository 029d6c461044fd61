"""Records held by column, which takes a fraction of the memory of one dictionary a record."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.datamodules.reading.account import listing
from headway.datamodules.reading.cells import as_text, is_blank
from headway.datamodules.reading.headers import Header, column_key

MAX_COLUMNS = 2_000
MAX_DEPTH = 32  # Messages and fields are looked for down to this depth of nesting.

_BATCH_SIZE = 4096
METADATA = ("meta", "metadata", "attributes")  # A field in one of these is found by its own name too.

Fields = dict[str, Any]
FieldPath = tuple[str, ...]  # These keys lead from a record to a nested value.


@dataclass(frozen=True)
class Part:
    """One file, sheet or split of a source.

    Attributes:
        name: A short name that no other part has.
        place: How an error message names it.
        unit: What its records' numbers count: "line", "row" or "entry".
        file: The file from which its records can be read again, if there is one.
        sheet: Its name in that file, if that is a workbook.
        header: The row that names its columns, if it is a sheet or a delimited text.
    """

    name: str
    place: str
    unit: str
    file: Path | None = field(default=None, compare=False)
    sheet: str = field(default="", compare=False)
    header: Header | None = field(default=None, compare=False)

    def place_of(self, number: int) -> str:
        """Name the record with this number."""
        return f"{self.place}, {self.unit} {number}"


@dataclass(eq=False)
class Column:
    """One field of every record. A record that lacks the field has None."""

    frame: "Frame"
    path: FieldPath
    cells: list[Any]

    @property
    def name(self) -> str:
        """The column's name, with a dot between the steps to a nested field."""
        return ".".join(self.path)

    @cached_property
    def texts(self) -> list[str]:
        """Each cell as text."""
        return list(map(as_text, self.cells))

    def place(self, row: int) -> str:
        """Name one cell, to begin an error message."""
        return f"{self.frame.place(row)}, column '{self.name}'"


class Frame:
    """A table that is filled one record at a time. Call `flush` after the last.

    Attributes:
        columns: The records' own fields, by name.
        parts: The files or sheets that they came from, in order.
        numbers: Each row's number in its part.
        used: The names of the columns that have served a purpose, such as holding the text.
    """

    def __init__(self) -> None:
        self.columns: dict[str, Column] = {}
        self.parts: list[Part] = []
        self.numbers = array("q")
        self.used: set[str] = set()
        self._nested: dict[FieldPath, Column] = {}
        self._part_starts: list[int] = []
        self._batch: list[Fields] = []

    def __len__(self) -> int:
        return len(self.numbers)

    def add(self, part: Part, number: int, fields: Fields) -> None:
        """Add one record as a row."""
        if not self.parts or part is not self.parts[-1]:
            self.flush()
            self.parts.append(part)
            self._part_starts.append(len(self))
        self.numbers.append(number)
        self._batch.append(fields)
        if len(self._batch) == _BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        """Move the records that were added last into the columns."""
        batch = self._batch
        self._batch = []
        names = dict.fromkeys(chain.from_iterable(batch))
        # Another file or sheet may spell a column's name differently.
        spellings = {column_key(name): name for name in self.columns if name not in names}
        for name in names:
            known_name = name if name in self.columns else spellings.pop(column_key(name), name)
            if known_name not in self.columns:
                if len(self.columns) == MAX_COLUMNS:
                    raise HeadwayError(f"{self.parts[-1].place}: more than the limit of {MAX_COLUMNS:,} columns.")
                self.columns[name] = Column(self, (name,), [None] * (len(self) - len(batch)))
            self.columns[known_name].cells += _sharing_texts(fields.get(name) for fields in batch)
        for column in self.columns.values():
            column.cells += [None] * (len(self) - len(column.cells))

    def replace(self, column: Column, name: str, cells: list[Any]) -> None:
        """Put a new column in the place of one of the records' own."""
        del self.columns[column.name]
        self.columns[name] = Column(self, (name,), cells)
        vars(self).pop("_paths", None)

    def mark_used(self, column: Column) -> None:
        """Keep a column that has served its purpose from becoming a field of the dialogues."""
        self.used.add(column.path[0])

    def unused(self) -> list[Column]:
        """Return the columns that have not been used, and hold something."""
        columns = (column for name, column in self.columns.items() if name not in self.used)
        return [column for column in columns if not all(map(is_blank, column.cells))]

    def part(self, row: int) -> Part:
        """Return the part that a row came from."""
        return self.parts[bisect_right(self._part_starts, row) - 1]

    def place(self, row: int) -> str:
        """Name a row's file and line, to begin an error message."""
        return self.part(row).place_of(self.numbers[row])

    def has_one_row_a_record(self) -> bool:
        """Return whether each row is a record of its own, and not one of several that a record wraps."""
        repeats = (row for row in range(1, len(self)) if self.numbers[row] == self.numbers[row - 1])
        return not any(self.part(row) is self.part(row - 1) for row in repeats)

    def find(self, *names: str) -> Column | None:
        """Return the column with the first of these names that the frame has. A dotted name reaches a nested field."""
        return next(self.find_all(names), None)

    def find_all(self, names: Iterable[str]) -> Iterator[Column]:
        """Yield the column with each of these names that the frame has. It is an error for two to have one name."""
        for key in dict.fromkeys(map(column_key, names)):
            paths = self._paths.get(key, [])
            # A field of the record itself beats a nested one, and "id" beats a database's "_id".
            ranks = [(len(path), path[0].startswith("_")) for path in paths]
            best = [path for path, rank in zip(paths, ranks, strict=True) if rank == min(ranks)]
            if len(best) > 1:
                raise HeadwayError(f"{self.parts[0].place} has {len(best)} columns named '{'.'.join(best[0])}'.")
            if best:
                yield self.column_at(best[0])

    def paths(self) -> list[FieldPath]:
        """Return the path to every column, the nested ones included."""
        return list(dict.fromkeys(chain.from_iterable(self._paths.values())))

    def listing(self) -> str:
        """List the columns for an error message."""
        return listing([".".join(path) for path in self.paths()], most=40)

    def column_at(self, path: FieldPath) -> Column:
        """Return the column that one of `paths` leads to."""
        outer = self.columns[path[0]]
        if len(path) == 1:
            return outer
        if path not in self._nested:
            self._nested[path] = Column(self, path, [value_at(cell, path[1:]) for cell in outer.cells])
        return self._nested[path]

    @cached_property
    def _paths(self) -> dict[str, list[FieldPath]]:
        """The paths to all values that are not objects, by the `column_key` of their names."""
        paths = defaultdict(list)
        for name, column in self.columns.items():
            found: dict[FieldPath, None] = {(name,): None}
            if dict in map(type, column.cells):
                found = dict.fromkeys(path for cell in column.cells for path in _paths_in(cell, (name,)))
            for path in found:
                paths[column_key(".".join(path))].append(path)
                if len(path) == 2 and path[0] in METADATA:
                    paths[column_key(path[1])].append(path)
        return dict(paths)


def _sharing_texts(cells: Iterable[Any]) -> list[Any]:
    """List cells so that equal texts, such as ids and speakers, are held once."""
    seen: dict[str, str] = {}
    return [seen.setdefault(cell, cell) if type(cell) is str else cell for cell in cells]


def _paths_in(value: Any, path: FieldPath) -> Iterator[FieldPath]:
    if isinstance(value, dict) and len(path) < MAX_DEPTH:
        for name, inner in value.items():
            yield from _paths_in(inner, (*path, name))
    elif value is not None:
        yield path


def value_at(value: Any, path: FieldPath) -> Any:
    """Return the nested value that a path leads to, or None if there is none."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
