"""Reaching the lists and objects inside a JSON record, however they are stored."""

import ast
import json
from collections.abc import Iterator
from typing import Any

from headway.datamodules.reading.headers import column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.frame import MAX_DEPTH, FieldPath, Fields, value_at
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS

NESTED = frozenset({list, dict})  # A value of one of these types holds other values.


def parse_list(text: str) -> list[Any] | None:
    """Parse a list that is written in JSON or as Python prints it, or return None."""
    try:
        try:
            items = json.loads(text)
        except ValueError:
            # Python's parser takes far more memory, and the round trip leaves only what JSON can hold.
            items = json.loads(json.dumps(ast.literal_eval(text[: 10 * MAX_MESSAGE_CHARACTERS].strip())))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    return items if isinstance(items, list) else None


def with_inner_message(record: Fields) -> Fields:
    """Lift the fields of a message that stands inside an envelope, as in {"time": …, "message": {"role": …}}."""
    inner = record.get("message")
    return without(record, ("message",)) | inner if isinstance(inner, dict) else record


def lists_in(record: Fields, path: FieldPath = ()) -> Iterator[tuple[FieldPath, list[Any]]]:
    """Yield the lists in an object and in the objects within it."""
    for name, value in record.items():
        if isinstance(value, list) or _is_list_by_column(value):
            yield (*path, name), list_at(record, (name,))
        elif isinstance(value, dict) and len(path) < MAX_DEPTH:
            yield from lists_in(value, (*path, name))


def _is_list_by_column(value: Any) -> bool:
    """Hub data sets store a list of messages as {"speaker": […], "text": […]}."""
    if not isinstance(value, dict) or len(value) < 2 or not all(isinstance(cells, list) for cells in value.values()):
        return False
    return len(set(map(len, value.values()))) == 1 and not column_keys(value).isdisjoint(column_keys(usual.TEXTS))


def list_at(record: Fields, path: FieldPath) -> list[Any]:
    """Return the list that a path leads to. One that is stored by column is given by row."""
    value = value_at(record, path)
    if isinstance(value, list):
        return value
    return [dict(zip(value, cells, strict=True)) for cells in zip(*value.values(), strict=True)]


def without(record: Fields, path: FieldPath) -> Fields:
    """Return a copy of a record that lacks the value at `path`."""
    rest = dict(record)
    inner = rest.pop(path[0])
    if len(path) > 1 and (remainder := without(inner, path[1:])):
        rest[path[0]] = remainder
    return rest
