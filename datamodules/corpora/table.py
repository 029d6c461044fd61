"""A user's own chat logs, read as a table with one row a message."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pydantic import ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.cells import number_reader, read_cell
from headway.datamodules.reading.chat_logs import read_hub, read_log
from headway.datamodules.reading.ordering import ORDER_COLUMNS, order_column, sort_messages
from headway.datamodules.reading.speakers import speaker_roles
from headway.datamodules.reading.tables import Row, Table, column_key
from headway.datamodules.schema import Dialogue, Role
from headway.datamodules.settings import PrepareOptions, TableLayout

log = logging.getLogger(__name__)

MIN_OUTCOMES = 10

# These are the usual names of each column, in order of preference.
_DIALOGUE_WORDS = "conversation dialogue dialog chat conv convo session thread ticket case call".split()
_ID_COLUMNS = [*(f"{word}_id" for word in _DIALOGUE_WORDS), *_DIALOGUE_WORDS, "id"]
_SPEAKER_COLUMNS = "role speaker_role sender_type author_type speaker sender author from who party participant".split()
_TEXT_COLUMNS = "text message content utterance message_text body msg value".split()

_RowsById = dict[str, list[Row]]
_ValuesById = dict[str, float]


@dataclass(frozen=True)
class _Columns:
    """The indices of the columns that make up a message."""

    id: int
    speaker: int
    text: int
    order: int | None


def read(path: Path, layout: PrepareOptions) -> Reading:
    """Read the chat log at `path`, or the Hugging Face data set of that name if the options say so."""
    if layout.on_hub:
        return dialogues_of(read_hub(str(path)), layout)
    usual = [*_ID_COLUMNS, *_SPEAKER_COLUMNS, *_TEXT_COLUMNS, *ORDER_COLUMNS]
    given = filter(None, (layout.id_column, layout.speaker_column, layout.text_column, layout.order_column))
    table = read_log(path, [*usual, *layout.values, *given])
    return dialogues_of(table, layout)


def dialogues_of(table: Table, layout: PrepareOptions) -> Reading:
    """Group a table's rows into dialogues, each with its messages in order, its outcome and its other attributes.

    Rows without text are no messages, but they are counted, and one of them may hold a dialogue's outcome.
    """
    columns = _find_columns(table, layout)
    all_rows = _group_by_id(table, columns.id, _rows_with_id_or_text(table, columns))
    message_rows = _message_rows(table, columns, all_rows)
    roles = speaker_roles(table, columns.speaker, _in_file_order(message_rows), layout)
    if columns.order is not None:
        sort_messages(table, columns.order, message_rows)
    counts = {
        "rows": len(table.rows),
        "rows with text": sum(map(len, message_rows.values())),
        "dialogues": len(all_rows),
        "dialogues with text": len(message_rows),
    }

    outcome_table = table
    outcome_rows = all_rows
    if layout.outcomes:
        outcome_table = read_log(layout.outcomes, [*_ID_COLUMNS, *layout.values])
        id_column = outcome_table.require(table.columns[columns.id], *_ID_COLUMNS)
        outcome_rows = _group_by_id(outcome_table, id_column, outcome_table.rows)
        counts["outcomes that match no dialogue"] = len(outcome_rows.keys() - message_rows.keys())

    values = {}
    for name in layout.values:
        # The outcome must be in the outcomes' table. Any other attribute may be there or in the chat log.
        if outcome_table.find(name) is not None or name == layout.values[0]:
            values[name] = _read_values(outcome_table, outcome_rows, name)
        else:
            values[name] = _read_values(table, all_rows, name)
    if values:
        _require_enough_outcomes(table, values[layout.values[0]], message_rows)

    dialogues = _build_dialogues(table, columns, message_rows, roles, values)
    return Reading({UNSPLIT: dialogues}, counts)


def _find_columns(table: Table, layout: TableLayout) -> _Columns:
    """Find the columns by the names that the user gave, or else by the usual names, and log which they are."""
    columns = _Columns(
        id=_require_column(table, layout.id_column, _ID_COLUMNS, "--id-column"),
        speaker=_require_column(table, layout.speaker_column, _SPEAKER_COLUMNS, "--speaker-column"),
        text=_require_column(table, layout.text_column, _TEXT_COLUMNS, "--text-column"),
        order=order_column(table, layout.order_column),
    )
    purposes = "dialogue, speaker, text"
    indices = [columns.id, columns.speaker, columns.text]
    if columns.order is not None:
        purposes += " and order"
        indices.append(columns.order)
    log.info("The columns for the %s are %s.", purposes, ", ".join(repr(table.columns[index]) for index in indices))
    return columns


def _require_column(table: Table, given: str | None, usual: list[str], flag: str) -> int:
    names = [given] if given else usual
    return table.require(*names, advice=f"Name the right one with {flag}.")


def _rows_with_id_or_text(table: Table, columns: _Columns) -> list[Row]:
    kept = []
    for row in table.rows:
        _, cells = row
        if cells[columns.id].strip() or cells[columns.text].strip():
            kept.append(row)
    return kept


def _group_by_id(table: Table, column: int, rows: list[Row]) -> _RowsById:
    """Group rows by the dialogue id in `column`.

    A sheet with merged cells has each id on the dialogue's first row only. So if no id is written twice, a row
    without one belongs to the dialogue above it.
    """
    id_counts = Counter(cells[column].strip() for _, cells in rows)
    has_merged_cells = all(count == 1 for dialogue_id, count in id_counts.items() if dialogue_id)
    groups = defaultdict(list)
    current_id = ""
    for row in rows:
        number, cells = row
        written_id = cells[column].strip()
        if written_id:
            current_id = written_id
        elif not (has_merged_cells and current_id):
            raise HeadwayError(f"{table.place(number)}: the column '{table.columns[column]}' is empty.")
        groups[current_id].append(row)
    return groups


def _message_rows(table: Table, columns: _Columns, all_rows: _RowsById) -> _RowsById:
    """Keep the rows that have text, and refuse a table in which those do not make up conversations."""
    message_rows = {}
    for dialogue_id, rows in all_rows.items():
        with_text = [(number, cells) for number, cells in rows if cells[columns.text].strip()]
        if with_text:
            message_rows[dialogue_id] = with_text
    if not message_rows:
        raise HeadwayError(f"{table.path} has no row with text in the column '{table.columns[columns.text]}'.")
    if all(len(rows) == 1 for rows in message_rows.values()):
        raise HeadwayError(f"{table.path}: each '{table.columns[columns.id]}' has one message. Is --id-column another?")
    return message_rows


def _in_file_order(groups: _RowsById) -> list[Row]:
    return sorted(chain.from_iterable(groups.values()))


def _read_values(table: Table, groups: _RowsById, name: str) -> _ValuesById:
    """Return each dialogue's value in the column `name`. It may be on any of its rows, but those must agree."""
    column = table.require(name)
    reader = number_reader(cells[column] for rows in groups.values() for _, cells in rows)
    values: _ValuesById = {}
    for dialogue_id, rows in groups.items():
        for row in rows:
            value = read_cell(table, row, column, reader)
            if value is None:
                continue
            earlier = values.setdefault(dialogue_id, value)
            if value != earlier:
                number, _ = row
                raise HeadwayError(
                    f"{table.place(number)}: '{name}' is {value:g}, but {earlier:g} earlier in {dialogue_id}."
                )
    return values


def _require_enough_outcomes(table: Table, outcomes: _ValuesById, message_rows: _RowsById) -> None:
    known = len(outcomes.keys() & message_rows.keys())
    if known < MIN_OUTCOMES:
        raise HeadwayError(
            f"{table.path}: too few dialogues have an outcome: {known} of {len(message_rows)}. It takes {MIN_OUTCOMES}."
        )


def _build_dialogues(
    table: Table, columns: _Columns, message_rows: _RowsById, roles: dict[str, Role], values: dict[str, _ValuesById]
) -> list[Dialogue]:
    """Return the dialogues sorted by id, so that the split does not depend on how the sheet was sorted."""
    dialogues = []
    for dialogue_id in sorted(message_rows):
        rows = message_rows[dialogue_id]
        messages = []
        for _, cells in rows:
            role = roles[column_key(cells[columns.speaker])]
            messages.append({"role": role, "content": cells[columns.text].strip()})
        attributes = {name: by_id[dialogue_id] for name, by_id in values.items() if dialogue_id in by_id}
        try:
            dialogue = Dialogue.model_validate({"id": dialogue_id, "messages": messages, "attributes": attributes})
        except ValidationError as error:
            first_number, _ = rows[0]
            raise HeadwayError(f"{table.place(first_number)}: {first_problem(error)}.") from None
        dialogues.append(dialogue)
    return dialogues


SOURCE = Source(title="The user's own chat logs", licence="not stated", read=read, attributes=(), takes_layout=True)
