"""The sheet on which people check and correct a data set's replies and annotations, with one row a reply.

A row names its dialogue by its fingerprint and its message by its number, so the rows may be sorted or deleted.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from headway.core.errors import HeadwayError, first_problem, suggest
from headway.datamodules.reading.tables import cell_text, read_table, whole_number, write_table
from headway.datamodules.schema import (
    Act,
    Dialogue,
    EventState,
    Memory,
    Message,
    Plan,
    cut_after,
    fingerprint,
    on_stage,
)
from headway.datamodules.tasks import planned_acts
from headway.datamodules.text.prompts import ACT_MEANINGS, state_text

_EDITABLE = ("before", "reply", "plan", "analysis", "local_goal", "profile", "events", "agenda")
_COLUMN_WIDTHS = {"dialogue": 16, "message": 9, **dict.fromkeys(_EDITABLE, 45), "verdict": 10}
_STATE_LINE = re.compile(r"(?P<event>.+)->(?P<emotion>.+?)(?:\((?P<intensity>\d+)\))?")


def write_review(path: Path, dialogues: Sequence[Dialogue]) -> int:
    """Write the sheet, and return the number of replies on it. Dialogues that have the same text appear once."""
    distinct = {fingerprint(dialogue): dialogue for dialogue in dialogues}
    rows: list[list[str | int]] = []
    for name, dialogue in distinct.items():
        rows.extend(_reply_rows(name, dialogue))
    write_table(path, _COLUMN_WIDTHS, rows)
    return len(rows)


def _is_reply(message: Message) -> bool:
    return message.role == "assistant" and not message.is_backstage


def _reply_rows(name: str, dialogue: Dialogue) -> Iterator[list[str | int]]:
    """Yield a row for each reply, which also shows what was said since the reply before. The verdict is left empty."""
    for index, message in enumerate(dialogue.messages):
        if _is_reply(message):
            yield [name, index + 1, *_cells(dialogue, index).values(), ""]


def _cells(dialogue: Dialogue, index: int) -> dict[str, str]:
    """Return the cells of the reply at `index` by column, in the order of `_EDITABLE`."""
    before = "\n".join(message.content for message in _said_before(dialogue, index))
    return {"before": before, **_reply_cells(dialogue.messages[index])}


def _said_before(dialogue: Dialogue, index: int) -> list[Message]:
    """Return the messages between the reply at `index` and the reply before it."""
    start = index
    while start > 0 and not _is_reply(dialogue.messages[start - 1]):
        start -= 1
    return on_stage(dialogue.messages[start:index])


def _reply_cells(message: Message) -> dict[str, str]:
    memory = message.memory or Memory()
    acts = message.plan.acts if message.plan else []
    return {
        "reply": message.content,
        "plan": _one_a_line([_act_text(act) for act in acts]),
        "analysis": message.analysis or "",
        "local_goal": message.local_goal or "",
        "profile": memory.profile or "",
        "events": _one_a_line([state_text(state) for state in memory.states]),
        "agenda": memory.agenda or "",
    }


def _one_a_line(texts: list[str]) -> str:
    return "\n".join(text.replace("\n", " ") for text in texts)


def _act_text(act: Act) -> str:
    parameters = act.parameters or {}
    return ": ".join([act.act, *parameters.values()])


def read_review(path: Path, dialogues: Sequence[Dialogue]) -> tuple[list[Dialogue], dict[str, int]]:
    """Apply a sheet's corrections and verdicts to copies of the dialogues that it was written from.

    Only cells that were changed count, and a row that was deleted changes nothing. The verdict "drop" removes the
    dialogue, and "end" cuts it off after that reply. A row stands for all the dialogues that have its text.

    Returns:
        The dialogues that are kept, and counts of what was done.
    """
    table = read_table(path, _COLUMN_WIDTHS)
    # The column `before` may have been deleted, since the other columns make sense without it.
    names = [name for name in _COLUMN_WIDTHS if name != "before" or table.find(name) is not None]
    columns = {name: table.require(name) for name in names}
    review = _Review(dialogues)
    for number, cells in table.rows:
        row = {name: cells[index] for name, index in columns.items()}
        review.apply(row, table.place(number))
    kept = review.kept_dialogues()
    counts = {
        "dialogues": len(kept),
        "dropped": len(dialogues) - len(kept),
        "cut": len(review.last_index),
        "cells_changed": review.cells_changed,
        "replies_not_in_sheet": review.unseen_replies(),
    }
    return kept, counts


class _Review:
    """Copies of the dialogues, and what the rows of a sheet have said about them so far.

    Attributes:
        copies: Each dialogue's name and copy. The name is its fingerprint from before any edit.
        by_name: The copies that have each name. The sheet shows the last of them.
        seen: The name and the message's index of each reply that has had its row.
        dropped: The names of the dialogues with the verdict "drop".
        last_index: For each dialogue with the verdict "end", the index of the last message to keep.
        cells_changed: The number of edits.
    """

    def __init__(self, dialogues: Sequence[Dialogue]) -> None:
        self.copies = [(fingerprint(dialogue), dialogue.model_copy(deep=True)) for dialogue in dialogues]
        self.by_name: dict[str, list[Dialogue]] = {}
        for name, dialogue in self.copies:
            self.by_name.setdefault(name, []).append(dialogue)
        self.seen: set[tuple[str, int]] = set()
        self.dropped: set[str] = set()
        self.last_index: dict[str, int] = {}
        self.cells_changed = 0
        # An act that is nowhere in the file is more likely a slip than a new one.
        self.known_acts = set(ACT_MEANINGS)
        for dialogue in dialogues:
            self.known_acts.update(dialogue.acts or (), planned_acts(dialogue))

    def apply(self, row: dict[str, str], place: str) -> None:
        """Apply one row, given as its cells by column. An error about it begins with `place`."""
        name, index = self._find_reply(row, place)
        self.seen.add((name, index))
        self._apply_edits(self.by_name[name], index, row, place)
        verdict = row["verdict"].strip().lower()
        if verdict == "drop":
            self.dropped.add(name)
        elif verdict == "end":
            self.last_index[name] = min(index, self.last_index.get(name, index))
        elif verdict not in ("", "keep"):
            raise HeadwayError(f"{place}: the verdict must be keep, end, drop or empty, not '{verdict[:20]}'.")

    def kept_dialogues(self) -> list[Dialogue]:
        """Return the edited dialogues that were not dropped, each cut off where a verdict ended it."""
        kept = []
        for name, dialogue in self.copies:
            if name in self.dropped:
                continue
            if name in self.last_index:
                dialogue = cut_after(dialogue, self.last_index[name])
            kept.append(dialogue)
        return kept

    def unseen_replies(self) -> int:
        """Return the number of replies that have had no row."""
        replies = sum(_is_reply(message) for copies in self.by_name.values() for message in copies[-1].messages)
        return replies - len(self.seen)

    def _find_reply(self, row: dict[str, str], place: str) -> tuple[str, int]:
        """Return the name of the dialogue and the index of the message that a row is about."""
        name = row["dialogue"].strip().lower()
        if name not in self.by_name:
            advice = "Give the file that the sheet was written from, unchanged."
            raise HeadwayError(f"{place}: the dialogue file has no dialogue '{name[:20]}'. {advice}")
        messages = self.by_name[name][-1].messages
        number = whole_number(row["message"])
        index = int(number) - 1 if number.isdecimal() else -1
        is_reply = 0 <= index < len(messages) and _is_reply(messages[index])
        if not is_reply or (name, index) in self.seen:
            raise HeadwayError(f"{place}: message '{number[:20]}' is repeated, or is no reply.")
        return name, index

    def _apply_edits(self, copies: Sequence[Dialogue], index: int, row: dict[str, str], place: str) -> None:
        for column, original in _cells(copies[-1], index).items():
            text = cell_text(row.get(column, original))
            if _is_unchanged(text, original):
                continue
            try:
                for dialogue in copies:
                    if column == "before":
                        _edit_before(dialogue, index, text)
                    else:
                        _edit_reply(dialogue.messages[index], column, text, self.known_acts)
            except HeadwayError as error:
                raise HeadwayError(f"{place}, column {column}: {error}.") from None
            except ValidationError as error:
                raise HeadwayError(f"{place}, column {column}: {first_problem(error)}.") from None
            self.cells_changed += 1


def _is_unchanged(text: str, original: str) -> bool:
    """Spreadsheet programs alter white space, so a change in that alone is no edit."""
    return cell_text(text).split() == cell_text(original).split()


def _lines_of(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()]


def _edit_before(dialogue: Dialogue, index: int, text: str) -> None:
    """Set the texts of the messages that the `before` cell of the reply at `index` shows."""
    messages = [message for message in _said_before(dialogue, index) if cell_text(message.content)]
    if not messages:
        raise HeadwayError("nothing was said before this reply, and a sheet cannot add a message")
    if not text:
        raise HeadwayError("the cell is empty. A sheet cannot remove a message, so write a text such as [removed]")
    for message, new_text in zip(messages, _split_like(text, messages), strict=True):
        if not _is_unchanged(new_text, message.content):
            _forget_quotations(dialogue, message.content, new_text)
            message.content = new_text


def _split_like(text: str, messages: Sequence[Message]) -> list[str]:
    """Split an edited cell into the messages that it joined. If there are several, each keeps its number of lines."""
    if len(messages) == 1:
        return [text]
    lines = _lines_of(text)
    counts = [len(_lines_of(cell_text(message.content))) for message in messages]
    if len(lines) != sum(counts):
        raise HeadwayError(f"the cell holds {len(messages)} messages, so it must keep its {sum(counts)} lines")
    remaining = iter(lines)
    return ["\n".join(islice(remaining, count)) for count in counts]


def _forget_quotations(dialogue: Dialogue, old_text: str, new_text: str) -> None:
    """Drop the retrieved notes that quote what an edit took out of a message, since no column shows them."""
    old_words = " ".join(old_text.split())
    new_words = " ".join(new_text.split())

    def is_outdated(note: str) -> bool:
        quotation = " ".join(note.split()[1:])  # A note begins with its speaker.
        return quotation in old_words and quotation not in new_words

    for message in dialogue.messages:
        if message.memory:
            message.memory.notes = [note for note in message.memory.notes if not is_outdated(note)]


def _edit_reply(message: Message, column: str, text: str, known_acts: Collection[str]) -> None:
    """Set the part of a reply that `column` shows. An empty cell removes that part."""
    lines = _lines_of(text)
    if column == "reply":
        if not text:
            raise HeadwayError("the reply is empty. To remove it, give the reply before it the verdict `end`")
        message.content = text
    elif column == "plan":
        old_acts = message.plan.acts if message.plan else []
        acts = [_parse_act(line, old_acts) for line in lines]
        for name in (act.act for act in acts):
            if name not in known_acts:
                raise HeadwayError(f"the file has no act '{name}'. {suggest(name, sorted(known_acts))}".rstrip(". "))
        message.plan = Plan(acts=acts) if acts else None
    elif column in ("analysis", "local_goal"):
        setattr(message, column, text or None)
    else:
        message.memory = message.memory or Memory()
        if column == "events":
            message.memory.states = [_parse_state(line) for line in lines]
        else:
            setattr(message.memory, column, text or None)


def _parse_act(line: str, old_acts: Sequence[Act]) -> Act:
    """Parse "ACT" or "ACT: CONTENT". An act that the plan already had keeps its other fields, such as its label."""
    name, _, content = line.partition(":")
    content = content.strip()
    parameters = {"content": content} if content else None
    act = Act.model_validate({"act": name, "parameters": parameters})
    for old in old_acts:
        if old.act == act.act:
            return old.model_copy(update={"parameters": act.parameters})
    return act


def _parse_state(line: str) -> EventState:
    """Parse a line that has the form of `state_text`."""
    parts = _STATE_LINE.fullmatch(line.strip())
    if parts is None:
        raise HeadwayError("write each event on a line of its own, as EVENT -> EMOTION (INTENSITY)")
    intensity = int(parts["intensity"]) if parts["intensity"] else None
    return EventState(event=parts["event"].strip(), emotion=parts["emotion"].strip(), intensity=intensity)
