"""The sheet on which people check and correct a data set's replies and annotations, with one row a reply.

A row names its dialogue by its fingerprint and its message by its number, so the rows may be sorted or deleted.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.reading.tables import cell_text, read_table, whole_number, write_table
from headway.datamodules.schema import Act, Dialogue, EventState, Memory, Message, Plan, cut_after, fingerprint, said_by
from headway.datamodules.text.prompts import state_text

_EDITABLE = ("reply", "plan", "analysis", "local_goal", "profile", "events", "agenda")
_COLUMN_WIDTHS = {"dialogue": 16, "message": 9, "before": 50, **dict.fromkeys(_EDITABLE, 45), "verdict": 10}
_STATE_LINE = re.compile(r"(?P<event>.+)->(?P<emotion>.+?)(?:\((?P<intensity>\d+)\))?")


def write_review(path: Path, dialogues: Sequence[Dialogue]) -> int:
    """Write the sheet, and return the number of replies on it. Dialogues that have the same text appear once."""
    distinct = {fingerprint(dialogue): dialogue for dialogue in dialogues}
    rows: list[list[str | int]] = []
    for name, dialogue in distinct.items():
        rows.extend(_reply_rows(name, dialogue))
    header = list(_COLUMN_WIDTHS)
    write_table(path, [header, *rows], list(_COLUMN_WIDTHS.values()))
    return len(rows)


def _reply_rows(name: str, dialogue: Dialogue) -> Iterator[list[str | int]]:
    """Yield a row for each reply, which also shows what was said since the reply before. The verdict is left empty."""
    since_last_reply: list[str] = []
    for number, message in enumerate(dialogue.messages, start=1):
        if message.is_backstage:
            continue
        if message.role == "assistant":
            yield [name, number, "\n".join(since_last_reply), *_editable_cells(message).values(), ""]
            since_last_reply = []
        else:
            since_last_reply.append(message.content)


def _editable_cells(message: Message) -> dict[str, str]:
    """Return a reply's cells by column, in the order of `_EDITABLE`."""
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
    dialogue, and "end" cuts it off after that reply.

    Returns:
        The dialogues that are kept, and counts of what was done.
    """
    table = read_table(path, _COLUMN_WIDTHS)
    columns = {name: table.require(name) for name in ("dialogue", "message", "verdict", *_EDITABLE)}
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
        by_name: The copy to which edits go. If several have one name, it is the first.
        seen: The name and the message's index of each reply that has had its row.
        dropped: The names of the dialogues with the verdict "drop".
        last_index: For each dialogue with the verdict "end", the index of the last message to keep.
        cells_changed: The number of edits.
    """

    def __init__(self, dialogues: Sequence[Dialogue]) -> None:
        self.copies = [(fingerprint(dialogue), dialogue.model_copy(deep=True)) for dialogue in dialogues]
        self.by_name: dict[str, Dialogue] = {}
        for name, dialogue in self.copies:
            self.by_name.setdefault(name, dialogue)
        self.seen: set[tuple[str, int]] = set()
        self.dropped: set[str] = set()
        self.last_index: dict[str, int] = {}
        self.cells_changed = 0

    def apply(self, row: dict[str, str], place: str) -> None:
        """Apply one row, given as its cells by column. An error about it begins with `place`."""
        name, index = self._find_reply(row, place)
        self.seen.add((name, index))
        self._apply_edits(self.by_name[name].messages[index], row, place)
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
        replies = sum(len(said_by("assistant", dialogue.messages)) for dialogue in self.by_name.values())
        return replies - len(self.seen)

    def _find_reply(self, row: dict[str, str], place: str) -> tuple[str, int]:
        """Return the name of the dialogue and the index of the message that a row is about."""
        name = row["dialogue"].strip().lower()
        if name not in self.by_name:
            advice = "Give the file that the sheet was written from, unchanged."
            raise HeadwayError(f"{place}: the dialogue file has no dialogue '{name[:20]}'. {advice}")
        messages = self.by_name[name].messages
        number = whole_number(row["message"])
        index = int(number) - 1 if number.isdecimal() else -1
        is_reply = 0 <= index < len(messages) and messages[index].role == "assistant"
        is_reply = is_reply and not messages[index].is_backstage
        if not is_reply or (name, index) in self.seen:
            raise HeadwayError(f"{place}: message '{number[:20]}' is repeated, or is no reply.")
        return name, index

    def _apply_edits(self, message: Message, row: dict[str, str], place: str) -> None:
        for column, original in _editable_cells(message).items():
            text = cell_text(row[column])
            # Spreadsheet programs alter white space, so a change in that alone is no edit.
            if text.split() == cell_text(original).split():
                continue
            try:
                _edit(message, column, text)
            except HeadwayError as error:
                raise HeadwayError(f"{place}, column {column}: {error}.") from None
            except ValidationError as error:
                raise HeadwayError(f"{place}, column {column}: {first_problem(error)}.") from None
            self.cells_changed += 1


def _edit(message: Message, column: str, text: str) -> None:
    """Set the part of a reply that `column` shows. An empty cell removes that part."""
    lines = [line for line in text.splitlines() if line.strip()]
    if column == "reply":
        if not text:
            raise HeadwayError("the reply is empty. To remove it, give the reply before it the verdict `end`")
        message.content = text
    elif column == "plan":
        old_acts = message.plan.acts if message.plan else []
        acts = [_parse_act(line, old_acts) for line in lines]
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
