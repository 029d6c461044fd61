"""The ways in which chat APIs write a message, and how each becomes Headway's one way, which is OpenAI's.

These functions take parsed JSON before it is validated. They never change what they are given, and they pass on what
they do not recognise, so that validation reports it.
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

Fields = dict[str, Any]

_ROLES = {"user", "assistant", "system", "tool"}
_OTHER_ROLE_NAMES = {"developer": "system", "function": "tool", "ipython": "tool"}
_OTHER_REASONING_NAMES = ("reasoning_content", "thinking")
_FIELDS_TO_LOOK_INTO = frozenset({*_OTHER_REASONING_NAMES, "function_call", "rejected"})
_ARGUMENT_NAMES = ("arguments", "input", "args", "parameters")
# A thought that is never closed was cut off, so it runs to the end of the text.
_LEADING_THOUGHT = re.compile(r"\s*<(think|thinking|thought|reasoning)>(.*?)(?:</\1>\s*|\Z)", re.DOTALL)

_END_TOKENS = ("<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<|end|>", "<|return|>", "<end_of_turn>")
# Code is matched only so that the search passes over it, since a reply may explain these tags.
_WRITTEN_CALL = re.compile(
    r"```.*?```|`[^`\n]*`|<(?P<tag>tool_call|function_?call)>\s*+(?P<call>(?:\{|<function=).*?)(?:</(?P=tag)>|\Z)",
    re.DOTALL,
)
_WRITTEN_RESULT = re.compile(r"<(tool_response|tool_result|function_response)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_CALL_WITH_TAGS = re.compile(r"<function=([\w.-]+)>")
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>(.*?)(?:</parameter>|\Z)", re.DOTALL)
_CALL_AS_TEXT = re.compile(
    r"""\{\s*["']name["']:\s*["']([\w.-]+)["'],\s*["']arguments["']:\s*+'?(.*?)'?\}|([\w.-]+)\((.*)\)""", re.DOTALL
)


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
        fields |= _as_result(content[0])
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
    return isinstance(part, dict) and (part.get("type") == "tool_result" or bool(_gemini(part, "Response")))


def _gemini(part: Fields, kind: str) -> Fields:
    """Return the "Call" or the "Response" of a function in one of Gemini's parts, which has two spellings."""
    inner = part.get(f"function{kind}") or part.get(f"function_{kind.lower()}")
    return inner if isinstance(inner, dict) else {}


def _as_result(part: Fields) -> Fields:
    if result := _gemini(part, "Response"):
        answered = {"tool_call_id": result.get("id"), "name": result.get("name")}
        return {"role": "tool", "content": result.get("response"), **answered}
    return {"role": "tool", "tool_call_id": part.get("tool_use_id"), "content": part.get("content")}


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
        elif call := _gemini(part, "Call"):
            calls.append(call)
        elif kind == "redacted_thinking":  # It is encrypted, so there is nothing to read.
            continue
        elif (kind in ("thinking", "reasoning") or part.get("thought") is True) and isinstance(text, str):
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


def has_markup(message: Fields) -> bool:
    """Return whether a message's text holds tool use or an end token, as a model's raw output does."""
    text = message.get("content")
    if type(text) is not str or "<" not in text:
        return False
    if message["role"] != "assistant":
        return message["role"] != "system" and _WRITTEN_RESULT.match(text.lstrip()) is not None
    return text.rstrip().endswith(_END_TOKENS) or any(found["call"] for found in _WRITTEN_CALL.finditer(text))


def without_markup(message: Fields) -> Fields:
    """Take tool use and the end token out of a text that `has_markup`.

    Only a log is read in this way. In a stored corpus, or from a user who is chatting, such tags are just text.
    """
    text = message["content"]
    if message["role"] != "assistant":
        result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id")}
        parts = [result | {"content": found[2].strip()} for found in _WRITTEN_RESULT.finditer(text)]
        said = _WRITTEN_RESULT.sub("", text).strip()
        return message | {"content": [*parts, {"text": said}] if said else parts}

    calls = []

    def take_call(found: re.Match[str]) -> str:
        if not found["call"]:
            return found[0]
        if not (call := written_call(found["call"])):
            raise ValueError(f"a <{found['tag']}> does not name its tool")
        calls.append(call)
        return ""

    thought, closing, reply = _without_end_token(text).rpartition("</think>")
    fields = message | {"content": (thought + closing + _WRITTEN_CALL.sub(take_call, reply)).strip()}
    if isinstance(fields.get("rejected"), str):
        fields["rejected"] = _without_end_token(fields["rejected"])
    return fields | {"tool_calls": calls} if calls and not fields.get("tool_calls") else fields


def _without_end_token(text: str) -> str:
    text = text.rstrip()
    return next((text.removesuffix(token).rstrip() for token in _END_TOKENS if text.endswith(token)), text)


def written_call(text: str, tool: str = "") -> Fields | None:
    """Read a call that is written as text, or return None if it names no tool. With a `tool`, it is the arguments."""
    text = text.strip()
    if tagged := _CALL_WITH_TAGS.match(text):
        return {"name": tagged[1], "arguments": {name: value.strip() for name, value in _PARAMETER.findall(text)}}
    parsed = _parsed_object(text)
    if isinstance(parsed.get("name"), str) and (not tool or parsed["name"] == tool):
        return parsed
    if isinstance(parsed.get("function"), dict) and not tool:
        return parsed
    if loose := _CALL_AS_TEXT.fullmatch(text):
        return {"name": loose[1] or loose[3], "arguments": loose[2] or loose[4] or ""}
    return {"name": tool, "arguments": text} if tool else None


def _parsed_object(text: str) -> Fields:
    """Parse an object that is written in JSON or as Python prints it. Any other text gives an empty one."""
    for parse in (from_json, lambda text: json.loads(json.dumps(ast.literal_eval(text)))):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            parsed = parse(text)
            return parsed if isinstance(parsed, dict) else {}
    return {}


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
