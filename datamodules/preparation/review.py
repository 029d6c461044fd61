"""The sheet on which people check a dataset's annotations: one row a reply."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.reading.tables import cell_text, read_table, whole_number, write_table
from headway.datamodules.schema import Act, Dialogue, EventState, Memory, Message, Plan, cut_after, fingerprint
from headway.datamodules.text.prompts import state_text

_EDITABLE = ("reply", "plan", "analysis", "local_goal", "profile", "events", "agenda")
_COLUMNS = {"dialogue": 16, "message": 9, "before": 50, **dict.fromkeys(_EDITABLE, 45), "verdict": 10}


def _cells(message: Message) -> list[str]:
    memory, acts = message.memory or Memory(), message.plan.acts if message.plan else []
    plan = "\n".join(": ".join([act.act, *(act.parameters or {}).values()]).replace("\n", " ") for act in acts)
    events = "\n".join(state_text(state).replace("\n", " ") for state in memory.states)
    texts = message.content, plan, message.analysis, message.local_goal, memory.profile, events, memory.agenda
    return [text or "" for text in texts]


def write_review(path: Path, dialogues: Sequence[Dialogue]) -> int:
    rows: list[Sequence[str | int]] = []
    for name, dialogue in {fingerprint(dialogue): dialogue for dialogue in dialogues}.items():
        heard: list[str] = []
        for number, message in enumerate(dialogue.messages, start=1):
            if message.role == "assistant":
                rows.append([name, number, "\n".join(heard), *_cells(message), ""])
            heard = [] if message.role == "assistant" else [*heard, message.content]
    write_table(path, [list(_COLUMNS), *rows], list(_COLUMNS.values()))
    return len(rows)


def _state(line: str) -> EventState:
    if not (parts := re.fullmatch(r"(.+)->(.+?)(?:\((\d+)\))?", line.strip())):
        raise HeadwayError("write each event on a line of its own, as EVENT -> EMOTION (INTENSITY)")
    return EventState(event=parts[1].strip(), emotion=parts[2].strip(), intensity=parts[3] and int(parts[3]))


def _act(line: str, before: Sequence[Act]) -> Act:
    name, _, content = line.partition(":")
    act = Act.model_validate({"act": name, "parameters": {"content": content.strip()} if content.strip() else None})
    return next((old.model_copy(update={"parameters": act.parameters}) for old in before if old.act == act.act), act)


def _edit(message: Message, column: str, text: str) -> None:
    lines = [line for line in text.splitlines() if line.strip()]
    if column == "reply":
        if not text:
            raise HeadwayError("the reply is empty. To remove it, give the reply before it the verdict `end`")
        message.content = text
    elif column == "plan":
        before = message.plan.acts if message.plan else []
        message.plan = Plan(acts=[_act(line, before) for line in lines]) if lines else None
    elif column in ("analysis", "local_goal"):
        setattr(message, column, text or None)
    else:
        message.memory = message.memory or Memory()
        setattr(
            message.memory, *(("states", list(map(_state, lines))) if column == "events" else (column, text or None))
        )


def read_review(path: Path, dialogues: Sequence[Dialogue]) -> tuple[list[Dialogue], dict[str, int]]:
    """Only cells that were changed count, and a row that was deleted changes nothing."""
    table, names = read_table(path, _COLUMNS), list(map(fingerprint, dialogues))
    key, place, verdict, *columns = (table.require(name) for name in ("dialogue", "message", "verdict", *_EDITABLE))
    edited = [dialogue.model_copy(deep=True) for dialogue in dialogues]
    ends: dict[str, int] = {}
    by_name, dropped, seen, edits = dict(zip(names[::-1], edited[::-1], strict=True)), set(), set(), 0
    for row, cells in table.rows:
        name, number = cells[key].strip().lower(), whole_number(cells[place])
        if name not in by_name:
            advice = "Give the file that the sheet was written from, unchanged."
            raise HeadwayError(f"{table.place(row)}: the dialogue file has no dialogue '{name[:20]}'. {advice}")
        messages = by_name[name].messages
        index = int(number) - 1 if number.isdecimal() else -1
        if not 0 <= index < len(messages) or messages[index].role != "assistant" or (name, index) in seen:
            raise HeadwayError(f"{table.place(row)}: message '{number[:20]}' is repeated, or is no reply.")
        seen.add((name, index))
        for column, cell, old in zip(_EDITABLE, columns, _cells(messages[index]), strict=True):
            if cell_text(cells[cell]).split() != cell_text(old).split():
                try:
                    _edit(messages[index], column, cell_text(cells[cell]))
                except (HeadwayError, ValidationError) as error:
                    cause = first_problem(error) if isinstance(error, ValidationError) else error
                    raise HeadwayError(f"{table.place(row)}, column {column}: {cause}.") from None
                edits += 1
        if (word := cells[verdict].strip().lower()) == "drop":
            dropped.add(name)
        elif word == "end":
            ends[name] = min(index, ends.get(name, index))
        elif word not in ("", "keep"):
            raise HeadwayError(f"{table.place(row)}: the verdict must be keep, end, drop or empty, not '{word[:20]}'.")
    pairs = ((name, dialogue) for name, dialogue in zip(names, edited, strict=True) if name not in dropped)
    kept = [cut_after(dialogue, ends[name]) if name in ends else dialogue for name, dialogue in pairs]
    return kept, {
        "dialogues": len(kept),
        "dropped": len(dialogues) - len(kept),
        "cut": len(ends),
        "cells_changed": edits,
        "replies_not_in_sheet": sum(m.role == "assistant" for d in by_name.values() for m in d.messages) - len(seen),
    }
