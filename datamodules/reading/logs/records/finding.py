"""Finding the messages in a record, which may be one message, one conversation, or a wrapper around many of them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from headway.datamodules.reading.account import listing
from headway.datamodules.reading.cells import is_blank
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.frame import MAX_DEPTH, FieldPath, Fields
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.records.conversations import (
    HISTORY_KEYS,
    Conversation,
    read_exchange,
    read_list,
    with_pair,
)
from headway.datamodules.reading.logs.records.messages import RecordError
from headway.datamodules.reading.logs.records.nesting import NESTED, list_at, lists_in, parse_list, with_inner_message
from headway.datamodules.reading.logs.records.shapes import Shapes

_LIST_OF_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["']""")
_PAIR_KEYS = column_keys([*usual.CHOSEN, *usual.REJECTED])


class RecordReader:
    """Turns records into conversations and single messages."""

    def __init__(self, names: Names) -> None:
        self._shapes = Shapes(names)

    def read(self, value: Any, key: str = "", depth: int = 0) -> Iterable[Conversation | Fields]:
        """Return the conversations in a JSON value, or else the rows that it holds."""
        if depth > MAX_DEPTH:
            raise RecordError(f"its messages are nested more than {MAX_DEPTH} deep")
        if isinstance(value, list):
            if self._shapes.are_messages(value) and not self._hold_conversations(value, depth):
                return read_list(self._shapes, {"messages": value}, ("messages",), key)
            return (entry for item in value for entry in self.read(item, depth=depth + 1))
        if not isinstance(value, dict):
            raise RecordError('it must be a JSON object, such as {"messages": […]}')
        shape = self._shapes.of(value)
        if shape.speaker and shape.text and NESTED.isdisjoint(map(type, value.values())):
            return (value,)
        return self._read_object(self._with_lists_parsed(value), key, depth)

    def _read_object(self, record: Fields, key: str, depth: int) -> Iterable[Conversation | Fields]:
        """Try the readings of an object that has nested values, from the surest to the last resort."""
        if self._shapes.is_surely_message(record):
            return (record,)
        shape = self._shapes.of(record)
        lists = dict(lists_in(record))
        wrappers = {path: None for path, items in lists.items() if self._hold_conversations(items, depth)}
        found = [path for path, items in lists.items() if path not in wrappers and self._shapes.are_messages(items)]
        if self._is_keyed_by_id(record, [*found, *wrappers]):
            return (entry for name, value in record.items() for entry in self.read(value, name, depth + 1))
        found = [path for path in found if column_key(path[0]) not in _PAIR_KEYS]
        if named := self._named_list(lists.keys() - wrappers.keys(), found):
            return read_list(self._shapes, record, named, key, others=[path for path in found if path != named])
        if wrappers:
            return self._unwrapped(record, list(wrappers), depth)
        if len(found) > 1 and not (shape.prompt and shape.reply):
            names = listing([".".join(path) for path in found])
            raise RecordError(f"{names} are all lists of messages. Name the right one with --messages-column")
        if found and not self._shapes.has_prompt_and_reply(record):
            return read_list(self._shapes, record, min(found, key=lambda path: path[0] == shape.reply), key)
        if shape.chosen and shape.rejected and not is_blank(record[shape.chosen]):
            return [with_pair(self._shapes, Conversation(dict(record), [], key=key))]
        if self._shapes.has_prompt_and_reply(record):
            return read_exchange(self._shapes, record, key)
        objects = [path for path, items in lists.items() if items and isinstance(items[0], dict)]
        if len(objects) == 1 and not (shape.speaker or shape.text):
            return self._unwrapped(record, objects, depth)
        return (with_inner_message(record),)

    def _hold_conversations(self, items: list[Any], depth: int) -> bool:
        """Return whether a list's items have messages inside them, at any depth."""
        if depth > MAX_DEPTH or any(map(self._shapes.is_surely_message, items)):
            return False
        for item in items:
            if isinstance(item, dict) and not NESTED.isdisjoint(map(type, item.values())):
                inner_lists = [inner for _, inner in lists_in(item)]
            else:
                inner_lists = [item] if isinstance(item, list) else []
            for inner in inner_lists:
                if self._shapes.are_messages(inner) or self._hold_conversations(inner, depth + 1):
                    return True
        return False

    def _is_keyed_by_id(self, record: Fields, paths: list[FieldPath]) -> bool:
        """Return whether an object maps ids to conversations, as {"d1": […], "d2": […]} does."""
        holders = {path[0] for path in paths}
        has_single_values = not NESTED.issuperset(map(type, record.values()))
        if not holders or has_single_values or self._shapes.names.stated.messages_column:
            return False
        if column_keys(record) & {*self._shapes.list_keys, *_PAIR_KEYS, *HISTORY_KEYS}:
            return False
        return len(holders) > 3 or all(re.search(r"\d", name) for name in record)

    def _named_list(self, paths: Iterable[FieldPath], found: list[FieldPath]) -> FieldPath | None:
        """Return the list with the stated or the most usual name. One that is known to hold messages comes first."""
        stated = self._shapes.names.stated.messages_column
        ranked = []
        for path in paths:
            is_own_field = len(path) == 1 and not (found and not stated)
            for key in (column_key(".".join(path)), column_key(path[-1])):
                if key in self._shapes.list_keys and (path in found or is_own_field or stated):
                    ranked.append((self._shapes.list_keys.index(key), len(path), path))
        return min(ranked)[-1] if ranked else None

    def _unwrapped(self, record: Fields, paths: list[FieldPath], depth: int) -> Iterator[Conversation | Fields]:
        """Read the items of a wrapper's lists. They inherit its single values, but not its id."""
        ids = column_keys(self._shapes.names.ids)
        inherited = {name: value for name, value in record.items() if type(value) not in NESTED}
        without_id = {name: value for name, value in inherited.items() if column_key(name) not in ids}
        for path in paths:
            for item in list_at(record, path):
                for entry in self.read(item, depth=depth + 1):
                    if isinstance(entry, Conversation):
                        entry.fields = without_id | entry.fields
                        yield entry
                    else:
                        yield inherited | entry

    def _with_lists_parsed(self, record: Fields) -> Fields:
        """Parse the lists of objects that a table holds as text, in JSON or as Python prints them."""
        parsed = {}
        for name, value in record.items():
            if isinstance(value, str) and _LIST_OF_OBJECTS.match(value):
                items = parse_list(value)
                if items is None and column_key(name) in self._shapes.list_keys:
                    raise RecordError(f"'{name}' starts as a list of messages, but is not valid JSON")
                if items and (column_key(name) in self._shapes.list_keys or self._shapes.are_messages(items)):
                    parsed[name] = items
        return record | parsed
