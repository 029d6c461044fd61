"""From a conversation to the token ids of a chat model's own template, for training and for inference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import shared_length
from headway.datamodules.schema import Message
from headway.datamodules.text.chat_format import ANSWER, QUESTION, ChatFormat, apply_template, chat_format_of
from headway.datamodules.text.prompts import AnyPrompt, Chat, Prompt, Tools, instructions_of
from headway.datamodules.text.rendering import Renderer, TooLong
from headway.datamodules.text.tool_use import THOUGHT, TemplateAbilities, standard_tools, used_tool

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


class Exchange(NamedTuple):
    """A chat and the assistant's answer to it, as the template is given them and as token ids.

    Attributes:
        chat: The messages before the answer.
        answer: The assistant's message.
        tools: The descriptions of the tools that it may call.
        thinking: Whether the template is told that the answer has reasoning.
        prompt: The tokens that the model reads.
        target: The tokens that it learns to write after them.
    """

    chat: Chat
    answer: dict[str, Any]
    tools: Tools
    thinking: bool
    prompt: list[int]
    target: list[int]


class ChatRenderer(Renderer):
    """For the planner and responder: the model's own chat template.

    Args:
        chat_format: How the model is asked. With none, that is found by trial.
        system_prompt: The model's own system prompt, for dialogues that bring none.
    """

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerFast",
        context_tokens: int,
        chat_format: ChatFormat | None = None,
        system_prompt: str | None = None,
    ) -> None:
        super().__init__(tokenizer, context_tokens)
        self.format = chat_format or chat_format_of(tokenizer)
        self.system_prompt = system_prompt
        self.abilities = TemplateAbilities.of(tokenizer)

    @property
    def stop_token(self) -> int:
        """The token that ends an answer."""
        return self.format.stop_token

    def target(self, text: str) -> list[int]:
        """Return the tokens that the model writes for an answer that is only text."""
        return [*self.encode(f" {text}" if self.format.spaced_answer else text), self.stop_token]

    def prompt(self, prompt: AnyPrompt) -> tuple[Chat, list[int]]:
        """Return the messages to send and their token ids, with as much recent history as fits."""
        exchange = self._ask(prompt, ANSWER, self.format.answer_opening)
        return exchange.chat, exchange.prompt

    def thought_marks(self) -> tuple[str, list[int]]:
        """Return the text between the generation prompt and a thought, and the tokens between that and the answer."""
        (answer,) = self.abilities.fit([ANSWER | {"reasoning": THOUGHT}])
        asking = apply_template(self.tokenizer, [QUESTION], generate=True, thinking=True)
        whole = apply_template(self.tokenizer, [QUESTION, answer], generate=False, thinking=True)
        before, _, after = whole.partition(THOUGHT)
        return before[len(asking) :], self._tokenize(after.partition(ANSWER["content"])[0])

    def thinking_prompt(self, prompt: AnyPrompt) -> list[int]:
        """Return the token ids after which the model writes its reasoning."""
        opening, _ = self.thought_marks()
        return self._ask(prompt, ANSWER | {"reasoning": THOUGHT}, opening).prompt

    def exchange(self, prompt: AnyPrompt, answer: dict[str, Any]) -> Exchange:
        """Return a training example. `answer` is the assistant's message, which may hold reasoning and tool calls."""
        exchange = self._ask(prompt, answer, self.format.answer_opening)
        is_only_text = exchange.answer.keys() == ANSWER.keys()
        if is_only_text and not exchange.tools and exchange.chat[-1]["role"] == "user":
            return exchange._replace(target=self.target(answer["content"]))

        opening, written = self._as_written(exchange)
        asking = self._apply(exchange, exchange.chat, generate=True) + opening
        if exchange.chat[-1]["role"] == "assistant":  # A template may show the last message unlike the earlier ones.
            whole = self._apply(exchange, [*exchange.chat, exchange.answer], generate=False)
            asking = whole.rpartition(written)[0] or asking
        # The two texts are tokenised as one, since a token may span the place where they meet.
        tokens = self._tokenize(asking + written.rstrip())
        start = self._tokens_of_start(asking, tokens)
        target = tokens[start:]
        if self.stop_token in target:  # The last one ends the answer, since a thought may end with it too.
            target = target[: len(target) - target[::-1].index(self.stop_token)]
        else:
            target += self._ending(exchange)
        return exchange._replace(prompt=tokens[:start], target=target)

    def _apply(self, exchange: Exchange, chat: Chat, generate: bool) -> str:
        return apply_template(self.tokenizer, chat, generate, exchange.tools, exchange.thinking)

    def _tokens_of_start(self, start: str, tokens: list[int]) -> int:
        """Return how many of `tokens` are those with which `start` begins too."""
        return shared_length(np.array(self._tokenize(start)), np.array(tokens))

    def _as_written(self, exchange: Exchange) -> tuple[str, str]:
        """Return what must follow the generation prompt, and then the text that the template writes for the answer.

        A template may show history differently once an answer follows it, so a short stand-in takes its place.
        """
        stand_in = [QUESTION]
        if exchange.chat[-1]["role"] == "tool":
            stand_in += used_tool()
        asking = self._apply(exchange, stand_in, generate=True)
        whole = self._apply(exchange, [*stand_in, exchange.answer], generate=False)
        if whole.startswith(asking):
            opening = ""
            written = whole.removeprefix(asking)
        else:  # The generation prompt begins a thought, which a finished turn does not show.
            opening = self.format.answer_opening
            tokens = self._tokenize(whole)
            written = self.decode(tokens[self._tokens_of_start(asking, tokens) :], tidy_spaces=False)
        if any(call["function"]["name"] not in written for call in exchange.answer.get("tool_calls", ())):
            raise HeadwayError('the model\'s chat template shows tool calls only in a dialogue that lists its "tools"')
        return opening, written

    def _ending(self, exchange: Exchange) -> list[int]:
        """Return what must follow an answer that lacks the stop token. GLM ends a turn only by beginning the next."""
        if "tool_calls" not in exchange.answer:
            return [self.stop_token]
        answered = self._apply(exchange, [QUESTION, ANSWER], generate=False)
        if self.stop_token in self._tokenize(answered.rpartition(ANSWER["content"])[2]):
            return []  # This template does end its turns, and has another token for ending a call.
        call, result = used_tool()
        calling = self._apply(exchange, [QUESTION, call], generate=False)
        return self._tokenize(self._apply(exchange, [QUESTION, call, result], generate=False)[len(calling) :])[:1]

    def _defused(self, value: Any) -> Any:
        """Defuse every text in a JSON value."""
        if isinstance(value, str):
            return self.defuse(value)
        if isinstance(value, dict):
            return {self.defuse(key): self._defused(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._defused(item) for item in value]
        return value

    def _as_trained(self, prompt: Prompt) -> Prompt:
        """Give the agent's prompt the system prompt and the wording that this model knows."""
        return replace(
            prompt,
            system_prompt=prompt.system_prompt or self.system_prompt,
            own_prompt_alone=self.format.own_prompt_alone,
            shows_content=self.format.shows_content,
        )

    def _ask(self, prompt: AnyPrompt, answer: dict[str, Any], opening: str) -> Exchange:
        """Return an exchange without its target, with as much recent history as fits. `opening` ends its prompt."""
        tools: Tools = ()
        if isinstance(prompt, Prompt):
            prompt = self._as_trained(prompt)
            tools = self._defused(standard_tools(prompt.tools))
        thinking = "reasoning" in answer and self.abilities.reasoning_field is not None
        history = prompt.history[len(instructions_of(prompt.history)) :]
        for window in self._chat_windows(history):
            *chat, fitted = self.abilities.fit(self.format.fit(self._defused([*prompt.chat(window), answer])))
            tokens = self._tokenize(apply_template(self.tokenizer, chat, True, tools, thinking) + opening)
            if len(tokens) <= self.context_tokens:
                return Exchange(chat, fitted, tools, thinking, tokens, [])
        raise TooLong(len(tokens), self.context_tokens)

    def _chat_windows(self, history: Sequence[Message]) -> Iterator[Sequence[Message]]:
        """Yield ever shorter histories. None parts a result from its call, or tool use from the question behind it."""

        def whole_windows(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
            for window in self._windows(messages, self.context_tokens):
                if not window or window[0].role != "tool" or window[0] is messages[0]:
                    yield window

        if not history or history[-1].role != "tool":
            yield from whole_windows(history)
            return
        asked = max((index for index, message in enumerate(history) if message.role == "user"), default=0)
        question, *steps = history[asked:]
        yield from takewhile(lambda window: len(window) > len(steps), whole_windows(history))
        yield from ([question, *window] for window in whole_windows(steps) if window)
        # Even the last call's results are too long, so the longest texts lose a quarter at a time.
        last_call = max((index for index, message in enumerate(steps) if message.role != "tool"), default=0)
        kept = [question, *steps[last_call:]]
        limit = max(len(message.content) for message in kept)
        while limit := limit * 3 // 4:
            yield [message.model_copy(update={"content": message.content[:limit]}) for message in kept]
        yield []
