"""Turning the values in a record into messages, whether they are objects, texts, pairs or transcripts."""

import re
from dataclasses import replace
from typing import Any

from headway.datamodules.reading.cells import as_text, is_blank
from headway.datamodules.reading.headers import column_key
from headway.datamodules.reading.logs.frame import Fields
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.records.nesting import with_inner_message
from headway.datamodules.reading.logs.records.shapes import Shapes
from headway.datamodules.reading.logs.speakers import usual_role
from headway.datamodules.reading.logs.transcripts import opens_with_speaker, split_transcript
from headway.datamodules.reading.responses import as_chat_messages

# A message that a record keeps outside its list has no speaker, so it is given one of these.
ADDED_SPEAKERS = {"user": "user (opening)", "assistant": "assistant (response)"}


class RecordError(ValueError):
    """A record cannot be read. The caller knows its file and line."""


def messages_of(shapes: Shapes, items: list[Any]) -> list[Fields]:
    """Read a list of messages."""
    return [message for item in as_chat_messages(items) for message in _messages_in(shapes, item)]


def _messages_in(shapes: Shapes, item: Any) -> list[Fields]:
    """Read one item of a list of messages. It may also be a labelled text, a pair, or a prompt with its reply."""
    if isinstance(item, dict):
        if not shapes.is_message(item) and shapes.has_prompt_and_reply(item):
            return take_prompt_and_reply(shapes, dict(item))
        return [with_inner_message(item)]
    if isinstance(item, str) and opens_with_speaker(item):
        return split_transcript(item, shapes.names.stated)
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and usual_role(item[0]):
        return [{"speaker": item[0], "text": item[1]}]
    raise RecordError("each message must be a JSON object with its speaker")


def as_messages(shapes: Shapes, value: Any, role: str) -> list[Fields]:
    """Read a prompt or a reply, which is a text, a transcript of both sides, a message or a list of messages."""
    if is_blank(value):
        return []
    if isinstance(value, list) and shapes.are_messages(as_chat_messages(value)):
        return messages_of(shapes, value)
    if isinstance(value, dict):
        return [value]
    if isinstance(value, str) and re.match(r"\s*(Human|User):", value) and "\nAssistant:" in value:
        both_sides = shapes.names.stated.model_copy(update={"assistant": ["assistant"], "user": ["human", "user"]})
        return split_transcript(value, both_sides)
    return [{"role": role, "content": value}]


def take_history(shapes: Shapes, fields: Fields) -> list[Fields]:
    """Take earlier turns out of `fields`. They are messages, or pairs of a prompt and a reply."""
    messages = []
    for item in fields.pop("history") if isinstance(fields.get("history"), list) else ():
        if isinstance(item, list) and len(item) == 2:
            messages += [{"role": "user", "content": item[0]}, {"role": "assistant", "content": item[1]}]
        else:
            messages += _messages_in(shapes, item)
    return messages


def take_prompt_and_reply(shapes: Shapes, fields: Fields) -> list[Fields]:
    """Take a prompt and its reply out of `fields`, and return them as two messages."""
    shape = shapes.of(fields)
    assert shape.prompt and shape.reply
    prompt = as_text(fields.pop(shape.prompt))
    if column_key(shape.prompt) == "instruction":  # Alpaca's format gives an instruction its input apart.
        prompt = f"{prompt}\n\n{as_text(fields.pop('input', ''))}"
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": fields.pop(shape.reply)}]


def added_message(shapes: Shapes, role: str, text: str, like: Fields) -> Fields:
    """Make a message whose speaker and text stand where those of another do."""
    shape = shapes.of(like)
    speaker: Any = ADDED_SPEAKERS[role]
    if isinstance(nested := like.get(shape.speaker or ""), dict):
        speaker = {name: speaker for name in shapes.role_fields if name in nested}
    if not shape.text or isinstance(like[shape.text], dict):
        return {shape.speaker or "role": speaker, "content": text}
    return {shape.speaker or "role": speaker, shape.text: text}


def with_added_speakers(names: Names, speakers: list[str]) -> Names:
    """Add to each side that the user stated its name from `ADDED_SPEAKERS`, which would else fall on the other side."""
    sides = {"user": names.stated.user, "assistant": names.stated.assistant}
    added = {
        side: [*own, ADDED_SPEAKERS[side]] for side, own in sides.items() if own and ADDED_SPEAKERS[side] in speakers
    }
    return replace(names, stated=names.stated.model_copy(update=added))
