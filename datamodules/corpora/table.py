"""A user's own chat logs, with one row a message."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from pydantic import ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.cells import Reader, is_time_of_day, number_reader, order_readers
from headway.datamodules.reading.chat_logs import read_hub, read_log
from headway.datamodules.reading.tables import Table, column_key
from headway.datamodules.schema import Dialogue, Role
from headway.datamodules.settings import Preparing

log = logging.getLogger(__name__)
MIN_OUTCOMES = 10
# Each list is in order of preference.
_DIALOGUES = "conversation dialogue dialog chat conv convo session thread ticket case call".split()
_ID = [*(f"{name}_id" for name in _DIALOGUES), *_DIALOGUES, "id"]
_SPEAKER = "role speaker_role sender_type author_type speaker sender author from who party participant".split()
_TEXT = "text message content utterance message_text body msg value".split()
_TURNS = "turn turn_id turn_index turn_number turn_no message_index message_number sequence seq order position".split()
_ORDER = [*_TURNS, *"timestamp datetime date_time created_at sent_at sent time date".split()]
_ASSISTANTS = set(
    "assistant agent bot gpt ai model sys support supporter seller sales rep operator advisor persuader tutor".split()
)
_USERS = set("user usr customer client human caller visitor buyer seeker persuadee student patient prospect".split())
Row = tuple[int, list[str]]


def _column(table: Table, given: str | None, usual: list[str], flag: str) -> int:
    return table.require(*([given] if given else usual), advice=f"Name the right one with {flag}.")


def _roles(table: Table, column: int, rows: Iterable[Row], layout: Preparing) -> dict[str, Role]:
    """With one side named, everyone else is on the other. Without an assistant, `system` is it."""
    first = {column_key(cells[column]): (number, cells[column].strip()) for number, cells in reversed(list(rows))}
    listing = ", ".join(repr(name[:30]) for _, name in sorted(first.values())[:12])
    assistants, users = ({column_key(name) for name in names or ()} for names in (layout.assistant, layout.user))
    for name in (assistants | users) - first.keys():
        raise HeadwayError(f"{table.path} has no speaker '{name}'. Its speakers are {listing}.")
    roles: dict[str, Role] = {}
    for name, (number, typed) in sorted(first.items(), key=lambda item: item[1]):
        if name in assistants or (name not in users and name in _ASSISTANTS):
            roles[name] = "assistant"
        elif name in users or name in _USERS:
            roles[name] = "user"
        elif name == "system":
            roles[name] = "system" if assistants or _ASSISTANTS & first.keys() else "assistant"
        elif name and bool(assistants) != bool(users):
            roles[name] = "user" if assistants else "assistant"
        else:
            cause = f"it is not clear which side '{typed[:30]}' is on" if typed else "the message has no speaker"
            raise HeadwayError(
                f"{table.place(number)}: {cause}. The speakers are {listing}. Use --assistant or --user."
            )
    return roles


def _grouped(table: Table, column: int, rows: list[Row]) -> dict[str, list[Row]]:
    """Merged cells give the id on a dialogue's first row alone."""
    names = Counter(cells[column].strip() for _, cells in rows)
    merged = all(count == 1 for name, count in names.items() if name)
    groups, name = defaultdict(list), ""
    for number, cells in rows:
        if not (name := cells[column].strip() or name * merged):
            raise HeadwayError(f"{table.place(number)}: the column '{table.columns[column]}' is empty.")
        groups[name].append((number, cells))
    return groups


def _read_cell(table: Table, reader: Reader, row: Row, column: int) -> float | None:
    try:
        return reader(row[1][column])
    except ValueError as error:
        raise HeadwayError(f"{table.place(row[0])}, column '{table.columns[column]}': {error}.") from None


def _values(table: Table, groups: dict[str, list[Row]], name: str) -> dict[str, float]:
    """Each dialogue's one value in this column, on whichever of its rows it stands."""
    column, found = table.require(name), dict[str, float]()
    reader = number_reader(cells[column] for rows in groups.values() for _, cells in rows)
    for key, rows in groups.items():
        for row in rows:
            if (value := _read_cell(table, reader, row, column)) is not None and found.setdefault(key, value) != value:
                raise HeadwayError(
                    f"{table.place(row[0])}: '{name}' is {value:g}, but {found[key]:g} earlier in {key}."
                )
    return found


def _sort(table: Table, column: int, groups: dict[str, list[Row]]) -> None:
    """Rows of equal time stay in the file's order."""
    title, advice = table.columns[column], "Write times as 2024-12-31 23:59, or use --order-column none."
    try:
        readers = order_readers(cells[column] for rows in groups.values() for _, cells in rows)
    except ValueError as error:
        raise HeadwayError(f"{table.path}, column '{title}': {error}. {advice}") from None
    for key, rows in groups.items():
        orders = []
        for reader in readers:
            times = [time for row in rows if (time := _read_cell(table, reader, row, column)) is not None]
            if 0 < len(times) < len(rows):
                raise HeadwayError(f"{table.place(rows[0][0])}: a message of {key} has no '{title}'. {advice}")
            if any(is_time_of_day(early) and late - early > 43_200 for early, late in pairwise(sorted(times))):
                raise HeadwayError(f"{table.place(rows[0][0])}: {key} may run past midnight. {advice}")
            orders.append([row for _, row in sorted(zip(times or range(len(rows)), rows, strict=True))])
        if orders[0] != orders[-1]:
            raise HeadwayError(
                f"{table.place(rows[0][0])}: the order depends on whether days or months come first. {advice}"
            )
        groups[key] = orders[0]


def _order_column(table: Table, layout: Preparing) -> int | None:
    if layout.order_column:
        return None if layout.order_column.lower() == "none" else table.require(layout.order_column)
    date, time = table.find("date"), table.find("time")
    if date is None or time is None or table.find(*_ORDER) != time:
        return table.find(*_ORDER)
    table.columns.append(f"{table.columns[date]} and {table.columns[time]}")
    for _, cells in table.rows:
        cells.append(f"{cells[date].removesuffix(' 00:00:00')} {cells[time]}")
    return len(table.columns) - 1


def dialogues_of(table: Table, layout: Preparing) -> Reading:
    identity = _column(table, layout.id_column, _ID, "--id-column")
    speaker = _column(table, layout.speaker_column, _SPEAKER, "--speaker-column")
    text, order = _column(table, layout.text_column, _TEXT, "--text-column"), _order_column(table, layout)
    used = ", ".join(repr(table.columns[column]) for column in (identity, speaker, text, order) if column is not None)
    log.info("The columns for the dialogue, speaker, text%s are %s.", "" if order is None else " and order", used)
    groups = _grouped(table, identity, [row for row in table.rows if (row[1][text] + row[1][identity]).strip()])
    said = {key: spoken for key, rows in groups.items() if (spoken := [row for row in rows if row[1][text].strip()])}
    if not said:
        raise HeadwayError(f"{table.path} has no row with text in the column '{table.columns[text]}'.")
    if all(len(rows) == 1 for rows in said.values()):
        raise HeadwayError(f"{table.path}: each '{table.columns[identity]}' has one message. Is --id-column another?")
    roles = _roles(table, speaker, sorted(row for rows in said.values() for row in rows), layout)
    if order is not None:
        _sort(table, order, said)
    counts = {"rows": len(table.rows), "rows with text": sum(map(len, said.values()))}
    counts |= {"dialogues": len(groups), "dialogues with text": len(said)}
    outcomes, outcome_groups = table, groups
    if layout.outcomes:
        outcomes = read_log(layout.outcomes, [*_ID, *layout.values])
        column = outcomes.require(table.columns[identity], *_ID)
        outcome_groups = _grouped(outcomes, column, outcomes.rows)
        counts["outcomes that match no dialogue"] = len(outcome_groups.keys() - said.keys())
    values = {
        name: _values(outcomes, outcome_groups, name)
        if outcomes.find(name) is not None or name == layout.values[0]
        else _values(table, groups, name)
        for name in layout.values
    }
    if values and (known := len(values[layout.values[0]].keys() & said.keys())) < MIN_OUTCOMES:
        raise HeadwayError(
            f"{table.path}: too few dialogues have an outcome: {known} of {len(said)}. It takes {MIN_OUTCOMES}."
        )
    dialogues = []
    for key, rows in sorted(said.items()):  # so that the split does not depend on how the sheet was sorted
        messages = [{"role": roles[column_key(cells[speaker])], "content": cells[text].strip()} for _, cells in rows]
        attributes = {name: found[key] for name, found in values.items() if key in found}
        try:
            dialogues.append(Dialogue.model_validate({"id": key, "messages": messages, "attributes": attributes}))
        except ValidationError as error:
            raise HeadwayError(f"{table.place(rows[0][0])}: {first_problem(error)}.") from None
    return Reading({UNSPLIT: dialogues}, counts)


def read(path: Path, layout: Preparing) -> Reading:
    if layout.on_hub:
        return dialogues_of(read_hub(str(path)), layout)
    named = filter(None, (layout.id_column, layout.speaker_column, layout.text_column, layout.order_column))
    return dialogues_of(read_log(path, [*_ID, *_SPEAKER, *_TEXT, *_ORDER, *layout.values, *named]), layout)


SOURCE = Source(title="The user's own chat logs", licence="not stated", read=read, attributes=(), takes_layout=True)
