"""What a chat template needs beyond the messages, found by trying it on a short conversation."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import TemplateError

from headway.core.errors import HeadwayError
from headway.datamodules.text.prompts import Chat, Tools

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

THINKING_OPTION = "enable_thinking"
SYSTEM_PROMPT_FILE = "system_prompt.txt"  # It lies beside a model's notes, which are published and so cannot hold it.
_SYSTEM = {"role": "system", "content": "INSTRUCTIONS"}
QUESTION: dict[str, Any] = {"role": "user", "content": "?"}
ANSWER: dict[str, Any] = {"role": "assistant", "content": "ANSWER"}
_OPEN_THOUGHT = re.compile(r"<think>(\s*)$")


class ChatFormat(NamedTuple):
    """How a model is asked. A tuned model's is stored with it, so that it is always asked as it was trained.

    Attributes:
        system_role: Whether the template takes a system message. If not, the instructions lead the first user message.
        answer_opening: The text between the template's generation prompt and the answer, such as the end of an empty
            thought, or the header of the channel for answers.
        stop_token: The token that ends an answer.
        spaced_answer: Whether the template puts a space before an answer, which the tokenizer would not add itself.
        own_prompt_alone: Whether a dialogue's own system prompt takes the place of the goal, instead of ending the
            system message.
        thinks: Whether the model reasons before it replies.
        shows_content: Whether the example of a plan says what its act is to convey.
    """

    system_role: bool
    answer_opening: str
    stop_token: int
    spaced_answer: bool = False
    own_prompt_alone: bool = False
    thinks: bool = False
    shows_content: bool = False

    def fit(self, chat: Chat) -> Chat:
        """Return a chat, which begins with a system message and then the user's, in roles that the template takes."""
        if self.system_role:
            return chat
        system, first, *rest = chat
        return [{"role": "user", "content": f"{system['content']}\n\n{first['content']}"}, *rest]


def apply_template(
    tokenizer: "PreTrainedTokenizerFast", chat: Chat, generate: bool, tools: Tools = (), thinking: bool = False
) -> str:
    """Return a chat as the model reads it. With `generate`, it ends with the header of the assistant's turn."""
    options: dict[str, Any] = {THINKING_OPTION: thinking, "tools": list(tools) or None}
    try:
        return str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=generate, **options))
    except (TemplateError, TypeError, ValueError) as error:  # A template is a program, and fails like one.
        raise HeadwayError(f"the model's chat template refuses this conversation: {error}") from None


def _takes_system_role(tokenizer: "PreTrainedTokenizerFast") -> bool:
    """Some templates refuse a system message, and some drop it without a word."""
    try:
        return _SYSTEM["content"] in apply_template(tokenizer, [_SYSTEM, QUESTION], generate=True)
    except HeadwayError:
        return False


def _answer_opening(tokenizer: "PreTrainedTokenizerFast") -> str:
    asking = apply_template(tokenizer, [QUESTION], generate=True)
    before_answer = apply_template(tokenizer, [QUESTION, ANSWER], generate=False).rpartition(ANSWER["content"])[0]
    if before_answer.startswith(asking):
        return before_answer.removeprefix(asking)
    # The template opens a thought, and shows none in a finished turn. An empty one is closed in the same spacing.
    thought = _OPEN_THOUGHT.search(asking)
    return f"{thought[1]}</think>{thought[1] * 2}" if thought else ""


def _token_after_answer(tokenizer: "PreTrainedTokenizerFast", following: Chat) -> int | None:
    """Return the first control token that the template puts after an answer, if these messages follow it."""
    text = apply_template(tokenizer, [QUESTION, ANSWER, *following], generate=False)
    closing = tokenizer.encode(text.rpartition(ANSWER["content"])[2], add_special_tokens=False)
    controls = tokenizer.added_tokens_decoder
    return next((token for token in closing if token in controls), None)


def first_chat_format(tokenizer: "PreTrainedTokenizerFast") -> ChatFormat:
    """Return the format of a model or checkpoint of version 1, which stores none: the template as it stands."""
    stop = _token_after_answer(tokenizer, [])
    return ChatFormat(True, "", tokenizer.eos_token_id if stop is None else stop)


def chat_format_of(tokenizer: "PreTrainedTokenizerFast", info: Mapping[str, Any] | None = None) -> ChatFormat:
    """Return the format in which to ask a model. `info` is Headway's notes on it, if Headway tuned it."""
    if not tokenizer.chat_template:
        raise HeadwayError(f"{tokenizer.name_or_path} has no chat template. This needs an instruct model.")
    if info and "chat_format" in info:
        return ChatFormat(**info["chat_format"])
    if info:
        return first_chat_format(tokenizer)
    stop = _token_after_answer(tokenizer, [])
    if stop is None:  # GLM ends a turn only by beginning the next.
        stop = _token_after_answer(tokenizer, [QUESTION])
    if stop is None:
        stop = tokenizer.eos_token_id
    opening = _answer_opening(tokenizer)
    # A space belongs to the answer's first token. Some tokenizers put one before every text.
    adds_space = tokenizer.tokenize("a a") == 2 * tokenizer.tokenize("a")
    spaced_answer = opening.endswith(" ") and not adds_space
    return ChatFormat(_takes_system_role(tokenizer), opening.removesuffix(" "), stop, spaced_answer, shows_content=True)
