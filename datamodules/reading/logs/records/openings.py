"""Finding the user's first message where a help desk keeps it apart from the replies."""

import re
from typing import Any

from headway.datamodules.reading.cells import as_text
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.frame import Fields
from headway.datamodules.reading.logs.records.messages import added_message
from headway.datamodules.reading.logs.records.shapes import Shapes
from headway.datamodules.schema import joined_parts

_OPENINGS = ("source", "conversation_message", "first_message", "initial_message")
_TICKET_KEYS = column_keys(["description_text", "requester_id", "ticket_id"])
_TIME_KEYS = column_keys(usual.TIMES)
_MARKUP = re.compile(r"<[^<>]*>|&#?\w+;|[\W_]")
_COMPARED_LETTERS = 60


def take_opening(shapes: Shapes, fields: Fields, messages: list[Fields]) -> list[Fields]:
    """Take out of `fields` the first message, which help desks often keep apart from the replies."""
    stated = shapes.names.stated.opening_column
    if stated:
        return [] if stated.lower() == "none" else _take_description(shapes, fields, messages, [stated])
    opening = _take_first_message(shapes, fields, messages)
    if opening is None:
        return _take_ticket_description(shapes, fields, messages)
    if not messages:
        return [opening]
    if "created_at" not in messages[0]:
        opening.pop("created_at", None)
    return [] if shapes.text_of(opening) == shapes.text_of(messages[0]) else [opening]


def _take_first_message(shapes: Shapes, fields: Fields, messages: list[Fields]) -> Fields | None:
    """Take out of `fields` a whole message: one under a usual name, or the record's own speaker and text."""
    for name in _OPENINGS:
        if shapes.is_message(fields.get(name)):
            return {"created_at": fields.get("created_at")} | fields.pop(name)
    shape = shapes.of(fields)
    if not (messages and shape.speaker and shape.text):
        return None
    first_shape = shapes.of(messages[0])
    if (shape.speaker, shape.text) != (first_shape.speaker, first_shape.text):
        return None
    opening = {name: fields[name] for name in messages[0] if name in fields and column_key(name) != "id"}
    del fields[shape.text]
    return opening


def _take_ticket_description(shapes: Shapes, fields: Fields, messages: list[Fields]) -> list[Fields]:
    """Take a description for the user's opening if the record is a ticket, or its messages begin with an answer."""
    keys = column_keys(fields)
    if keys.isdisjoint(("descriptiontext", "description")):
        return []
    if keys.isdisjoint(_TICKET_KEYS) and shapes.side(messages) != "assistant":
        return []
    return _take_description(shapes, fields, messages, ["description_text", "description"])


def _take_description(shapes: Shapes, fields: Fields, messages: list[Fields], names: list[str]) -> list[Fields]:
    """Take out of `fields` the text with one of these names as the user's opening, unless a message repeats it."""
    texts = {column_key(name): name for name, value in fields.items() if isinstance(value, str) and value.strip()}
    name = next((texts[key] for key in map(column_key, names) if key in texts), None)
    first = next(filter(shapes.is_message, messages), None)
    if not name or not first:
        return []
    if _first_letters(fields[name]) in (_first_letters(shapes.text_of(message)) for message in messages):
        return []
    times = {key: fields[key] for key in first if key in fields and column_key(key) in _TIME_KEYS}
    return [times | added_message(shapes, "user", fields.pop(name), like=first)]


def _first_letters(text: Any) -> str:
    """Return the start of a text without its markup, which differs between a help desk's two copies of it."""
    return _MARKUP.sub("", as_text(joined_parts(text))).casefold()[:_COMPARED_LETTERS]
