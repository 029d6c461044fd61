"""Putting each dialogue's messages in order, by the columns that hold turn numbers or times."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, pairwise

from headway.core.errors import HeadwayError
from headway.core.wording import counted
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.cells import (
    SECONDS_PER_DAY,
    Reader,
    is_missing,
    is_number,
    is_time_of_day,
    number_reader,
    time_readers,
)
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.columns import Columns, is_none, sample_of
from headway.datamodules.reading.logs.frame import Column
from headway.datamodules.reading.logs.grouping import ChatRows, Log
from headway.datamodules.reading.logs.names import Names

_HALF_A_DAY = SECONDS_PER_DAY // 2
_TIME_ADVICE = (
    "Write times as 2024-12-31 23:59, with any zone as +01:00. "
    "Or, only if the file has each dialogue's oldest message first, give --order-column none."
)
_ONE_WAY_SHARE = 0.9  # A file runs one way if this share of the steps within its dialogues go that way.
_MAX_DIGITS = 30
_TELLING_STEPS = 10  # Fewer steps could all go one way by chance.

_CLOCK = re.compile(r"(?<![\d:+-])(\d{1,2}):\d\d")
_ONLY_A_CLOCK = re.compile(r"\d{1,2}:\d\d[\d:.]*\s*([ap]\.?m\.?)?", re.IGNORECASE)
_DATE_AND_CLOCK = re.compile(r"[\w ,./-]{0,30}\d{1,2}:\d\d[\w :.+-]{0,30}")
_SHOWS_HALF_OF_DAY = re.compile(r"\d\s*[ap]\.?m\b|\dT\d", re.IGNORECASE)
_NAMES_A_TIME = re.compile(r"time|date|created|sent|posted|epoch")
_ANOTHER_EVENT = re.compile(r"updat|edit|modif|read|seen|deliver|delet|clos|solv|annot|export|wait|respon|duration")
_EVERYDAY_WORDS = ("order", "position", "sent", "sequence", "created")


@dataclass
class _Scale:
    """A column that orders messages.

    Attributes:
        column: The column.
        values: Each row's turn number or time, or None if it has none.
        counts_turns: Whether it numbers a dialogue's messages, so that a number cannot come back later.
    """

    column: Column
    values: list[float | None]
    counts_turns: bool


def sort_messages(log: Log, columns: Columns, names: Names, account: Account) -> list[Column]:
    """Sort each dialogue's rows, and return the columns that were used. Ties follow the direction of the file."""
    frame = log.messages
    stated = names.stated.order_column
    name = stated or names.remembered.order_column
    named = frame.find(name) if name else None
    # A conversation's own time does not order its messages, and a transcript is in order already.
    if is_none(name) or (not named and (stated or log.is_transcribed)):
        account.note("order", "as in the file")
        return []
    scales = [_scale(log, named)] if named else _guessed_scales(log, columns)
    id_scale = _message_id_scale(log, columns)

    orders = None
    if id_scale and scales:
        with suppress(HeadwayError):  # Ids need not rise with time. Where they do, they settle ties.
            orders = _orders(log, [*scales, id_scale])
    elif id_scale and _shows_order(log, id_scale):
        scales = [id_scale]
    if not scales:
        account.note("order", "as in the file, since no column of times or turn numbers orders the messages")
        return []
    moved = 0
    for chat, rows in zip(log.chats, orders or _orders(log, scales), strict=True):
        if rows != list(chat.rows):
            chat.rows = rows
            moved += 1
    used = " and ".join(repr(scale.column.name) for scale in scales)
    account.note("order", f"by {used}, which reorders {moved:,} of {counted(len(log.chats), 'dialogue')}")
    return [scale.column for scale in scales]


def _varies(log: Log, column: Column) -> bool:
    """Return whether a column tells any dialogue's messages apart. If not, it describes whole dialogues."""
    texts = column.texts
    return any(len({texts[row] for row in chat.rows} - {""}) > 1 for chat in log.chats)


def _guessed_scales(log: Log, columns: Columns) -> list[_Scale]:
    """Return a scale for each column that has a usual name, or else looks like the time at which a message was sent."""
    frame = log.messages
    named = list(frame.find_all([*usual.TURNS, *usual.TIMES]))
    taken = {column.path for column in [*named, columns.speaker, columns.text, *filter(None, columns.ids)]}
    unnamed = [column for column in frame.columns.values() if column.path not in taken and _looks_like_times(column)]
    candidates = _with_dates_joined(log, named + unnamed)
    scales: list[_Scale] = []
    for column in candidates:
        if not _varies(log, column) or (column in unnamed and any(not scale.counts_turns for scale in scales)):
            continue
        try:
            scales.append(_scale(log, column))
        except HeadwayError:
            # A column that is not needed may be unreadable, and so may one whose name has another meaning.
            has_digits = any(text[:1].isdigit() for text in sample_of(column))
            if not scales and (has_digits or column_key(column.name) not in _EVERYDAY_WORDS):
                raise
    return scales


def _looks_like_times(column: Column) -> bool:
    key = column_key(column.name)
    if _ANOTHER_EVENT.search(key):
        return False
    sample = sample_of(column)
    if sample and all(map(_DATE_AND_CLOCK.fullmatch, sample)):
        return True
    # These are seconds or milliseconds since 1970.
    first = next((text for text in column.texts if text), "") if _NAMES_A_TIME.search(key) else ""
    return bool(re.fullmatch(r"1\d{9}(\d{3})?(\.\d+)?", first))


def _with_dates_joined(log: Log, candidates: list[Column]) -> list[Column]:
    """Replace a column of times of day, and the column of dates that goes with it, by one that holds both."""
    frame = log.messages
    date = frame.find("date", "day", "datum", "fecha", "message_date", "sent_date", "created_date")
    for index, clock in enumerate(candidates):
        sample = sample_of(clock)
        if date and sample and all(map(_ONLY_A_CLOCK.fullmatch, sample)):
            days = (day.removesuffix(" 00:00:00") for day in date.texts)  # A workbook gives a date a time of midnight.
            cells = [f"{day} {time}" if time else "" for day, time in zip(days, clock.texts, strict=True)]
            joined = Column(frame, (f"{date.name} and {clock.name}",), cells)
            others = [*candidates[:index], joined, *candidates[index + 1 :]]
            return [column for column in others if column is not date]
    return candidates


def _message_id_scale(log: Log, columns: Columns) -> _Scale | None:
    for column in log.messages.find_all(usual.MESSAGE_IDS):
        texts = column.texts
        are_numbers = all(_is_whole(texts[row]) for chat in log.chats for row in chat.rows)
        if column not in columns.ids and are_numbers and _varies(log, column):
            return _Scale(column, [int(text) if _is_whole(text) else None for text in texts], counts_turns=True)
    return None


def _is_whole(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MAX_DIGITS


def _shows_order(log: Log, ids: _Scale) -> bool:
    """Return whether message ids follow a pattern that ids drawn at random would not."""
    steps = sum(len(chat.rows) - 1 for chat in log.chats)
    all_fall = steps >= _TELLING_STEPS and _direction(log, ids) < 0
    return all_fall or all(_is_gapless(ids, chat) for chat in log.chats)


def _is_gapless(scale: _Scale, chat: ChatRows) -> bool:
    numbers = {scale.values[row] or 0 for row in chat.rows}
    return max(numbers) - min(numbers) + 1 == len(numbers)


def _scale(log: Log, column: Column) -> _Scale:
    """Read a column of numbers or times, refusing times whose order could be read in two ways."""
    texts = column.texts
    first_rows = {texts[row]: row for chat in reversed(log.chats) for row in reversed(chat.rows)}
    cells = [cell for cell in reversed(first_rows) if not is_missing(cell)]

    def read_with(reader: Reader) -> list[float | None]:
        values = {}
        for cell in cells:
            try:
                values[cell] = reader(cell)
            except ValueError as error:
                raise HeadwayError(f"{column.place(first_rows[cell])}: {error}. {_TIME_ADVICE}") from None
        return list(map(values.get, texts))

    counts_turns = column_key(column.name) in column_keys(usual.TURNS)
    if all(map(_is_whole, cells)):
        return _Scale(column, read_with(int), counts_turns)
    if all(map(is_number, cells)):
        return _Scale(column, read_with(number_reader(cells)), counts_turns)
    try:
        readings = [read_with(reader) for reader in time_readers(cells)]
    except ValueError as error:
        raise HeadwayError(f"{log.source}, column '{column.name}': {error}. {_TIME_ADVICE}") from None
    may_be_12_hours = all(map(_fits_12_hours, cells))
    for chat in log.chats:
        if cause := _ambiguity(chat, readings, may_be_12_hours):
            raise HeadwayError(f"{log.place(chat)}: {cause}. {_TIME_ADVICE}")
    return _Scale(column, readings[0], counts_turns=False)


def _fits_12_hours(cell: str) -> bool:
    clock = _CLOCK.search(cell)
    return clock is not None and 1 <= int(clock[1]) <= 12 and not _SHOWS_HALF_OF_DAY.search(cell)


def _ambiguity(chat: ChatRows, readings: list[list[float | None]], may_be_12_hours: bool) -> str | None:
    """Say why a dialogue's times could be put in two orders, or return None."""
    timed = [sorted((time, row) for row in chat.rows if (time := times[row]) is not None) for times in readings]
    if len(timed) > 1 and [row for _, row in timed[0]] != [row for _, row in timed[1]]:
        return "the order depends on whether days or months come first"
    for (early, _), (late, _) in pairwise(timed[0]):
        # Without dates, 23:59 and 00:01 look almost a day apart, and would be sorted the wrong way round.
        if late - early > _HALF_A_DAY and is_time_of_day(early):
            return f"the times have no dates, and {chat.label} may run past midnight"
        # Likewise 12:59 and 01:01 look almost half a day apart, if AM and PM were left off.
        is_one_day = early // SECONDS_PER_DAY == late // SECONDS_PER_DAY
        if may_be_12_hours and is_one_day and late - early > _HALF_A_DAY / 2:
            return f"the times of {chat.label} are ambiguous: they may be on a 12-hour clock without AM and PM"
    return None


def _direction(log: Log, scale: _Scale) -> int:
    """Return 1 if the file has the oldest message first, -1 if it has the newest first, and 0 if it is mixed."""
    rising = 0
    falling = 0
    for chat in log.chats:
        values = [value for row in chat.rows if (value := scale.values[row]) is not None]
        for first, second in pairwise(values):
            rising += first < second
            falling += first > second
    if rising >= _ONE_WAY_SHARE * (rising + falling):
        return 1
    return -1 if falling >= _ONE_WAY_SHARE * (rising + falling) else 0


def _orders(log: Log, scales: list[_Scale]) -> list[list[int]]:
    direction = _direction(log, scales[0])
    return [_order(log, chat, scales, direction) for chat in log.chats]


def _order(log: Log, chat: ChatRows, scales: list[_Scale], direction: int) -> list[int]:
    """Sort one dialogue's rows by the scales on which all of them have a value."""
    rows = list(chat.rows)
    complete = [scale for scale in scales if all(scale.values[row] is not None for row in rows)]
    if not complete:
        values = [value for row in rows if (value := scales[0].values[row]) is not None]
        if len(rows) > 1 and (direction < 1 or values != sorted(values)):
            cause = f"a message of {chat.label} has no '{scales[0].column.name}'"
            raise HeadwayError(f"{log.place(chat)}: {cause}. {_TIME_ADVICE}")
        return rows

    keys = {row: [scale.values[row] or 0 for scale in complete] for row in rows}
    ordered = sorted(reversed(rows) if direction < 0 else rows, key=keys.__getitem__)
    for index, scale in enumerate(complete[1:], start=1):
        if any(keys[first][index] > keys[second][index] for first, second in pairwise(ordered)):
            names = f"'{complete[0].column.name}' and '{scale.column.name}'"
            cause = f"the columns {names} disagree on the order of {chat.label}"
            raise HeadwayError(f"{log.place(chat)}: {cause}. Name the right one with --order-column.")
    if any(keys[first] == keys[second] for first, second in pairwise(ordered)):
        _check_ties(log, chat, [keys[row] for row in rows], complete[0], direction)
    return ordered


def _check_ties(log: Log, chat: ChatRows, keys: Sequence[list[float]], scale: _Scale, direction: int) -> None:
    """Refuse ties that the file's order cannot settle. `keys` are the dialogue's values, in that order."""
    runs = [tuple(key) for key, _ in groupby(keys)]
    name = scale.column.name
    if scale.counts_turns and len(set(runs)) < len(runs):
        raise HeadwayError(
            f"{log.place(chat)}: '{name}' starts again within {chat.label}, so two dialogues may share that id. "
            "Name another --id-column or --order-column."
        )
    if direction == 0:
        raise HeadwayError(
            f"{log.place(chat)}: two messages of {chat.label} have the same '{name}', and the file is not sorted, "
            "so their order is unknown. Name another --order-column, or `none` if the oldest message comes first."
        )
