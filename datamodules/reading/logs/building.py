"""Making each dialogue from its rows, with the columns that are left over as fields of the user's own."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from html import unescape
from typing import Any

from headway.core.errors import HeadwayError
from headway.datamodules.dialects import has_markup, one_result_a_message, without_markup
from headway.datamodules.reading.account import Account, listing
from headway.datamodules.reading.act_labels import ActLabels
from headway.datamodules.reading.cells import is_blank
from headway.datamodules.reading.headers import column_key
from headway.datamodules.reading.jsonl import dialogue_from
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.columns import Columns, sample_of
from headway.datamodules.reading.logs.frame import Column, Fields
from headway.datamodules.reading.logs.grouping import ChatRows, Log
from headway.datamodules.reading.logs.outcomes import Joined, Values
from headway.datamodules.reading.logs.records.conversations import REPLY_FIELD
from headway.datamodules.reading.logs.records.nesting import parse_list
from headway.datamodules.reading.logs.speakers import THINKERS, TOOL_CALLERS
from headway.datamodules.schema import Dialogue, Message, Role, joined_parts

# These fields of the chat format mean the same in any log.
_CHAT_FIELDS = {
    column_key(name): name
    for name in ("tool_calls", "tool_call_id", "function_call", "weight", "reasoning", "reasoning_content", "thinking")
}
_HTML_BLOCK = re.compile(r"<(p|div)\b[^<>]*>.*</\1>", re.DOTALL)
_HTML_BREAK = re.compile(r"<(?:br|/p|/div|/li|/h\d)\b[^<>]*>\s*")
_HTML_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
_HTML_SHARE = 0.5
_SYSTEM_LABEL = "SYSTEM:"  # Beside a transcript, a system prompt may have a label as the messages do.

_Named = list[tuple[str, Column]]  # Each column comes after the name of the field that it becomes.


class Builder:
    """Makes a log's dialogues one at a time, since a million validated messages would not fit in memory.

    A column with the name of one of Headway's fields, such as `goal` or `acceptability`, would change what is trained.
    So it is kept as `own_NAME`, unless the log is in the chat format that Headway's own extends.
    """

    def __init__(
        self,
        log: Log,
        columns: Columns,
        roles: Mapping[str, Role],
        values: Mapping[str, Values],
        joined: Joined | None,
        private: set[int],
        times: Sequence[Column],
        acts: ActLabels,
        account: Account,
    ) -> None:
        self._log = log
        self._columns = columns
        self._roles = roles
        self._values = values
        self._joined = joined
        self._private = private
        self._acts = acts
        self._account = account
        layout = (log.list_name, columns.speaker.name, columns.text.name)
        self._is_chat_format = layout == ("messages", "role", "content")
        self._tool_callers = {name for name in roles if column_key(name) in TOOL_CALLERS}
        self._thinkers = {name for name in roles if column_key(name) in THINKERS and roles[name] == "assistant"}
        self._is_html = _is_html(columns)
        self._replies = log.messages.columns.get(REPLY_FIELD)
        self._system = self._system_column()
        # Where a speaker, an act or an id is one field of an object, the object is kept for its other fields.
        whole = [column for column in (columns.speaker, columns.act, *columns.ids) if column and len(column.path) == 1]
        for column in filter(None, [columns.text, self._replies, self._system, *whole]):
            column.frame.mark_used(column)
        of_messages = log.messages.unused()
        lifted = [column for column in of_messages if log.is_flat and self._describes_dialogues(column)]
        # A dialogue has the time of its first message.
        self._times = [column for column in times if column in of_messages and column not in lifted]
        self._message_fields = [(self._message_name(column), column) for column in of_messages if column not in lifted]
        self._dialogue_fields = self._named([*log.conversations.unused(), *lifted])
        self._joined_fields = self._named(joined.table.unused() if joined else [])
        self._note_fields()

    def _system_column(self) -> Column | None:
        """Find the system prompt. In a table that people keep, a column "system" names a program instead."""
        log = self._log
        if log.is_flat or log.is_transcribed:
            column = log.find("system")
            labelled = column if column and any(text.startswith(_SYSTEM_LABEL) for text in sample_of(column)) else None
            return log.find(*usual.SYSTEM_PROMPTS[:-1]) or labelled
        return log.conversations.find(*usual.SYSTEM_PROMPTS)

    def _describes_dialogues(self, column: Column) -> bool:
        """Return whether no dialogue has two different values in a column."""
        if self._message_name(column) in _CHAT_FIELDS.values():
            return False
        for chat in self._log.chats:
            cells = [column.cells[row] for row in chat.all_rows if row not in self._private]
            if cells.count(cells[0]) < len(cells):
                filled = [cell for cell in cells if not is_blank(cell)]
                if any(cell != filled[0] for cell in filled):
                    return False
        return True

    def _message_name(self, column: Column) -> str:
        name = column.name.strip()
        if chat_name := _CHAT_FIELDS.get(column_key(name)):
            return chat_name if self._is_chat_format or self._fits(chat_name, column) else f"own_{chat_name}"
        if name in ("role", "content") or (name == "plan" and dict not in map(type, column.cells)):
            return f"own_{name}"
        return f"own_{name}" if name in Message.model_fields and not self._is_chat_format else name

    def _fits(self, chat_name: str, column: Column) -> bool:
        """Return whether a column means what its name does in the chat format. A rater's reasoning does not."""
        if chat_name == "weight":
            return set(column.texts) <= {"", "0", "1", "0.0", "1.0"}
        speakers = {speaker for speaker, text in zip(self._columns.speaker.texts, column.texts, strict=True) if text}
        return all(self._roles.get(speaker) != "user" for speaker in speakers)

    def _named(self, columns: Iterable[Column]) -> _Named:
        named = []
        for column in columns:
            name = column.name.strip()
            is_passed_on = self._is_chat_format and column.frame is self._log.conversations
            if name in ("id", "messages") or (name == "attributes" and not all(map(_are_attributes, column.cells))):
                is_passed_on = False
            is_headways = name in Dialogue.model_fields and name != "tools" and not is_passed_on
            # When the prepared corpus is read again, the field must not be taken for a message.
            if is_headways or column_key(name) in usual.MORE_MESSAGES:
                name = f"own_{name}"
            named.append((name, column))
        return named

    def _note_fields(self) -> None:
        if self._is_html:
            self._account.note("columns", "the text is HTML, whose tags are removed")
        if self._system:
            self._account.note("columns", f"system prompt {self._system.name!r}")
        kept = {"dialogue": [*self._dialogue_fields, *self._joined_fields], "message": self._message_fields}
        for owner, fields in kept.items():
            if fields:
                self._account.note("also kept", f"{listing([name for name, _ in fields])} on each {owner}")

    def dialogue(self, index: int) -> Dialogue:
        """Make the dialogue that has this place among the log's chats."""
        log = self._log
        chat = log.chats[index]
        fields: Fields = {}
        for column in self._times:
            _copy_first(fields, column.name, column, chat.rows)
        for name, column in self._dialogue_fields:
            rows = log.rows_in(column, chat)
            if column.frame is log.messages and self._private:
                rows = [row for row in rows if row not in self._private]
            _copy_first(fields, name, column, rows)
        for name, column in self._joined_fields:
            assert self._joined
            _copy_first(fields, name, column, self._joined.rows[index])

        messages, _ = self._messages(chat)
        values = {name: values[index] for name, values in self._values.items() if values[index] is not None}
        fields |= {"id": chat.id, "messages": messages, "attributes": fields.get("attributes", {}) | values}
        dialogue = dialogue_from(fields, log.place(chat), chat.source_id)
        # These are the messages that had no row, such as a system prompt.
        self._account.messages.read += len(dialogue.messages) - len(chat.rows)
        self._account.sides.update([message.role for message in dialogue.messages])
        return dialogue

    def message_rows(self, index: int) -> list[int | None]:
        """Return the row of each message of `dialogue(index)`, or None for one that had none."""
        messages, rows = self._messages(self._log.chats[index])
        return [row for message, row in zip(messages, rows, strict=True) for _ in one_result_a_message([message])]

    def _messages(self, chat: ChatRows) -> tuple[list[Fields], list[int | None]]:
        """Return a dialogue's messages before they are validated, and the row of each."""
        log = self._log
        messages = []
        rows: list[int | None] = []
        for row in chat.rows:
            messages.append(self._message(row))
            rows.append(row)
            if self._replies and not is_blank(self._replies.cells[row]):
                messages.append({"role": "assistant", "content": self._content(self._replies.cells[row])})
                rows.append(row)
        if chat.chosen:
            messages.append(chat.chosen)
            rows.append(None)
        try:
            messages = [without_markup(message) if has_markup(message) else message for message in messages]
        except ValueError as error:
            raise HeadwayError(f"{log.place(chat)}: {error}.") from None
        if self._system:
            prompt: Fields = {"role": "system"}
            _copy_first(prompt, "content", self._system, log.rows_in(self._system, chat))
            if isinstance(prompt.get("content"), str):
                prompt["content"] = prompt["content"].removeprefix(_SYSTEM_LABEL)
            if "content" in prompt and self._content(prompt["content"]) != messages[0]["content"]:
                messages.insert(0, prompt | {"content": self._content(prompt["content"])})
                rows.insert(0, None)
        return messages, rows

    def _message(self, row: int) -> Fields:
        columns = self._columns
        speaker = columns.speaker.texts[row]
        role = self._roles[speaker]
        cell = columns.text.cells[row]
        message: Fields = {"role": role, "content": cell if role == "tool" else self._content(cell)}
        for name, column in self._message_fields:
            value = column.cells[row]
            if not is_blank(value):
                message[name] = value
        if isinstance(message.get("tool_calls"), str):
            message["tool_calls"] = parse_list(message["tool_calls"]) or message["tool_calls"]
        if speaker in self._tool_callers:
            message |= _as_tool_calls(message["content"])
        elif speaker in self._thinkers:
            message |= {"content": "", "reasoning": joined_parts(message["content"])}
        if columns.act and not is_blank(label := columns.act.cells[row]):
            plan = self._acts.plan(label) if role == "assistant" and "plan" not in message else None
            message |= {"plan": plan} if plan else {columns.act.path[-1]: label}
        return message

    def _content(self, cell: Any) -> Any:
        """Return a cell as text. A list of content parts is left for the schema to sort out."""
        if isinstance(cell, list | dict):
            return cell
        text = "" if is_blank(cell) else str(cell).strip()
        if self._is_html and _HTML_BLOCK.fullmatch(text):
            return unescape(_HTML_TAG.sub("", _HTML_BREAK.sub("\n", text))).strip()
        return text


def _is_html(columns: Columns) -> bool:
    """Return whether a help desk has stored the texts as HTML."""
    if columns.speaker.name == "role":  # A chat model may well be asked to write HTML.
        return False
    sample = sample_of(columns.text)
    return sum(bool(_HTML_BLOCK.fullmatch(text)) for text in sample) > _HTML_SHARE * len(sample)


def _copy_first(fields: Fields, name: str, column: Column, rows: Iterable[int]) -> None:
    for row in rows:
        if not is_blank(column.cells[row]):
            fields.setdefault(name, column.cells[row])
            return


def _are_attributes(cell: Any) -> bool:
    if isinstance(cell, dict):
        return not any(isinstance(value, dict | list) for value in cell.values())
    return cell is None


def _as_tool_calls(content: Any) -> Fields:
    """Read ShareGPT's call, which is JSON in place of text. Validation refuses one that is not."""
    with suppress(ValueError, TypeError, RecursionError):
        content = json.loads(content)
    return {"content": None, "tool_calls": content if isinstance(content, list) else [content]}
