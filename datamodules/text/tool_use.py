"""Tool calls, their results and reasoning, in the form that one chat template takes them.

Templates differ in what they show and in what they refuse, and say neither. So each point is found by trial.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headway.core.errors import HeadwayError
from headway.datamodules.text.chat_format import ANSWER, QUESTION, apply_template
from headway.datamodules.text.prompts import Chat, Tools

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_ID_LENGTH = 9  # Mistral's templates take no other.
_FIRST_ID = "1" * _ID_LENGTH
_SECOND_ID = "2" * _ID_LENGTH
_PARAMETERS = {"type": "object", "properties": {"text": {"type": "string", "description": "Any text."}}}
_TOOLS = [{"type": "function", "function": {"name": "look", "description": "Look it up.", "parameters": _PARAMETERS}}]
THOUGHT = "THOUGHT"  # This stands for any reasoning, when a template is tried.


def standard_tools(tools: Iterable[dict[str, Any]]) -> Tools:
    """Return tools' descriptions in OpenAI's form. One with no name is built into an API, and describes nothing."""
    standard = []
    for tool in tools:
        if isinstance(tool.get("function"), dict):
            standard.append(tool)
        elif "name" in tool:
            function = {"parameters" if key == "input_schema" else key: tool[key] for key in tool if key != "type"}
            standard.append({"type": "function", "function": function})
    return standard


def used_tool(*ids: str) -> Chat:
    """Return a made-up message with a call for each id, and then their results, for trying a template."""
    calls = []
    results = []
    for call_id in ids or [_FIRST_ID]:
        function = {"name": "look", "arguments": {"text": f"ARGUMENT{call_id}"}}
        calls.append({"id": call_id, "type": "function", "function": function})
        results.append({"role": "tool", "content": "RESULT", "tool_call_id": call_id, "name": "look"})
    return [{"role": "assistant", "content": "", "tool_calls": calls}, *results]


@dataclass(frozen=True)
class TemplateAbilities:
    """What a chat template can show, beyond the user and the assistant speaking by turns.

    Attributes:
        tools: Whether it shows tool calls and their results.
        several_calls: Whether one message may hold several calls.
        any_call_id: Whether a call's id may have any length.
        reasoning_field: The field of a message from which it shows reasoning, if it shows any.
        text_with_reasoned_call: Whether one message may hold reasoning, text and a call.
        repeated_roles: Whether one side may have two messages running.
    """

    tools: bool
    several_calls: bool
    any_call_id: bool
    reasoning_field: str | None
    text_with_reasoned_call: bool
    repeated_roles: bool

    @classmethod
    def of(cls, tokenizer: "PreTrainedTokenizerFast") -> "TemplateAbilities":
        """Try the tokenizer's template on short conversations."""

        def shows(answers: Chat, *texts: str, tools: Tools = ()) -> bool:
            try:
                shown = apply_template(tokenizer, [QUESTION, *answers], generate=False, tools=tools, thinking=True)
            except HeadwayError:
                return False
            return all(text in shown for text in texts)

        def shows_calls(*ids: str) -> bool:
            arguments = [f"ARGUMENT{call_id}" for call_id in ids]
            return shows([*used_tool(*ids), ANSWER], "RESULT", *arguments, tools=_TOOLS)

        field = next((name for name in _REASONING_FIELDS if shows([ANSWER | {name: THOUGHT}], THOUGHT)), None)
        reasoned_call = used_tool()[0] | ANSWER | {field or "reasoning": THOUGHT}
        return cls(
            tools=shows_calls(_FIRST_ID),
            several_calls=shows_calls(_FIRST_ID, _SECOND_ID),
            any_call_id=shows_calls("1"),
            reasoning_field=field,
            text_with_reasoned_call=shows([reasoned_call], tools=_TOOLS),
            repeated_roles=shows([ANSWER, ANSWER]),
        )

    def fit(self, chat: Chat) -> Chat:
        """Return a chat in the form that the template takes. Its reasoning must be under "reasoning"."""
        fitted = [self._fit_message(message) for message in chat]
        return fitted if self.repeated_roles else _by_turns(fitted)

    def _fit_message(self, message: dict[str, Any]) -> dict[str, Any]:
        message = dict(message)
        reasoning = message.pop("reasoning", None)
        if reasoning and self.reasoning_field:
            message[self.reasoning_field] = reasoning
            if "tool_calls" in message and not self.text_with_reasoned_call:
                message["content"] = ""
        if "tool_calls" in message:
            message["tool_calls"] = [call | {"id": self._fit_id(call["id"])} for call in message["tool_calls"]]
        if "tool_call_id" in message:
            message["tool_call_id"] = self._fit_id(message["tool_call_id"])
        return message

    def _fit_id(self, call_id: str) -> str:
        if self.any_call_id or (len(call_id) == _ID_LENGTH and call_id.isalnum()):
            return call_id
        return hashlib.sha256(call_id.encode()).hexdigest()[:_ID_LENGTH]


def _by_turns(chat: Sequence[dict[str, Any]]) -> Chat:
    """Give one side an empty message wherever the other would have two running. Tool use counts for neither."""
    by_turns = []
    last_speaker = None
    for message in chat:
        role = message["role"]
        if role == last_speaker:
            last_speaker = "user" if role == "assistant" else "assistant"
            by_turns.append({"role": last_speaker, "content": ""})
        by_turns.append(message)
        if role != "tool" and "tool_calls" not in message:
            last_speaker = role
    return by_turns
