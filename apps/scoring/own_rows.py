"""The rows of a user's log, as they are and with none left out, and which of them each forecast belongs to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headway.datamodules.reading.headers import distinct_names
from headway.datamodules.reading.inputs import Input
from headway.datamodules.reading.logs.frame import Part
from headway.datamodules.reading.logs.sources import exact_records
from headway.datamodules.schema import Dialogue
from headway.evaluation.reports.breakdown import own_fields


@dataclass(slots=True)
class OwnRow:
    """One row of a log.

    Attributes:
        place: Its file and line.
        cells: The user's values, by their column's key.
        added: The values that Headway adds.
    """

    place: str
    cells: dict[str, Any]
    added: dict[str, Any] = field(default_factory=dict)


@dataclass
class OwnTable:
    """One file or sheet of a log.

    Attributes:
        part: Where it is from.
        columns: The header's cell for each column's key. Keys are distinct, as those cells need not be.
        rows: Its rows, apart from the header.
        above_header: How many of them stand above the header, as a title does.
    """

    part: Part
    columns: dict[str, Any]
    rows: list[OwnRow]
    above_header: int = 0


class OwnRows(NamedTuple):
    """A log's tables, and the rows that each dialogue came from.

    Attributes:
        tables: The files and sheets.
        of_dialogues: For each dialogue, its one row or else each message's. A system prompt may have none.
        are_chats: Whether a row is a whole dialogue.
    """

    tables: list[OwnTable]
    of_dialogues: list[list[OwnRow | None]]
    are_chats: bool


def read_own_rows(source: Input, dialogues: Sequence[Dialogue], may_nest: bool) -> OwnRows:
    """Read a log's rows again. A log that has none gets one for each message.

    Args:
        source: The log.
        dialogues: All of its dialogues.
        may_nest: Whether a row may hold a list of messages, as a line of JSON may and a sheet's row may not.
    """
    tables = [table for table in map(_read_table, source.parts) if table]
    by_place = {row.place: row for table in tables for row in table.rows}
    has_rows = bool(tables) and len(tables) == len(source.parts)
    if has_rows and source.log and source.log.is_flat:
        places = map(source.log.message_places, range(len(dialogues)))
        return OwnRows(tables, [[by_place[place] if place else None for place in own] for own in places], False)
    is_nested = (not source.log or source.log.has_lists) and not any(part.header for part in source.parts)
    if has_rows and (may_nest or not is_nested):
        return OwnRows(tables, [[by_place[dialogue.origin]] for dialogue in dialogues], True)
    of_dialogues = [_message_rows(dialogue) for dialogue in dialogues]
    table = table_of(Part("", "the header", "row"), [row for rows in of_dialogues for row in rows])
    return OwnRows([table], [list(rows) for rows in of_dialogues], False)


def table_of(part: Part, rows: list[OwnRow], first_columns: Iterable[str] = ()) -> OwnTable:
    """Make a table that has a column for every key of these rows."""
    keys = dict.fromkeys([*first_columns, *(key for row in rows for key in row.cells)])
    return OwnTable(part, {key: key for key in keys}, rows)


def _read_table(part: Part) -> OwnTable | None:
    """Read a file or a sheet, or return None if its records are JSON values that have no columns."""
    records = list(exact_records(part))
    if part.header is None:
        if not all(isinstance(record, dict) for _, record in records):
            return None
        return table_of(part, [OwnRow(part.place_of(number), record) for number, record in records])

    while not records[-1][1]:  # A sheet may have a format, and nothing else, in a million rows at its end.
        records.pop()
    above_header = sum(number < part.header.number for number, _ in records)
    _, header = records.pop(above_header)
    width = max(len(header), *(_filled_width(cells) for _, cells in records), 0)
    keys = distinct_names([*part.header.names, *[""] * width][:width])
    rows = [OwnRow(part.place_of(number), dict(zip(keys, cells, strict=False))) for number, cells in records]
    return OwnTable(part, dict(zip(keys, [*header, *[None] * width], strict=False)), rows, above_header)


def _filled_width(cells: Sequence[Any]) -> int:
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1] != ""), 0)


def _message_rows(dialogue: Dialogue) -> list[OwnRow]:
    rows = []
    of_dialogue = own_fields(dialogue)
    for number, message in enumerate(dialogue.messages, start=1):
        cells = {"id": dialogue.id, "message": number, "role": message.role, "text": message.content}
        for name, value in [*own_fields(message).items(), *of_dialogue.items()]:
            while name in cells:
                name = f"own_{name}"
            cells[name] = value
        rows.append(OwnRow(f"{dialogue.origin}, message {number}", cells))
    return rows
