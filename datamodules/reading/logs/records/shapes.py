"""Telling by the names of a record's fields what it is: a message, a prompt with its reply, or neither."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from headway.datamodules.reading.cells import as_text
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.frame import Fields
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.records.nesting import NESTED, with_inner_message
from headway.datamodules.reading.logs.speakers import usual_role
from headway.datamodules.reading.logs.transcripts import opens_with_speaker


class Shape(NamedTuple):
    """Which of a record's fields has each purpose, going by their names."""

    speaker: str | None
    text: str | None
    dialogue_id: str | None
    prompt: str | None
    reply: str | None
    chosen: str | None
    rejected: str | None


class Shapes:
    """Recognises the records of one log.

    Attributes:
        names: The names to look for.
        list_keys: The `column_key` of each name that a list of messages may have, in order of preference.
        role_fields: The fields that may hold the role of a speaker who is described by an object.
    """

    def __init__(self, names: Names) -> None:
        self.names = names
        self.list_keys = list(map(column_key, names.message_lists))
        self.role_fields = [names.speakers[0].rpartition(".")[-1], "role", "type", "name"]
        self._shape_of = lru_cache(maxsize=1024)(self._find_shape)

    def of(self, record: Fields) -> Shape:
        """Return which of a record's fields has each purpose."""
        return self._shape_of(tuple(record))

    def _find_shape(self, fields: tuple[str, ...]) -> Shape:
        by_key = {column_key(field): field for field in reversed(fields)}

        def first(names: Iterable[str]) -> str | None:
            # Of a dotted name, only the first step is a field of the record itself.
            keys = (column_key(step) for name in names for step in (name, name.partition(".")[0]))
            return next((by_key[key] for key in keys if key in by_key), None)

        names = self.names
        return Shape(
            speaker=first(names.speakers),
            text=first(names.texts),
            dialogue_id=first(names.dialogue_ids),
            prompt=first(usual.PROMPTS),
            reply=first(usual.REPLIES),
            chosen=first(usual.CHOSEN),
            rejected=first(usual.REJECTED),
        )

    def is_message(self, item: Any) -> bool:
        """Return whether an item has a speaker and a text, perhaps inside an envelope."""
        if not isinstance(item, dict):
            return False
        shape = self.of(with_inner_message(item))
        return bool(shape.speaker and shape.text)

    def is_surely_message(self, item: Any) -> bool:
        """Return whether an item is one message, even if it holds a tool's data that looks like more of them."""
        if not isinstance(item, dict):
            return False
        shape = self.of(item)
        speaker = item[shape.speaker] if shape.speaker and shape.text else None
        if not isinstance(speaker, str) or not usual_role(speaker):
            return False
        return column_keys(item).isdisjoint(self.list_keys)

    def are_messages(self, items: list[Any]) -> bool:
        """Return whether any of a list's items is a message."""
        return any(map(self.is_message, items))

    def has_prompt_and_reply(self, record: Fields) -> bool:
        """Return whether a record holds a prompt and its reply, each as a single value."""
        shape = self.of(record)
        stated = self.names.stated
        if not (shape.prompt and shape.reply) or stated.speaker_column or stated.text_column or stated.messages_column:
            return False
        # Beside a message's text or a transcript, "user" and "bot" are names, and "question" is what it is about.
        if shape.text and column_key(shape.prompt) not in ("prompt", "instruction"):
            return False
        if any(column_key(name) in self.list_keys and opens_with_speaker(str(record[name])) for name in record):
            return False
        return NESTED.isdisjoint(type(record[name]) for name in (shape.prompt, shape.reply))

    def side(self, messages: list[Fields]) -> str | None:
        """Return the role of the first of these messages that is not the system's, if it is stated or usual."""
        stated = self.names.stated
        for message in messages:
            speaker = message.get(self.of(message).speaker or "")
            if isinstance(speaker, dict):
                speaker = next((speaker[name] for name in self.role_fields if name in speaker), "")
            name = as_text(speaker)
            role = usual_role(name)
            if role == "system":
                continue
            if role == "tool" or not (stated.user or stated.assistant):
                return role
            if stated.user:
                return "user" if column_key(name) in column_keys(stated.user) else "assistant"
            return "assistant" if column_key(name) in column_keys(stated.assistant or ()) else "user"
        return None

    def text_of(self, message: Fields) -> Any:
        """Return what a message holds as its text."""
        return message.get(self.of(message).text or "content")
