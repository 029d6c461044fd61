"""The ways in which chat APIs write a message, and how each becomes Headway's one way, which is OpenAI's.

These functions take parsed JSON before it is validated. They never change what they are given, and they pass on what
they do not recognise, so that validation reports it.
"""

import json
import re
from typing import Any

from pydantic_core import from_json

Fields = dict[str, Any]

_ROLES = {"user", "assistant", "system", "tool"}
_OTHER_ROLE_NAMES = {"developer": "system", "function": "tool", "ipython": "tool"}
_OTHER_REASONING_NAMES = ("reasoning_content", "thinking")
_FIELDS_TO_LOOK_INTO = frozenset({*_OTHER_REASONING_NAMES, "function_call", "rejected"})
_ARGUMENT_NAMES = ("arguments", "input", "args")
# A thought that is never closed was cut off, so it runs to the end of the text.
_LEADING_THOUGHT = re.compile(r"\s*<(think|thinking|thought|reasoning)>(.*?)(?:</\1>\s*|\Z)", re.DOTALL)


def standard_message(given: Any) -> Any:
    """Return a message with one of the four roles, its visible text as `content`, and all else in fields of its own."""
    if not isinstance(given, dict):
        return given
    role = given.get("role")
    content = given.get("content")
    if not isinstance(role, str):
        return given
    # Nearly every message is plain, and a million may be read at a time.
    if role in _ROLES and isinstance(content, str) and "<" not in content and _FIELDS_TO_LOOK_INTO.isdisjoint(given):
        return given

    role = role.strip().lower()
    fields = given | {"role": _OTHER_ROLE_NAMES.get(role, role)}
    if isinstance(content, list) and len(content) == 1 and _is_tool_result(content[0]):
        fields |= {"role": "tool", "tool_call_id": content[0].get("tool_use_id"), "content": content[0].get("content")}
    if fields["role"] == "tool":
        return fields | {"content": _result_text(fields.get("content"))}
    if isinstance(content, list):
        _unpack_parts(fields)
    if fields["role"] == "assistant":
        _gather_calls(fields)
        _gather_reasoning(fields)
    if fields.get("content") is None and ("content" in fields or fields.get("tool_calls")):
        refusal = fields.get("refusal")
        fields["content"] = refusal if isinstance(refusal, str) else ""
    return fields


def _is_tool_result(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_result"


def _result_text(result: object) -> str:
    """Return a tool's result as text. A result that is data is written as JSON."""
    if result is None or isinstance(result, str):
        return result or ""
    if isinstance(result, list) and result and all(map(_is_typed_text, result)):
        return "\n".join(part["text"] for part in result)
    return json.dumps(result, ensure_ascii=False, default=str)


def _is_typed_text(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _unpack_parts(fields: Fields) -> None:
    """Sort a list of content parts into text, reasoning and tool calls."""
    texts = []
    calls = []
    for number, part in enumerate(fields["content"], start=1):
        if not isinstance(part, dict):
            part = {"text": part}
        kind = part.get("type")
        text = part.get(kind) if kind in ("thinking", "refusal") and kind in part else part.get("text")
        if kind == "tool_use":
            calls.append(part)
        elif kind == "redacted_thinking":  # It is encrypted, so there is nothing to read.
            continue
        elif kind in ("thinking", "reasoning") and isinstance(text, str):
            _add_reasoning(fields, text)
        elif isinstance(text, str):
            texts.append(text)
        else:
            raise ValueError(f"part {number} of the content is not text, and Headway reads only text and tool use")
    fields["content"] = "\n".join(texts)
    if calls:
        fields["tool_calls"] = calls


def _gather_calls(fields: Fields) -> None:
    """Move OpenAI's older `function_call` into `tool_calls`."""
    call = fields.get("function_call")
    if isinstance(call, dict) and isinstance(call.get("name"), str) and not fields.get("tool_calls"):
        fields["tool_calls"] = [fields.pop("function_call")]


def _gather_reasoning(fields: Fields) -> None:
    """Move reasoning out of the reply and any rejected one, and out of fields with other names."""
    for text_name, reasoning_name in (("content", "reasoning"), ("rejected", "rejected_reasoning")):
        text = fields.get(text_name)
        if isinstance(text, str):
            thought, fields[text_name] = _split_thought(text, is_split=fields.get(reasoning_name) is not None)
            if thought is not None:
                _add_reasoning(fields, thought, reasoning_name)
    for name in _OTHER_REASONING_NAMES:
        if isinstance(fields.get(name), str):
            _add_reasoning(fields, fields.pop(name))


def _split_thought(text: str, is_split: bool) -> tuple[str | None, str]:
    """Return the thought that a text begins with, if any, and the rest.

    Where the prompt opens the thought, a log holds only its closing tag. In a text that `is_split` from its reasoning
    already, such a tag is just text.
    """
    position = 0
    thoughts = []
    while thought := _LEADING_THOUGHT.match(text, position):
        thoughts.append(thought[2].strip())
        position = thought.end()
    if thoughts:
        return "\n\n".join(thoughts), text[position:]
    before, closing, after = text.partition("</think>")
    if closing and "<think>" not in before and not is_split:
        return before, after.lstrip()
    return None, text


def _add_reasoning(fields: Fields, text: str, name: str = "reasoning") -> None:
    earlier = fields.get(name)
    if earlier is not None and not isinstance(earlier, str):
        fields[f"own_{name}"] = earlier
        earlier = None
    if earlier and earlier.strip() != text.strip():  # Some servers send the same reasoning under two names.
        text = f"{earlier}\n\n{text}"
    fields[name] = text.strip()


def standard_call(given: Any) -> Any:
    """Return a tool call with its name and arguments under `function`. Anthropic and LangChain write them flat."""
    if not isinstance(given, dict) or "function" in given or "name" not in given:
        return given
    others = dict(given)
    function = {"name": others.pop("name")}
    for name in _ARGUMENT_NAMES:
        if name in others:
            function["arguments"] = others.pop(name)
            break
    return others | {"type": "function", "function": function}


def one_result_a_message(messages: Any) -> Any:
    """Give each tool result a message of its own. Anthropic puts all of a turn's results into one of the user's."""
    if not isinstance(messages, list):
        return messages
    separate = []
    for message in messages:
        parts = message.get("content") if isinstance(message, dict) else None
        if not (isinstance(parts, list) and any(map(_is_tool_result, parts))):
            separate.append(message)
            continue
        separate += [message | {"content": [part]} for part in parts if _is_tool_result(part)]
        if said := [part for part in parts if not _is_tool_result(part)]:
            separate.append(message | {"content": said})
    return separate


def parsed_tools(given: Any) -> Any:
    """Parse a list of tools that was stored as JSON text, as data sets do whose columns must have one type."""
    if isinstance(given, str) and given.lstrip().startswith("["):
        return from_json(given)
    return given
