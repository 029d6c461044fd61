"""Making a conversation of a record: of its list of messages, its prompt and reply, or its pair of replies."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from headway.datamodules.reading.cells import as_text, is_blank, yes_or_no
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.frame import FieldPath, Fields, value_at
from headway.datamodules.reading.logs.records.messages import (
    RecordError,
    added_message,
    as_messages,
    messages_of,
    take_history,
    take_prompt_and_reply,
)
from headway.datamodules.reading.logs.records.nesting import list_at, without
from headway.datamodules.reading.logs.records.openings import take_opening
from headway.datamodules.reading.logs.records.shapes import Shape, Shapes
from headway.datamodules.reading.responses import reply_in
from headway.datamodules.schema import joined_parts

# A row that holds both a prompt and its reply is sorted as one, so it carries the reply in this field.
REPLY_FIELD = "reply in the same row"
HISTORY_KEYS = column_keys([*usual.PROMPTS, "context", "history"])
# Beside a list of messages, "bot" and "assistant" are names, and "answer" is what a reply is marked against.
_FINAL_REPLY_KEYS = column_keys(usual.REPLIES) - {"bot", "assistant", "answer"}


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


def read_list(
    shapes: Shapes, record: Fields, path: FieldPath, key: str, others: Iterable[FieldPath] = ()
) -> Iterable[Conversation | Fields]:
    """Read a record whose messages are at `path`. If they belong to several dialogues, they are mere rows."""
    messages = messages_of(shapes, list_at(record, path))
    fields = without(record, path)
    if not shapes.of(record).dialogue_id:
        ids = {as_text(message.get(shapes.of(message).dialogue_id or "")) for message in messages}
        if len(ids - {""}) > 1:
            return messages
    holder = value_at(record, path[:-1])
    fields |= {name: holder[name] for name in ("system", "tools") if name in holder}
    if path[-1] == "input" and isinstance(fields.get("instructions"), str) and "system" not in fields:
        fields["system"] = fields.pop("instructions")  # This is the Responses API's name for it.
    shape = shapes.of(record)
    if shape.reply == path[0]:
        if shape.prompt and isinstance(fields.get(shape.prompt), str) and shapes.side(messages[:1]) == "assistant":
            messages = as_messages(shapes, fields.pop(shape.prompt), "user") + messages
    elif shape.reply and (reply := _take_reply(shapes, fields, shape.reply, path, messages)):
        messages += _rated(record, shape, reply)
        others = [other for other in others if other[0] != shape.reply]
    conversation = Conversation(fields, take_opening(shapes, fields, messages) + messages, ".".join(path), key)
    conversation.other_messages = sum(len(list_at(record, other)) for other in others)
    return [with_pair(shapes, conversation)]


def _take_reply(shapes: Shapes, fields: Fields, name: str, path: FieldPath, messages: list[Fields]) -> list[Fields]:
    """Take out of `fields` the reply to the messages at `path`, if the field `name` holds one."""
    reply = reply_in(fields[name])
    if column_key(path[0]) in HISTORY_KEYS:
        del fields[name]
        return as_messages(shapes, reply, "assistant")
    if not is_final_reply(name, reply) or shapes.side(messages[-1:]) not in ("user", "tool"):
        return []
    if isinstance(reply, str):
        added = [added_message(shapes, "assistant", reply, like=messages[-1])]
    else:
        added = [message for message in as_messages(shapes, reply, "assistant") if shapes.is_message(message)]
    if added:
        del fields[name]
    return added


def is_final_reply(name: str, value: Any) -> bool:
    """Return whether a record's field may hold the reply to its list of messages."""
    return column_key(name) in _FINAL_REPLY_KEYS and isinstance(value, str | list | dict) and not is_blank(value)


def read_exchange(shapes: Shapes, record: Fields, key: str) -> list[Conversation | Fields]:
    """Read a prompt and its reply: one row of a longer dialogue if it names one, and else a dialogue in itself."""
    fields = dict(record)
    prompt, reply = take_prompt_and_reply(shapes, fields)
    shape = shapes.of(record)
    is_exchange = "history" not in record and _rating(record, shape) is None
    if is_exchange and shape.dialogue_id:
        return [exchange_row(fields, prompt["content"], reply["content"])]
    messages = [*take_history(shapes, fields), prompt, *_rated(record, shape, [reply])]
    return [Conversation(fields, messages, key=key, is_exchange=is_exchange)]


def exchange_row(fields: Fields, prompt: Any, reply: Any) -> Fields:
    """Return the row of a table of messages that holds a prompt and its reply."""
    if is_blank(prompt):
        return fields | {"role": "assistant", "content": reply}
    return fields | {"role": "user", "content": prompt, REPLY_FIELD: reply}


def _rating(record: Fields, shape: Shape) -> bool | None:
    """Return whether a record calls its reply good, as KTO's format does with `label`, or None if it does not say."""
    if "label" not in record:
        return None
    is_true_or_false = as_text(record["label"]).lower() in ("true", "false")
    if shape.reply == "completion" or (shape.prompt == "prompt" and is_true_or_false):
        return yes_or_no(record["label"])
    return None


def _rated(record: Fields, shape: Shape, reply: list[Fields]) -> list[Fields]:
    """Give a reply the weight 0 if its record calls it bad, so that it is never trained on."""
    if _rating(record, shape) is not False:
        return reply
    return [message if message.get("role") in ("user", "tool") else message | {"weight": 0} for message in reply]


def with_pair(shapes: Shapes, conversation: Conversation) -> Conversation:
    """End a conversation with its record's chosen reply, if it has one, which then holds the rejected reply."""
    fields = conversation.fields
    shape = shapes.of(fields)
    if not shape.chosen or not shape.rejected or not isinstance(fields[shape.chosen], str | list | dict):
        return conversation
    better = as_messages(shapes, fields.pop(shape.chosen), "assistant")
    worse = as_messages(shapes, fields.pop(shape.rejected), "assistant")
    if not better:
        return conversation
    *history, chosen = better
    if worse and history != worse[:-1]:
        raise RecordError(f"'{shape.chosen}' and '{shape.rejected}' must differ only in their last reply")
    messages = conversation.messages
    if messages and shapes.text_of(messages[-1]) == shapes.text_of(chosen):
        messages.pop()
    # The two replies may begin with the whole prompt, or with none of it.
    if not messages and shape.prompt and fields[shape.prompt] not in map(shapes.text_of, history):
        messages += take_history(shapes, fields) + as_messages(shapes, fields.pop(shape.prompt), "user")
    if list(map(shapes.text_of, history[: len(messages)])) == list(map(shapes.text_of, messages)):
        history = history[len(messages) :]
    messages += history
    conversation.chosen = {"role": "assistant", "content": shapes.text_of(chosen)}
    conversation.chosen |= {name: chosen[name] for name in ("tool_calls", "reasoning_content") if name in chosen}
    if worse:
        conversation.chosen["rejected"] = joined_parts(shapes.text_of(worse[-1]))
    return conversation
