"""Leaving out the rows that are no messages: those without text, private notes, and repeats of another row."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from headway.core.errors import HeadwayError
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.cells import as_text, is_blank, yes_or_no
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.columns import Columns, is_none
from headway.datamodules.reading.logs.frame import METADATA, Column, FieldPath, Fields
from headway.datamodules.reading.logs.grouping import Log
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.records import REPLY_FIELD

_DISPUTED = " / "  # This joins the act labels of annotators who disagree.

_BESIDE_TEXT = (
    "tool_calls",
    "function_call",
    "tool_call_id",
    "reasoning",
    "reasoning_content",
    "thinking",
    REPLY_FIELD,
)
_SAYS_PUBLIC = re.compile(
    r"(comment|message)?(is)?(public|publicreply|(customer|client)?visible(to[a-z]+)?|customerfacing)"
)
_SAYS_PRIVATE = re.compile(
    r"(comment|message)?(is)?((private|internal)(note|comment|only)?|(?<=is)note|whisper|(agents?|staff)only)"
)
_NAMES_A_KIND = re.compile(r"(message|msg|part|comment|event|entry|note|sub)?(type|kind)|visibility|privacy|audience")
_PRIVATE_KIND = re.compile(
    r"(private|internal|agent|staff)(note|comment|message)|note|private|internal|whisper|agentsonly"
)
_ANNOTATORS = [f"{word}{ending}" for word in ("annotator", "rater", "labeler", "coder") for ending in ("_id", "")]


def private_rows(log: Log, columns: Columns, names: Names) -> set[int]:
    """Return the rows that the other side never saw, going by any column that marks them."""
    frame = log.messages
    stated = names.stated.private_column
    if is_none(stated or names.remembered.private_column):
        return set()
    named = frame.find(*filter(None, [stated or names.remembered.private_column]))
    paths = [path for path in frame.paths() if _may_mark_notes(path)]
    guessed = [] if stated else [columns.speaker, *map(frame.column_at, paths)]
    rows: set[int] = set()
    for column in filter(None, [named, *guessed]):
        marks = _private_marks(column, is_named=column is named)
        marked = [row for row, text in enumerate(column.texts) if text in marks] if marks else []
        if len(marked) == len(frame):
            raise HeadwayError(
                f"{log.source}: the column '{column.name}' marks every message as a private note. "
                "If it means something else, give --private-column none."
            )
        rows.update(marked)
    return rows


def is_private(message: Fields) -> bool:
    """Return whether one message is marked as a private note."""
    fields = dict(message)
    for key in METADATA:
        if isinstance(message.get(key), dict):
            fields |= message[key]
    for name, value in fields.items():
        if _may_mark_notes((name,)) and not isinstance(value, dict | list):
            says_public = bool(_SAYS_PUBLIC.fullmatch(column_key(name)))
            if yes_or_no(value) == (not says_public) or _PRIVATE_KIND.fullmatch(column_key(as_text(value))):
                return True
    return False


@lru_cache(maxsize=1024)
def _may_mark_notes(path: FieldPath) -> bool:
    """Return whether a column's name fits. Deeper in a message, it would describe the author or an attachment."""
    if len(path) > 1 and path[0] not in METADATA:
        return False
    return any(pattern.fullmatch(column_key(path[-1])) for pattern in (_SAYS_PUBLIC, _SAYS_PRIVATE, _NAMES_A_KIND))


def _private_marks(column: Column, is_named: bool) -> set[str]:
    """Return the values with which a column marks a private note."""
    key = column_key(column.path[-1])
    says_public = bool(_SAYS_PUBLIC.fullmatch(key)) or (is_named and bool(re.search("public|visible|extern", key)))
    is_flag = says_public or is_named or bool(_SAYS_PRIVATE.fullmatch(key))
    values = set(column.texts) - {""}
    answers = {value: yes_or_no(value) for value in values}
    if is_flag and any(answer is not None for answer in answers.values()):
        unclear = [value for value, answer in answers.items() if answer is None]
        if not unclear:
            return {value for value, answer in answers.items() if answer != says_public}
        place = column.place(column.texts.index(min(unclear)))
        raise HeadwayError(f"{place}: this must be yes or no, to tell private notes. Or give --private-column none.")
    marks = {value for value in values if _PRIVATE_KIND.fullmatch(column_key(value))}
    if is_named and values and not marks and "public" not in column_keys(values):
        raise HeadwayError(f"{column.place(0)}: --private-column must hold yes or no, or a word such as 'note'.")
    return marks


def keep_messages(log: Log, columns: Columns, private: set[int], account: Account) -> None:
    """Drop the rows without text and the private notes, and then the dialogues that have nothing left."""
    has_text = [not is_blank(cell) for cell in columns.text.cells]
    for column in log.messages.find_all(_BESIDE_TEXT):
        has_text = [already or not is_blank(cell) for already, cell in zip(has_text, column.cells, strict=True)]
    if "function_call" in log.messages.columns:  # Its value is an object, which `find_all` passes over.
        calls = log.messages.columns["function_call"].cells
        has_text = [already or bool(call) for already, call in zip(has_text, calls, strict=True)]

    left_out = account.messages.left_out
    for thread in log.threads:
        with_text = [row for row in thread.all_rows if has_text[row]]
        kept = [row for row in with_text if row not in private] if private else with_text
        if len(kept) < len(thread.all_rows):
            left_out["without text"] += len(thread.all_rows) - len(with_text)
            left_out["private notes"] += len(with_text) - len(kept)
            thread.rows = kept
    kept_threads = [thread for thread in log.threads if thread.rows]
    account.dialogues.read += len(log.threads)
    account.dialogues.left_out["without messages"] += len(log.threads) - len(kept_threads)
    log.threads = kept_threads
    if not kept_threads:
        raise HeadwayError(f"{log.source} has no row with text in the column '{columns.text.name}'.")


def drop_repeated_rows(log: Log, columns: Columns, account: Account) -> None:
    """Keep once each message that has several rows, as it does with one row an annotator or in overlapping exports.

    People also repeat themselves. So a row is a repeat only if it has another's message id or turn number as well as
    its text, or if every message of its dialogue is there more than once.
    """
    frame = log.messages
    numbering = [column for column in frame.find_all([*usual.MESSAGE_IDS, *usual.TURNS]) if column not in columns.ids]
    times = list(frame.find_all(usual.TIMES))
    annotator = frame.find(*_ANNOTATORS)
    texts = columns.text.texts
    replies = list(frame.find_all([REPLY_FIELD]))
    for thread in log.threads:
        rows = thread.rows
        if len({texts[row] for row in rows}) == len(rows):
            continue
        keys = _message_keys(rows, [columns.speaker, columns.text, *replies, *times], numbering, annotator)
        first_rows: dict[object, int] = {}
        for row, key in zip(rows, keys, strict=True):
            # A tool call has no text to compare.
            first = first_rows.setdefault(key if texts[row] else row, row)
            if first != row and columns.act:
                _merge_labels(columns.act, first, row)
        account.messages.left_out["repeating another row"] += len(rows) - len(first_rows)
        thread.rows = list(first_rows.values())


def _message_keys(
    rows: Sequence[int], content: list[Column], numbering: list[Column], annotator: Column | None
) -> Sequence[object]:
    """Return a key for each row, which is equal for the rows that are one message."""
    said = [tuple(column.texts[row] for column in content) for row in rows]
    # A column that only numbers the rows, or has one value throughout, does not tell messages apart.
    for column in numbering:
        numbers = [column.texts[row] for row in rows]
        if all(numbers) and len(set(numbers)) > 1:
            if len(set(numbers)) < len(rows):
                return list(zip(numbers, said, strict=True))
            if column_key(column.name) != "id" or not annotator:
                return rows
    if min(Counter(said).values()) < 2 or len(set(said)) < 2:
        return rows
    if annotator:
        seen: Counter[object] = Counter()
        keys = []
        for row, key in zip(rows, said, strict=True):
            seen[annotator.texts[row], key] += 1
            keys.append((key, seen[annotator.texts[row], key]))
        return keys
    if any(len({column.texts[row] for row in rows}) > 1 for column in content[2:]):
        return said
    runs = [len(list(run)) for _, run in groupby(said)]
    return [number for number, length in enumerate(runs) for _ in range(length)] if min(runs) > 1 else rows


def _merge_labels(act: Column, kept: int, repeat: int) -> None:
    labels = [*as_text(act.cells[kept]).split(_DISPUTED), as_text(act.cells[repeat])]
    if act.cells[kept] != act.cells[repeat]:
        act.cells[kept] = _DISPUTED.join(dict.fromkeys(filter(None, labels)))
