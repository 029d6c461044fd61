"""Finding the private notes in a log, which the other side never saw and no model may learn to say."""

import re
from functools import lru_cache

from headway.core.errors import HeadwayError
from headway.datamodules.reading.account import listing
from headway.datamodules.reading.cells import as_text, yes_or_no
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs.columns import Columns, is_none
from headway.datamodules.reading.logs.frame import METADATA, Column, FieldPath
from headway.datamodules.reading.logs.grouping import Log
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.speakers import PRIVATE_KIND, usual_role, writes_notes

_SAYS_PUBLIC = re.compile(
    r"(comment|message)?(is)?(public|publicreply|published|öffentlich|(customer|client)?visible(to[a-z]+)?|"
    r"customerfacing)"
)
_SAYS_PRIVATE = re.compile(
    r"(comment|message)?(is|ist)?((private?|intern(al|e|o|a)?|privad[oa]|privée?)(note|comment|message|notiz|only)?|"
    r"(?<=is)note|whisper|(agents?|staff)only|hiddenfrom(customer|client|user))"
)
_MAY_HOLD_A_NOTE = re.compile(r"(?!is).*(note|comment|message|notiz)")  # Such a column may hold text, and no marks.
_TICKS = ("x", "✓", "✔", "☑", "checked")
_MOST_MARKS = 3  # A column with more values than this is no flag.
NAMES_A_KIND = re.compile(
    r"(message|msg|part|comment|event|entry|note|sub)?(type?|kind)|visibility|privacy|audience|sichtbarkeit"
)


def private_rows(log: Log, columns: Columns, names: Names) -> set[int]:
    """Return the rows that the other side never saw, going by any column that marks them."""
    frame = log.messages
    name, stated_marks = names.private
    if is_none(name):
        return set()
    named = frame.find(name) if name else None
    paths = [] if names.stated.private_column else [path for path in frame.paths() if _may_mark_notes(path)]
    guessed = [column for column in map(frame.column_at, paths) if column is not named]
    marks_of = {columns.speaker: _note_writers(columns.speaker)}
    marks_of |= {column: _private_marks(column, columns.speaker, is_named=False) for column in guessed}
    if named and stated_marks is not None:
        marks_of[named] = _stated_marks(named, stated_marks, must_occur=bool(names.stated.private_column))
    elif named:
        marks_of[named] = _private_marks(named, columns.speaker, is_named=True)
    rows: set[int] = set()
    for column, marks in marks_of.items():
        marked = [row for row, text in enumerate(column.texts) if text in marks] if marks else []
        if len(marked) == len(frame):
            raise HeadwayError(
                f"{log.source}: the column '{column.name}' marks every message as a private note. "
                "If it means something else, give --private-column none."
            )
        rows.update(marked)
    return rows


def marks_a_note(name: str, value: object) -> bool:
    """Return whether one field of one message says that it is a private note."""
    if not _may_mark_notes((name,)):
        return False
    key = column_key(name)
    private_answer = not _SAYS_PUBLIC.fullmatch(key)
    is_flagged = not NAMES_A_KIND.fullmatch(key) and _answer(value) == private_answer
    return is_flagged or PRIVATE_KIND.fullmatch(column_key(as_text(value))) is not None


@lru_cache(maxsize=1024)
def _may_mark_notes(path: FieldPath) -> bool:
    """Return whether a column's name fits. Deeper in a message, it would describe the author or an attachment."""
    if len(path) > 1 and path[0] not in METADATA:
        return False
    return any(pattern.fullmatch(column_key(path[-1])) for pattern in (_SAYS_PUBLIC, _SAYS_PRIVATE, NAMES_A_KIND))


def _answer(cell: object) -> bool | None:
    return True if as_text(cell).lower() in _TICKS else yes_or_no(cell)


def _note_writers(speaker: Column) -> set[str]:
    """Return the speakers' names that mark a note. Beside "Ben (external)", "Ann (internal)" only names a side."""
    speakers = set(speaker.texts)
    writers = set(filter(writes_notes, speakers))
    if writers and any("extern" in name.lower() and usual_role(name) != "assistant" for name in speakers):
        # Someone who also writes without the mark means something by it.
        unmarked = {name: re.sub(r"(?i)[ (\[-]{1,3}intern(al)?[)\]]?$", "", name) for name in writers}
        return {name for name in writers if unmarked[name] in speakers}
    return writers


def _stated_marks(column: Column, stated: list[str], must_occur: bool) -> set[str]:
    """Return a column's spellings of the values that the user gave as NAME=VALUE."""
    values = set(column.texts)
    marks = set()
    for mark in stated:
        answer = _answer(mark)
        found = {value for value in values if value.casefold() == mark.casefold()}
        if answer is not None:
            found |= {value for value in values if _answer(value) == answer}
        if must_occur and not found:
            raise HeadwayError(f"{column.place(0)}: no row has '{mark}'. Its values are {listing(sorted(values))}.")
        marks |= found
    return marks


def _yes_means_private(key: str, is_named: bool) -> bool | None:
    """Say what a yes means in a column of this name, or return None if the name does not tell."""
    says_public = bool(_SAYS_PUBLIC.fullmatch(key))
    says_private = bool(_SAYS_PRIVATE.fullmatch(key))
    if is_named and not (says_public or says_private or re.search("no[nt](?![ei])|^(is)?(no(?!t)|un|invis)", key)):
        says_public = bool(re.search("public|visible|extern", key))
        says_private = bool(re.search("priva|intern|note|whisper", key))
    return None if says_public == says_private else says_private


def _private_marks(column: Column, speaker: Column, is_named: bool) -> set[str]:
    """Return the values with which a column marks a private note."""
    key = column_key(column.path[-1])
    yes_is_private = _yes_means_private(key, is_named)
    values = set(column.texts) - {""}
    answers = {value: _answer(value) for value in values}
    if yes_is_private is not None and any(answer is not None for answer in answers.values()):
        if unclear := [value for value, answer in answers.items() if answer is None]:
            raise _unclear(column, min(unclear), "this must be yes or no, to tell private notes")
        marks = {value for value, answer in answers.items() if answer == yes_is_private}
        if not (marks or yes_is_private) and (row := _unticked_row(column, speaker)) is not None:
            raise HeadwayError(
                f"{column.place(row)}: it is not clear whether a blank marks a private note. "
                f"If it does, give --private-column '{column.name}='. If not, give --private-column none."
            )
        return marks
    marks = {value for value in values if PRIVATE_KIND.fullmatch(column_key(value)) or column_key(value) == "intern"}
    is_flag = yes_is_private is not None and len(values) <= _MOST_MARKS and not _MAY_HOLD_A_NOTE.fullmatch(key)
    if (is_named or is_flag) and not marks and column_keys(values) - {"public", ""}:
        raise _unclear(column, min(values), "it is not clear which value marks a private note")
    return marks


def _unticked_row(column: Column, speaker: Column) -> int | None:
    """Return a row that is left blank by someone, other than the user, whose other messages are marked as public."""
    if all(column.texts):
        return None
    tickers = {name for name, text in zip(speaker.texts, column.texts, strict=True) if text}
    tickers = {name for name in tickers if usual_role(name) != "user"}
    return next((row for row, text in enumerate(column.texts) if not text and speaker.texts[row] in tickers), None)


def _unclear(column: Column, value: str, cause: str) -> HeadwayError:
    return HeadwayError(
        f"{column.place(column.texts.index(value))}: {cause}. Its values are {listing(sorted(set(column.texts)))}. "
        f"Give those of the notes, as in --private-column '{column.name}=VALUE', or give --private-column none."
    )
