"""Finding the messages in a record, which may be one message, one conversation, or a wrapper around many of them."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from headway.datamodules.reading.account import listing
from headway.datamodules.reading.cells import as_text, is_blank, yes_or_no
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.frame import MAX_DEPTH, FieldPath, Fields, value_at
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.speakers import usual_role
from headway.datamodules.reading.logs.transcripts import opens_with_speaker, split_transcript
from headway.datamodules.reading.responses import as_chat_messages, reply_in
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, joined_parts

# A row that holds both a prompt and its reply is sorted as one, so it carries the reply in this field.
REPLY_FIELD = "reply in the same row"
# A message that a record keeps outside its list has no speaker, so it is given one of these.
ADDED_SPEAKERS = {"user": "user (opening)", "assistant": "assistant (response)"}

_NESTED = frozenset({list, dict})
_LIST_OF_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["']""")
_OPENINGS = ("source", "conversation_message", "first_message", "initial_message")
_TICKET_KEYS = column_keys(["description_text", "requester_id", "ticket_id"])
# Beside a list of messages, "bot" and "assistant" are names, and "answer" is what a reply is marked against.
_FINAL_REPLY_KEYS = column_keys(usual.REPLIES) - {"bot", "assistant", "answer"}
_TIME_KEYS = column_keys(usual.TIMES)
_MARKUP = re.compile(r"<[^<>]*>|&#?\w+;|[\W_]")
_COMPARED_LETTERS = 60
_PAIR_KEYS = column_keys([*usual.CHOSEN, *usual.REJECTED])
_HISTORY_KEYS = column_keys([*usual.PROMPTS, "context", "history"])


class RecordError(ValueError):
    """A record cannot be read. The caller knows its file and line."""


@dataclass
class Conversation:
    """A record that is a whole conversation.

    Attributes:
        fields: Its fields, apart from its messages.
        messages: Its messages, with the fields that they came with.
        list_name: The name of the field that held them.
        key: The key under which the record stood in an object of many.
        chosen: The reply that ends it, as one of Headway's messages, if the record names a better and a worse one.
        other_messages: How many messages the record's other lists hold.
        is_exchange: Whether it is only a prompt and its reply, which may be one step of a longer dialogue.
    """

    fields: Fields
    messages: list[Fields]
    list_name: str = ""
    key: str = ""
    chosen: Fields | None = None
    other_messages: int = 0
    is_exchange: bool = False


class _Shape(NamedTuple):
    """Which of a record's fields has each purpose, going by their names."""

    speaker: str | None
    text: str | None
    dialogue_id: str | None
    prompt: str | None
    reply: str | None
    chosen: str | None
    rejected: str | None


class RecordReader:
    """Turns records into conversations and single messages."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._list_keys = list(map(column_key, names.message_lists))
        self._role_fields = [names.speakers[0].rpartition(".")[-1], "role", "type", "name"]
        self._shape_of = lru_cache(maxsize=1024)(self._find_shape)

    def read(self, value: Any, key: str = "", depth: int = 0) -> Iterable[Conversation | Fields]:
        """Return the conversations in a JSON value, or else the rows that it holds."""
        if depth > MAX_DEPTH:
            raise RecordError(f"its messages are nested more than {MAX_DEPTH} deep")
        if isinstance(value, list):
            if self._are_messages(value) and not self._hold_conversations(value, depth):
                return self._conversations({"messages": value}, ("messages",), key)
            return (entry for item in value for entry in self.read(item, depth=depth + 1))
        if not isinstance(value, dict):
            raise RecordError('it must be a JSON object, such as {"messages": […]}')
        shape = self._shape(value)
        if shape.speaker and shape.text and _NESTED.isdisjoint(map(type, value.values())):
            return (value,)
        return self._read_object(self._with_lists_parsed(value), key, depth)

    def _read_object(self, record: Fields, key: str, depth: int) -> Iterable[Conversation | Fields]:
        if self._is_surely_message(record):
            return (record,)
        shape = self._shape(record)
        lists = dict(_lists_in(record))
        wrappers = {path: None for path, items in lists.items() if self._hold_conversations(items, depth)}
        found = [path for path, items in lists.items() if path not in wrappers and self._are_messages(items)]
        if self._is_keyed_by_id(record, [*found, *wrappers]):
            return (entry for name, value in record.items() for entry in self.read(value, name, depth + 1))
        found = [path for path in found if column_key(path[0]) not in _PAIR_KEYS]
        if named := self._named_list(lists.keys() - wrappers.keys(), found):
            return self._conversations(record, named, key, others=[path for path in found if path != named])
        if wrappers:
            return self._unwrapped(record, list(wrappers), depth)
        if len(found) > 1 and not (shape.prompt and shape.reply):
            names = listing([".".join(path) for path in found])
            raise RecordError(f"{names} are all lists of messages. Name the right one with --messages-column")
        if found and not self._has_prompt_and_reply(record):
            return self._conversations(record, min(found, key=lambda path: path[0] == shape.reply), key)
        if shape.chosen and shape.rejected and not is_blank(record[shape.chosen]):
            return [self._with_pair(Conversation(dict(record), [], key=key))]
        if self._has_prompt_and_reply(record):
            return self._exchange(record, key)
        objects = [path for path, items in lists.items() if items and isinstance(items[0], dict)]
        if len(objects) == 1 and not (shape.speaker or shape.text):
            return self._unwrapped(record, objects, depth)
        return (_with_inner_message(record),)

    def _shape(self, record: Fields) -> _Shape:
        return self._shape_of(tuple(record))

    def _find_shape(self, fields: tuple[str, ...]) -> _Shape:
        by_key = {column_key(field): field for field in reversed(fields)}

        def first(names: Iterable[str]) -> str | None:
            # Of a dotted name, only the first step is a field of the record itself.
            keys = (column_key(step) for name in names for step in (name, name.partition(".")[0]))
            return next((by_key[key] for key in keys if key in by_key), None)

        names = self._names
        purposes = (names.speakers, names.texts, names.dialogue_ids, usual.PROMPTS, usual.REPLIES)
        return _Shape(*map(first, (*purposes, usual.CHOSEN, usual.REJECTED)))

    def _is_message(self, item: Any) -> bool:
        if not isinstance(item, dict):
            return False
        shape = self._shape(_with_inner_message(item))
        return bool(shape.speaker and shape.text)

    def _is_surely_message(self, item: Any) -> bool:
        """Return whether an item is one message, even if it holds a tool's data that looks like more of them."""
        if not isinstance(item, dict):
            return False
        shape = self._shape(item)
        speaker = item[shape.speaker] if shape.speaker and shape.text else None
        if not isinstance(speaker, str) or not usual_role(speaker):
            return False
        return column_keys(item).isdisjoint(self._list_keys)

    def _are_messages(self, items: list[Any]) -> bool:
        return any(map(self._is_message, items))

    def _hold_conversations(self, items: list[Any], depth: int) -> bool:
        """Return whether a list's items have messages inside them, at any depth."""
        if depth > MAX_DEPTH or any(map(self._is_surely_message, items)):
            return False
        for item in items:
            if isinstance(item, dict) and not _NESTED.isdisjoint(map(type, item.values())):
                inner_lists = [inner for _, inner in _lists_in(item)]
            else:
                inner_lists = [item] if isinstance(item, list) else []
            if any(self._are_messages(inner) or self._hold_conversations(inner, depth + 1) for inner in inner_lists):
                return True
        return False

    def _is_keyed_by_id(self, record: Fields, paths: list[FieldPath]) -> bool:
        """Return whether an object maps ids to conversations, as {"d1": […], "d2": […]} does."""
        holders = {path[0] for path in paths}
        if not holders or not _NESTED.issuperset(map(type, record.values())) or self._names.stated.messages_column:
            return False
        if column_keys(record) & {*self._list_keys, *_PAIR_KEYS, *_HISTORY_KEYS}:
            return False
        return len(holders) > 3 or all(re.search(r"\d", name) for name in record)

    def _named_list(self, paths: Iterable[FieldPath], found: list[FieldPath]) -> FieldPath | None:
        """Return the list with the stated or the most usual name. One that is known to hold messages comes first."""
        stated = self._names.stated.messages_column
        ranked = []
        for path in paths:
            is_own_field = len(path) == 1 and not (found and not stated)
            for key in (column_key(".".join(path)), column_key(path[-1])):
                if key in self._list_keys and (path in found or is_own_field or stated):
                    ranked.append((self._list_keys.index(key), len(path), path))
        return min(ranked)[-1] if ranked else None

    def _unwrapped(self, record: Fields, paths: list[FieldPath], depth: int) -> Iterator[Conversation | Fields]:
        """Read the items of a wrapper's lists. They inherit its single values, but not its id."""
        ids = column_keys(self._names.ids)
        inherited = {name: value for name, value in record.items() if type(value) not in _NESTED}
        without_id = {name: value for name, value in inherited.items() if column_key(name) not in ids}
        for path in paths:
            for item in _list_at(record, path):
                for entry in self.read(item, depth=depth + 1):
                    if isinstance(entry, Conversation):
                        entry.fields = without_id | entry.fields
                        yield entry
                    else:
                        yield inherited | entry

    def _conversations(
        self, record: Fields, path: FieldPath, key: str, others: Iterable[FieldPath] = ()
    ) -> Iterable[Conversation | Fields]:
        """Read a record whose messages are at `path`. If they belong to several dialogues, they are mere rows."""
        messages = self._messages_of(_list_at(record, path))
        fields = _without(record, path)
        if not self._shape(record).dialogue_id:
            ids = {as_text(message.get(self._shape(message).dialogue_id or "")) for message in messages}
            if len(ids - {""}) > 1:
                return messages
        holder = value_at(record, path[:-1])
        fields |= {name: holder[name] for name in ("system", "tools") if name in holder}
        if path[-1] == "input" and isinstance(fields.get("instructions"), str) and "system" not in fields:
            fields["system"] = fields.pop("instructions")  # This is the Responses API's name for it.
        shape = self._shape(record)
        if shape.reply == path[0]:
            if shape.prompt and isinstance(fields.get(shape.prompt), str) and self._side(messages[:1]) == "assistant":
                messages = self._as_messages(fields.pop(shape.prompt), "user") + messages
        elif shape.reply and (reply := self._take_reply(fields, shape.reply, path, messages)):
            messages += _rated(record, shape, reply)
            others = [other for other in others if other[0] != shape.reply]
        conversation = Conversation(fields, self._opening(fields, messages) + messages, ".".join(path), key)
        conversation.other_messages = sum(len(_list_at(record, other)) for other in others)
        return [self._with_pair(conversation)]

    def _take_reply(self, fields: Fields, name: str, path: FieldPath, messages: list[Fields]) -> list[Fields]:
        """Take out of `fields` the reply to the messages at `path`, if the field `name` holds one."""
        reply = reply_in(fields[name])
        if column_key(path[0]) in _HISTORY_KEYS:
            del fields[name]
            return self._as_messages(reply, "assistant")
        if not is_final_reply(name, reply) or self._side(messages[-1:]) not in ("user", "tool"):
            return []
        if isinstance(reply, str):
            added = [self._added_message("assistant", reply, like=messages[-1])]
        else:
            added = [message for message in self._as_messages(reply, "assistant") if self._is_message(message)]
        if added:
            del fields[name]
        return added

    def _side(self, messages: list[Fields]) -> str | None:
        """Return the role of the first of these messages that is not the system's, if it is stated or usual."""
        stated = self._names.stated
        for message in messages:
            speaker = message.get(self._shape(message).speaker or "")
            if isinstance(speaker, dict):
                speaker = next((speaker[name] for name in self._role_fields if name in speaker), "")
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

    def _added_message(self, role: str, text: str, like: Fields) -> Fields:
        """Make a message whose speaker and text stand where those of another do."""
        shape = self._shape(like)
        speaker: Any = ADDED_SPEAKERS[role]
        if isinstance(nested := like.get(shape.speaker or ""), dict):
            speaker = {name: speaker for name in self._role_fields if name in nested}
        if not shape.text or isinstance(like[shape.text], dict):
            return {shape.speaker or "role": speaker, "content": text}
        return {shape.speaker or "role": speaker, shape.text: text}

    def _messages_of(self, items: list[Any]) -> list[Fields]:
        return [message for item in as_chat_messages(items) for message in self._messages_in(item)]

    def _messages_in(self, item: Any) -> list[Fields]:
        """Read one item of a list of messages. It may also be a labelled text, a pair, or a prompt with its reply."""
        if isinstance(item, dict):
            if not self._is_message(item) and self._has_prompt_and_reply(item):
                return self._prompt_and_reply(dict(item))
            return [_with_inner_message(item)]
        if isinstance(item, str) and opens_with_speaker(item):
            return split_transcript(item, self._names.stated)
        if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and usual_role(item[0]):
            return [{"speaker": item[0], "text": item[1]}]
        raise RecordError("each message must be a JSON object with its speaker")

    def _opening(self, fields: Fields, messages: list[Fields]) -> list[Fields]:
        """Take out of `fields` the first message, which help desks often keep apart from the replies."""
        stated = self._names.stated.opening_column
        if stated:
            return [] if stated.lower() == "none" else self._description(fields, messages, [stated])
        for name in _OPENINGS:
            if self._is_message(fields.get(name)):
                opening = {"created_at": fields.get("created_at")} | fields.pop(name)
                break
        else:
            shape = self._shape(fields)
            if not (messages and shape.speaker and shape.text and shape[:2] == self._shape(messages[0])[:2]):
                return self._ticket_description(fields, messages)
            opening = {name: fields[name] for name in messages[0] if name in fields and column_key(name) != "id"}
            del fields[shape.text]
        if not messages:
            return [opening]
        if "created_at" not in messages[0]:
            opening.pop("created_at", None)
        return [] if self._text_of(opening) == self._text_of(messages[0]) else [opening]

    def _ticket_description(self, fields: Fields, messages: list[Fields]) -> list[Fields]:
        """Take a description for the user's opening if the record is a ticket, or its messages begin with an answer."""
        keys = column_keys(fields)
        if keys.isdisjoint(("descriptiontext", "description")):
            return []
        if keys.isdisjoint(_TICKET_KEYS) and self._side(messages) != "assistant":
            return []
        return self._description(fields, messages, ["description_text", "description"])

    def _description(self, fields: Fields, messages: list[Fields], names: list[str]) -> list[Fields]:
        """Take out of `fields` the text with one of these names as the user's opening, unless a message repeats it."""
        texts = {column_key(name): name for name, value in fields.items() if isinstance(value, str) and value.strip()}
        name = next((texts[key] for key in map(column_key, names) if key in texts), None)
        first = next(filter(self._is_message, messages), None)
        if not name or not first:
            return []
        if _first_letters(fields[name]) in (_first_letters(self._text_of(message)) for message in messages):
            return []
        times = {key: fields[key] for key in first if key in fields and column_key(key) in _TIME_KEYS}
        return [times | self._added_message("user", fields.pop(name), like=first)]

    def _text_of(self, message: Fields) -> Any:
        return message.get(self._shape(message).text or "content")

    def _has_prompt_and_reply(self, record: Fields) -> bool:
        shape = self._shape(record)
        stated = self._names.stated
        if not (shape.prompt and shape.reply) or stated.speaker_column or stated.text_column or stated.messages_column:
            return False
        # Beside a message's text or a transcript, "user" and "bot" are names, and "question" is what it is about.
        if shape.text and column_key(shape.prompt) not in ("prompt", "instruction"):
            return False
        if any(column_key(name) in self._list_keys and opens_with_speaker(str(record[name])) for name in record):
            return False
        return _NESTED.isdisjoint(type(record[name]) for name in (shape.prompt, shape.reply))

    def _prompt_and_reply(self, fields: Fields) -> list[Fields]:
        """Take a prompt and its reply out of `fields`, and return them as two messages."""
        shape = self._shape(fields)
        assert shape.prompt and shape.reply
        prompt = as_text(fields.pop(shape.prompt))
        if column_key(shape.prompt) == "instruction":  # Alpaca's format gives an instruction its input apart.
            prompt = f"{prompt}\n\n{as_text(fields.pop('input', ''))}"
        return [{"role": "user", "content": prompt}, {"role": "assistant", "content": fields.pop(shape.reply)}]

    def _exchange(self, record: Fields, key: str) -> list[Conversation | Fields]:
        """Read a prompt and its reply: one row of a longer dialogue if it names one, and else a dialogue in itself."""
        fields = dict(record)
        prompt, reply = self._prompt_and_reply(fields)
        shape = self._shape(record)
        is_exchange = "history" not in record and _rating(record, shape) is None
        if is_exchange and shape.dialogue_id:
            return [exchange_row(fields, prompt["content"], reply["content"])]
        messages = [*self._history(fields), prompt, *_rated(record, shape, [reply])]
        return [Conversation(fields, messages, key=key, is_exchange=is_exchange)]

    def _history(self, fields: Fields) -> list[Fields]:
        """Take earlier turns out of `fields`. They are messages, or pairs of a prompt and a reply."""
        messages = []
        for item in fields.pop("history") if isinstance(fields.get("history"), list) else ():
            if isinstance(item, list) and len(item) == 2:
                messages += [{"role": "user", "content": item[0]}, {"role": "assistant", "content": item[1]}]
            else:
                messages += self._messages_in(item)
        return messages

    def _as_messages(self, value: Any, role: str) -> list[Fields]:
        """Read a prompt or a reply, which is a text, a transcript of both sides, a message or a list of messages."""
        if is_blank(value):
            return []
        if isinstance(value, list) and self._are_messages(as_chat_messages(value)):
            return self._messages_of(value)
        if isinstance(value, dict):
            return [value]
        if isinstance(value, str) and re.match(r"\s*(Human|User):", value) and "\nAssistant:" in value:
            both_sides = self._names.stated.model_copy(update={"assistant": ["assistant"], "user": ["human", "user"]})
            return split_transcript(value, both_sides)
        return [{"role": role, "content": value}]

    def _with_pair(self, conversation: Conversation) -> Conversation:
        """End a conversation with its record's chosen reply, if it has one, which then holds the rejected reply."""
        fields = conversation.fields
        shape = self._shape(fields)
        if not shape.chosen or not shape.rejected or not isinstance(fields[shape.chosen], str | list | dict):
            return conversation
        better = self._as_messages(fields.pop(shape.chosen), "assistant")
        worse = self._as_messages(fields.pop(shape.rejected), "assistant")
        if not better:
            return conversation
        *history, chosen = better
        if worse and history != worse[:-1]:
            raise RecordError(f"'{shape.chosen}' and '{shape.rejected}' must differ only in their last reply")
        messages = conversation.messages
        if messages and self._text_of(messages[-1]) == self._text_of(chosen):
            messages.pop()
        # The two replies may begin with the whole prompt, or with none of it.
        if not messages and shape.prompt and fields[shape.prompt] not in map(self._text_of, history):
            messages += self._history(fields) + self._as_messages(fields.pop(shape.prompt), "user")
        if list(map(self._text_of, history[: len(messages)])) == list(map(self._text_of, messages)):
            history = history[len(messages) :]
        messages += history
        conversation.chosen = {"role": "assistant", "content": self._text_of(chosen)}
        conversation.chosen |= {name: chosen[name] for name in ("tool_calls", "reasoning_content") if name in chosen}
        if worse:
            conversation.chosen["rejected"] = joined_parts(self._text_of(worse[-1]))
        return conversation

    def _with_lists_parsed(self, record: Fields) -> Fields:
        """Parse the lists of objects that a table holds as text, in JSON or as Python prints them."""
        parsed = {}
        for name, value in record.items():
            if isinstance(value, str) and _LIST_OF_OBJECTS.match(value):
                items = parse_list(value)
                if items is None and column_key(name) in self._list_keys:
                    raise RecordError(f"'{name}' starts as a list of messages, but is not valid JSON")
                if items and (column_key(name) in self._list_keys or self._are_messages(items)):
                    parsed[name] = items
        return record | parsed


def exchange_row(fields: Fields, prompt: Any, reply: Any) -> Fields:
    """Return the row of a table of messages that holds a prompt and its reply."""
    if is_blank(prompt):
        return fields | {"role": "assistant", "content": reply}
    return fields | {"role": "user", "content": prompt, REPLY_FIELD: reply}


def is_final_reply(name: str, value: Any) -> bool:
    """Return whether a record's field may hold the reply to its list of messages."""
    return column_key(name) in _FINAL_REPLY_KEYS and isinstance(value, str | list | dict) and not is_blank(value)


def with_added_speakers(names: Names, speakers: list[str]) -> Names:
    """Add to each side that the user stated its name from `ADDED_SPEAKERS`, which would else fall on the other side."""
    sides = {"user": names.stated.user, "assistant": names.stated.assistant}
    added = {
        side: [*own, ADDED_SPEAKERS[side]] for side, own in sides.items() if own and ADDED_SPEAKERS[side] in speakers
    }
    return replace(names, stated=names.stated.model_copy(update=added))


def _rating(record: Fields, shape: _Shape) -> bool | None:
    """Return whether a record calls its reply good, as KTO's format does with `label`, or None if it does not say."""
    if "label" not in record:
        return None
    is_true_or_false = as_text(record["label"]).lower() in ("true", "false")
    if shape.reply == "completion" or (shape.prompt == "prompt" and is_true_or_false):
        return yes_or_no(record["label"])
    return None


def _rated(record: Fields, shape: _Shape, reply: list[Fields]) -> list[Fields]:
    """Give a reply the weight 0 if its record calls it bad, so that it is never trained on."""
    if _rating(record, shape) is not False:
        return reply
    return [message if message.get("role") in ("user", "tool") else message | {"weight": 0} for message in reply]


def _first_letters(text: Any) -> str:
    """Return the start of a text without its markup, which differs between a help desk's two copies of it."""
    return _MARKUP.sub("", as_text(joined_parts(text))).casefold()[:_COMPARED_LETTERS]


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


def _with_inner_message(record: Fields) -> Fields:
    """Lift the fields of a message that stands inside an envelope, as in {"time": …, "message": {"role": …}}."""
    inner = record.get("message")
    return _without(record, ("message",)) | inner if isinstance(inner, dict) else record


def _lists_in(record: Fields, path: FieldPath = ()) -> Iterator[tuple[FieldPath, list[Any]]]:
    """Yield the lists in an object and in the objects within it."""
    for name, value in record.items():
        if isinstance(value, list) or _is_list_by_column(value):
            yield (*path, name), _list_at(record, (name,))
        elif isinstance(value, dict) and len(path) < MAX_DEPTH:
            yield from _lists_in(value, (*path, name))


def _is_list_by_column(value: Any) -> bool:
    """Hub data sets store a list of messages as {"speaker": […], "text": […]}."""
    if not isinstance(value, dict) or len(value) < 2 or not all(isinstance(cells, list) for cells in value.values()):
        return False
    return len(set(map(len, value.values()))) == 1 and not column_keys(value).isdisjoint(column_keys(usual.TEXTS))


def _list_at(record: Fields, path: FieldPath) -> list[Any]:
    value = value_at(record, path)
    if isinstance(value, list):
        return value
    return [dict(zip(value, cells, strict=True)) for cells in zip(*value.values(), strict=True)]


def _without(record: Fields, path: FieldPath) -> Fields:
    """Return a copy of a record that lacks the value at `path`."""
    rest = dict(record)
    inner = rest.pop(path[0])
    if len(path) > 1 and (remainder := _without(inner, path[1:])):
        rest[path[0]] = remainder
    return rest
