"""From text to the token ids a model reads. Training and inference both come through here."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message
from headway.datamodules.text.prompts import AnyPrompt, Chat

SPEAKER_TOKENS = {"user": "<|user|>", "assistant": "<|assistant|>"}
SPEAKER_NAMES = {"user": "User", "assistant": "Assistant", "system": "Context"}
# Old history is dropped this many turns at a time, so that neighbouring turns keep a common prefix.
DROP_TURNS = 8
TEMPLATE_OPTIONS = {"enable_thinking": False}


def transcript_of(messages: Sequence[Message]) -> str:
    """One line a message, so that no text can pose as another speaker's."""
    return "\n".join(f"{SPEAKER_NAMES[message.role]}: {' '.join(message.content.split())}" for message in messages)


class TooLong(HeadwayError):
    def __init__(self, tokens: int, limit: int) -> None:
        super().__init__(
            f"the instructions, memory and plan alone take {tokens} tokens, but data.context_tokens is {limit}"
        )
        self.tokens = tokens


class Renderer:
    def __init__(self, tokenizer: Any, context_tokens: int) -> None:
        self.tokenizer = tokenizer
        self.context_tokens = context_tokens
        added = [token.content for token in tokenizer.added_tokens_decoder.values()]
        controls = [
            text for text in added if len(text) > 1 and (text[0] in "<[" or text in tokenizer.all_special_tokens)
        ]
        self._controls = re.compile("|".join(map(re.escape, controls)) or "(?!)")
        self.encode = lru_cache(maxsize=4096)(self._encode)

    def defuse(self, text: str) -> str:
        """Break up any control token that a user typed, with a zero-width space, so that it stays text."""
        return self._controls.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)

    def _tokenize(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _encode(self, text: str) -> list[int]:
        return self._tokenize(self.defuse(text))

    def _windows(self, history: Sequence[Message], budget: int) -> Iterator[Sequence[Message]]:
        """Ever shorter ends of the history, from the longest that may fit `budget` down to part of its last turn."""
        start, used = len(history), 0
        while start > 0 and (used := used + len(self.encode(history[start - 1].content))) <= budget:
            start -= 1
        while start < len(history):
            if start % DROP_TURNS == 0 or len(history) - start <= DROP_TURNS:
                yield history[start:]
            start += 1
        for last in history[-1:]:
            text = last.content
            while text := text[len(text) // 4 + 1 :]:
                yield [last.model_copy(update={"content": text})]
        yield []


class TranscriptRenderer(Renderer):
    """For encoders: one "Speaker: text" line a message."""

    def transcript(self, messages: Sequence[Message]) -> str:
        return self.defuse(transcript_of(messages))

    def _wrap(self, tokens: list[int]) -> list[int]:
        return [self.tokenizer.cls_token_id, *tokens, self.tokenizer.sep_token_id]

    def ending(self, messages: Sequence[Message]) -> list[int]:
        """The dialogue's last tokens: its end is where the outcome shows."""
        start, words = len(messages), 0
        while start > 0 and words <= self.context_tokens:  # a word is at least a token
            start -= 1
            words += 1 + len(messages[start].content.split())
        return self._wrap(self._tokenize(self.transcript(messages[start:]))[2 - self.context_tokens :])

    def passages(self, messages: Sequence[Message]) -> list[list[int]]:
        """The whole dialogue, in as few parts of near-equal length as fit."""
        tokens = self._tokenize(self.transcript(messages))
        parts = -(-len(tokens) // (self.context_tokens - 2))
        return [self._wrap(tokens[len(tokens) * i // parts : len(tokens) * (i + 1) // parts]) for i in range(parts)]


class SpeakerRenderer(Renderer):
    """For the rollout generator: each turn is its speaker's token, its text and the end-of-text token."""

    def _speaker(self, role: str) -> int:
        return self.tokenizer.convert_tokens_to_ids(SPEAKER_TOKENS[role])

    def target(self, text: str) -> list[int]:
        return [*self.encode(text), self.tokenizer.eos_token_id]

    def prompt(self, history: Sequence[Message], role: str, at_most: int | None = None) -> list[int]:
        """What precedes the text of `role`'s next turn."""
        budget = min(self.context_tokens, at_most or self.context_tokens)
        for window in self._windows(history, budget):
            tokens = [token for turn in window for token in (self._speaker(turn.role), *self.target(turn.content))]
            if len(tokens) < budget:
                break
        return [*tokens, self._speaker(role)]


class ChatRenderer(Renderer):
    """For the planner and responder: the model's own chat template."""

    def __init__(self, tokenizer: Any, context_tokens: int) -> None:
        super().__init__(tokenizer, context_tokens)
        if not tokenizer.chat_template:
            raise HeadwayError(f"{tokenizer.name_or_path} has no chat template. A planner needs an instruct model.")
        answered = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "ANSWER"}]
        closing = self._tokenize(self._apply_template(answered, generate=False).rpartition("ANSWER")[2])
        self.stop_token = next((t for t in closing if t in tokenizer.added_tokens_decoder), tokenizer.eos_token_id)

    def _apply_template(self, chat: Chat, generate: bool = True) -> str:
        return self.tokenizer.apply_chat_template(
            chat, tokenize=False, add_generation_prompt=generate, **TEMPLATE_OPTIONS
        )

    def target(self, text: str) -> list[int]:
        return [*self.encode(text), self.stop_token]

    def prompt(self, prompt: AnyPrompt) -> tuple[Chat, list[int]]:
        """The messages to send and their token ids, with as much recent history as fits."""
        instructions = sum(1 for _ in takewhile(lambda message: message.role == "system", prompt.history))
        for window in self._windows(prompt.history[instructions:], self.context_tokens):
            chat = [{**message, "content": self.defuse(message["content"])} for message in prompt.chat(window)]
            tokens = self._tokenize(self._apply_template(chat))
            if len(tokens) <= self.context_tokens:
                return chat, tokens
        raise TooLong(len(tokens), self.context_tokens)
