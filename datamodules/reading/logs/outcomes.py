"""Reading how each dialogue ended, from the log itself or from a second table that is joined by id."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from headway.core.errors import HeadwayError
from headway.datamodules.reading.account import Account, listing
from headway.datamodules.reading.cells import UnknownWord, number_reader
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.columns import Columns
from headway.datamodules.reading.logs.frame import Column, Frame
from headway.datamodules.reading.logs.grouping import BARE_IDS, Log, filled_down, id_texts, load_log, refuse_rounded_ids
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.sources import SourceReader
from headway.datamodules.settings import Layout, TableLayout

_LISTED_VALUES = 8  # An outcome with more values than this is described by its range.

Values = list[float | None]  # This has one value for each of the log's dialogues.


@dataclass
class Joined:
    """A second table, which describes the dialogues.

    Attributes:
        table: Its rows.
        rows: The rows that belong to each of the log's dialogues.
        unmatched: How many of its ids belong to none.
    """

    table: Frame
    rows: list[Sequence[int]]
    unmatched: int


@dataclass
class _Key:
    """A column of the second table on which it could be joined.

    Attributes:
        column: The column.
        own_name: The name of what it matches in the log.
        ids: Each dialogue's value of that.
        rows: The rows that it would give each dialogue.
    """

    column: Column
    own_name: str
    ids: list[str]
    rows: list[Sequence[int]]

    @property
    def matches(self) -> int:
        """How many dialogues it finds a row for."""
        return sum(map(bool, self.rows))


def join_table(log: Log, columns: Columns, path: Path, layout: TableLayout, account: Account) -> Joined:
    """Read the table of outcomes, and match its rows to the dialogues by an id that both sources give."""
    stated = layout.outcomes_id_column
    id_names = [stated] if stated else [*filter(None, [columns.id_name]), *usual.IDS]
    wanted = layout.numeric_columns
    parts = SourceReader([*id_names, *wanted], [id_names, wanted[:1]], Account()).parts(path)
    other = load_log(str(path), parts, Names(TableLayout(), Layout()), Account())
    table = other.messages if other.is_flat else other.conversations

    other_ids = [] if stated else [name for name in table.columns if name.lower().endswith("id")]
    candidates = list(table.find_all([*id_names, *filter(log.find, other_ids)]))
    missing = [] if candidates else [f"'{stated}'" if stated else "for the dialogue's id"]
    missing += [f"'{name}'" for name in wanted if not (table.find(name) or (name != wanted[0] and log.find(name)))]
    if missing:
        advice = "" if candidates else " Name the one that holds the ids with --outcomes-id-column."
        raise HeadwayError(
            f"{path} has no column {', and none '.join(missing)}. Its columns are {table.listing()}.{advice}"
        )
    key = _choose_key(log, columns, candidates, list(table.find_all(other_ids)))
    id_column = key.column
    refuse_rounded_ids(id_column)
    table.mark_used(id_column)
    rows_by_id = _rows_by_id(filled_down(id_column, table.find(*wanted[:1]) or id_column))
    unmatched = len(rows_by_id.keys() - key.ids)
    match = f"{id_column.name!r} there matches {key.own_name!r} here"
    account.note("outcomes", f"from {path.name!r}, where {match}. {unmatched:,} of its ids match no dialogue")
    return Joined(table, [rows_by_id.get(name, ()) for name in key.ids], unmatched)


def _rows_by_id(ids: Sequence[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, name in enumerate(ids):
        if name:
            rows[name].append(row)
    return rows


def _choose_key(log: Log, columns: Columns, candidates: list[Column], other_ids: list[Column]) -> _Key:
    """Choose the column to join on, and refuse if another is as likely and would give the dialogues other rows.

    Args:
        log: The log.
        columns: Its columns.
        candidates: The table's columns that have the name of a dialogue's id, or of an id in the log.
        other_ids: All its columns whose names end in "id".
    """
    keys = []
    errors = []
    for column in dict.fromkeys([*candidates, *other_ids]):
        try:
            own_name, ids = _ids_to_join_on(log, columns, column)
        except HeadwayError as error:
            errors.append(error)
            continue
        rows_by_id = _rows_by_id(id_texts(column))
        keys.append(_Key(column, own_name, ids, [rows_by_id.get(name, ()) for name in ids]))
    if not any(key.column in candidates for key in keys):
        raise errors[0]

    dialogue_names = column_keys([columns.id_name, *usual.IDS]) - set(BARE_IDS)

    def names_dialogues(key: _Key) -> bool:
        return column_key(key.column.name) in dialogue_names

    # A bare "id" often only numbers the table's own rows.
    usable = [key for key in keys if key.column in candidates]
    best = min(usable, key=lambda key: (not key.matches, not names_dialogues(key)))
    if names_dialogues(best) and column_key(best.column.name) == column_key(columns.id_name):
        return best
    for key in keys:
        if names_dialogues(key):
            is_as_likely = 2 * key.matches > best.matches
        elif names_dialogues(best):
            is_as_likely = key.matches > best.matches and _names_each_row(key.column)
        else:
            is_as_likely = 2 * key.matches > best.matches and _names_each_row(key.column)
        if is_as_likely and key.rows != best.rows:
            raise HeadwayError(
                f"{best.column.frame.parts[0].place}: both '{best.column.name}' and '{key.column.name}' match the "
                "dialogues' ids, and they disagree on which row is whose. Name the right one with --outcomes-id-column."
            )
    return best


def _names_each_row(column: Column) -> bool:
    """Return whether no value comes twice, as that of an agent or a team does."""
    filled = list(filter(None, column.texts))
    return len(set(filled)) == len(filled)


def _ids_to_join_on(log: Log, columns: Columns, their_ids: Column) -> tuple[str, list[str]]:
    """Return the name of the log's column that matches the other table's ids, and each dialogue's value in it."""
    namesake = log.find(their_ids.name)
    if namesake and namesake.name != columns.id_name:
        texts = id_texts(namesake)
        ids = [{texts[row] for row in log.rows_in(namesake, chat)} - {""} for chat in log.chats]
        if any(ids) and all(len(found) <= 1 for found in ids):
            return namesake.name, [min(found, default="") for found in ids]
    for chat in log.chats:
        if not chat.has_own_id:
            raise HeadwayError(
                f"{log.place(chat)}: this dialogue has no id that is its own, so its outcome cannot be found in "
                "--outcomes. Name the field that both files have with --id-column."
            )
    return columns.id_name or "the dialogue's name", [chat.id for chat in log.chats]


def read_values(log: Log, joined: Joined | None, layout: TableLayout, account: Account) -> dict[str, Values]:
    """Return the outcome and the other attributes that the user named. Any other column stays out of the target."""
    values = {}
    for name in layout.numeric_columns:
        column = joined.table.find(name) if joined else None
        if joined and column:
            rows = joined.rows
        else:
            column = log.find(name)
            assert column, "`find_columns` and `join_table` have looked for it"
            rows = [log.rows_in(column, chat) for chat in log.chats]
        if len(column.path) == 1:
            column.frame.mark_used(column)
        values[name] = _read_column(log, column, rows, layout, account)
    return values


def _read_column(
    log: Log, column: Column, rows: Sequence[Sequence[int]], layout: TableLayout, account: Account
) -> Values:
    """Return each dialogue's value. It may be on any of its `rows`, but those must agree."""
    texts = column.texts
    first_rows = {texts[row]: row for own_rows in reversed(rows) for row in reversed(own_rows)}
    in_order = sorted(first_rows.values())
    reader = number_reader([column.cells[row] for row in in_order], layout.values, layout.decimal_mark)
    meanings = {}
    unknown = []
    for row in in_order:
        try:
            meanings[texts[row]] = reader(column.cells[row])
        except UnknownWord:
            unknown.append(row)
        except ValueError as error:
            raise HeadwayError(f"{column.place(row)}: {error}.") from None
    if unknown:
        raise HeadwayError(
            f"{column.place(unknown[0])}: '{texts[unknown[0]][:30]}' is neither a number nor a word whose value is "
            f"known here. Give values to {listing([texts[row] for row in unknown])}, as in --values good=1,bad=0. "
            "Leave a value empty, as in --values unrated=, if the word means that there is no outcome."
        )

    values: Values = []
    written: Counter[str] = Counter()
    for chat, own_rows in zip(log.chats, rows, strict=True):
        known = None
        for row in own_rows:
            value = meanings[texts[row]]
            if known is None and value is not None:
                known = value
                written[texts[row]] += 1
            elif value is not None and value != known:
                cause = f"'{column.name}' is {value:g}, but {known:g} earlier in {chat.label}"
                flag = "--id-column" if column.frame in (log.messages, log.conversations) else "--outcomes-id-column"
                raise HeadwayError(
                    f"{column.frame.place(row)}: {cause}. Keep one value for each dialogue, or if two dialogues share "
                    f"that id, name a column that tells them apart with {flag}."
                )
        values.append(known)
    account.note("values", f"{column.name!r}: {_describe(written, meanings, len(values))}")
    return values


def _describe(written: Counter[str], meanings: dict[str, float | None], dialogues: int) -> str:
    """Say what the cells were taken to mean, and how many dialogues have each."""
    by_value = sorted(written, key=lambda text: meanings[text] or 0)
    shown = {text: f"{meanings[text]:g}" for text in by_value}
    shown = {text: number if text == number else f"{text!r} = {number}" for text, number in shown.items()}
    if len(shown) > _LISTED_VALUES:
        descriptions = [f"from {shown[by_value[0]]} to {shown[by_value[-1]]} ({written.total():,})"]
    else:
        descriptions = [f"{words} ({written[text]:,})" for text, words in shown.items()]
    if unknown := dialogues - written.total():
        descriptions.append(f"unknown ({unknown:,})")
    return ", ".join(descriptions)
