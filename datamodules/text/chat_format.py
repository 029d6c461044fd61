"""What a chat template needs beyond the messages, found by trying it on a short conversation."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import TemplateError

from headway.core.errors import HeadwayError
from headway.datamodules.text.prompts import Chat

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

TEMPLATE_OPTIONS: dict[str, Any] = {"enable_thinking": False}
_SYSTEM = {"role": "system", "content": "INSTRUCTIONS"}
_QUESTION = {"role": "user", "content": "?"}
_ANSWER = {"role": "assistant", "content": "ANSWER"}
_OPEN_THOUGHT = re.compile(r"<think>(\s*)$")


class ChatFormat(NamedTuple):
    """How a model is asked. A tuned model's is stored with it, so that it is always asked as it was trained.

    Attributes:
        system_role: Whether the template takes a system message. If not, the instructions lead the first user message.
        answer_opening: The text between the template's generation prompt and the answer, such as the end of an empty
            thought, or the header of the channel for answers.
        stop_token: The token that ends an answer.
    """

    system_role: bool
    answer_opening: str
    stop_token: int

    def fit(self, chat: Chat) -> Chat:
        """Return a chat, which begins with a system message and then the user's, in roles that the template takes."""
        if self.system_role:
            return chat
        system, first, *rest = chat
        return [{"role": "user", "content": f"{system['content']}\n\n{first['content']}"}, *rest]


def apply_template(tokenizer: "PreTrainedTokenizerFast", chat: Chat, generate: bool) -> str:
    """Return a chat as the model reads it. With `generate`, it ends with the header of the assistant's turn."""
    return str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=generate, **TEMPLATE_OPTIONS))


def _takes_system_role(tokenizer: "PreTrainedTokenizerFast") -> bool:
    """Some templates refuse a system message, and some drop it without a word."""
    try:
        return _SYSTEM["content"] in apply_template(tokenizer, [_SYSTEM, _QUESTION], generate=True)
    except TemplateError:
        return False


def _answer_opening(tokenizer: "PreTrainedTokenizerFast") -> str:
    asking = apply_template(tokenizer, [_QUESTION], generate=True)
    before_answer = apply_template(tokenizer, [_QUESTION, _ANSWER], generate=False).rpartition(_ANSWER["content"])[0]
    if before_answer.startswith(asking):
        opening = before_answer.removeprefix(asking)
        return opening if opening.strip() else ""  # A space belongs to the answer's first token.
    # The template opens a thought, and shows none in a finished turn. An empty one is closed in the same spacing.
    thought = _OPEN_THOUGHT.search(asking)
    return f"{thought[1]}</think>{thought[1] * 2}" if thought else ""


def _token_after_answer(tokenizer: "PreTrainedTokenizerFast", following: Chat) -> int | None:
    """Return the first control token that the template puts after an answer, if these messages follow it."""
    text = apply_template(tokenizer, [_QUESTION, _ANSWER, *following], generate=False)
    closing = tokenizer.encode(text.rpartition(_ANSWER["content"])[2], add_special_tokens=False)
    controls = tokenizer.added_tokens_decoder
    return next((token for token in closing if token in controls), None)


def chat_format_of(tokenizer: "PreTrainedTokenizerFast", info: Mapping[str, Any] | None = None) -> ChatFormat:
    """Return the format in which to ask a model. `info` is Headway's notes on it, if Headway tuned it."""
    if not tokenizer.chat_template:
        raise HeadwayError(f"{tokenizer.name_or_path} has no chat template. A planner needs an instruct model.")
    if info and "chat_format" in info:
        return ChatFormat(**info["chat_format"])
    stop = _token_after_answer(tokenizer, [])
    if info:  # Notes of version 1 have no format. Their models were all trained on the template as it stands.
        return ChatFormat(True, "", tokenizer.eos_token_id if stop is None else stop)
    if stop is None:  # GLM ends a turn only by beginning the next.
        stop = _token_after_answer(tokenizer, [_QUESTION])
    if stop is None:
        stop = tokenizer.eos_token_id
    return ChatFormat(_takes_system_role(tokenizer), _answer_opening(tokenizer), stop)
