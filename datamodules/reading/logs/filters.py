"""Leaving out the rows that are no messages: those without text, private notes, events, and repeats of another row."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from headway.core.errors import HeadwayError
from headway.datamodules.dialects import written_call
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.cells import as_text, is_blank
from headway.datamodules.reading.headers import column_key
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.columns import Columns
from headway.datamodules.reading.logs.frame import METADATA, Column, FieldPath, Fields
from headway.datamodules.reading.logs.grouping import Log
from headway.datamodules.reading.logs.private_notes import NAMES_A_KIND, marks_a_note
from headway.datamodules.reading.logs.records.conversations import REPLY_FIELD
from headway.datamodules.reading.logs.speakers import usual_role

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
_KINDS = {
    "event": "activity event systemevent statuschange statusupdate audit auditlog channeljoin channelleave typing",
    "tool_result": "tool toolresult toolresponse tooloutput functionresult functionresponse functioncalloutput",
    "tool_call": "toolcall tooluse functioncall",
    "reasoning": "reasoning thinking thought",
}
_KIND_OF_WORD = {word: kind for kind, words in _KINDS.items() for word in words.split()}
_KIND_OF_CHANNEL = {"analysis": "reasoning", "commentary": "commentary"}  # These are the channels of OpenAI's Harmony.
_ANNOTATORS = [f"{word}{ending}" for word in ("annotator", "rater", "labeler", "coder") for ending in ("_id", "")]


def is_marked(message: Fields) -> bool:
    """Return whether one message's fields say that it is no speech: it is a private note, an event or the like."""
    fields = dict(message)
    for key in METADATA:
        if isinstance(message.get(key), dict):
            fields |= message[key]
    is_speech = message.get("role") != "tool" and message.get("content") and not message.get("tool_calls")
    for name, value in fields.items():
        if isinstance(value, dict | list):
            continue
        if is_speech and (kinds := _kinds_in((name,))) and column_key(as_text(value)) in kinds:
            return True
        if marks_a_note(name, value):
            return True
    return False


@lru_cache(maxsize=1024)
def _kinds_in(path: FieldPath) -> dict[str, str]:
    """Return the kinds of row that a column of this name may tell, by the word for each."""
    key = column_key(path[-1])
    if len(path) > 1 and path[0] not in METADATA:
        return {}
    if key == "channel":
        return _KIND_OF_CHANNEL
    return _KIND_OF_WORD if NAMES_A_KIND.fullmatch(key) else {}


def _kinds_of_rows(log: Log, columns: Columns) -> dict[int, str]:
    """Return the kind of each row that a column such as "type" says is no speech."""
    kinds: dict[int, str] = {}
    for path in filter(_kinds_in, log.messages.paths()):
        words = _kinds_in(path)
        texts = log.messages.column_at(path).texts
        marks = {value: words[column_key(value)] for value in set(texts) if column_key(value) in words}
        if not marks or path == columns.speaker.path:
            continue
        # A column that never changes within a dialogue says what kind of dialogue it is.
        if any(len({texts[row] for row in chat.all_rows}) > 1 for chat in log.chats):
            kinds |= {row: marks[text] for row, text in enumerate(texts) if text in marks}
    return kinds


def _set_apart(log: Log, columns: Columns) -> dict[int, str]:
    """Give tool use and reasoning a speaker of their own. Return the rows to leave out, each with the reason."""
    kinds = _kinds_of_rows(log, columns)
    if not kinds:
        return {}
    calls = [log.messages.columns[name] for name in ("tool_calls", "function_call") if name in log.messages.columns]
    tools = list(log.messages.find_all(["recipient", "to", "tool_name", "tool", "function_name"]))
    speakers = columns.speaker.texts
    left_out = {}
    for row, kind in kinds.items():
        role = usual_role(speakers[row])
        if kind == "event":
            left_out[row] = "events"
        elif role == "tool" or any(column.cells[row] for column in calls):
            continue
        elif kind == "tool_result" or (kind == "reasoning" and role != "user"):
            speakers[row] = kind
        elif kind != "reasoning":
            tool = next((column.texts[row] for column in tools if column.texts[row] not in ("", "all", "user")), "")
            if kind == "commentary" and not tool:  # With no recipient, it is said to the user.
                continue
            text = columns.text.cells[row]
            call = written_call(text if isinstance(text, str) else json.dumps(text), tool.removeprefix("functions."))
            if call:
                speakers[row] = "tool_call"
                columns.text.cells[row] = json.dumps(call)
            else:
                left_out[row] = "tool calls that name no tool"
    return left_out


def keep_messages(log: Log, columns: Columns, private: set[int], account: Account) -> None:
    """Drop the rows without text, the private notes and the events, and then the dialogues that have nothing left."""
    reasons = _set_apart(log, columns) | dict.fromkeys(private, "private notes")
    has_text = [not is_blank(cell) for cell in columns.text.cells]
    for column in log.messages.find_all(_BESIDE_TEXT):
        has_text = [already or not is_blank(cell) for already, cell in zip(has_text, column.cells, strict=True)]
    if "function_call" in log.messages.columns:  # Its value is an object, which `find_all` passes over.
        calls = log.messages.columns["function_call"].cells
        has_text = [already or bool(call) for already, call in zip(has_text, calls, strict=True)]

    left_out = account.messages.left_out
    for chat in log.chats:
        with_text = [row for row in chat.all_rows if has_text[row]]
        kept = [row for row in with_text if row not in reasons] if reasons else with_text
        if len(kept) < len(chat.all_rows):
            left_out["without text"] += len(chat.all_rows) - len(with_text)
            left_out.update(reasons[row] for row in with_text if row in reasons)
            chat.rows = kept
    kept_chats = [chat for chat in log.chats if chat.rows]
    account.dialogues.read += len(log.chats)
    account.dialogues.left_out["without messages"] += len(log.chats) - len(kept_chats)
    log.chats = kept_chats
    if not kept_chats:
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
    for chat in log.chats:
        rows = chat.rows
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
        chat.rows = list(first_rows.values())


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
