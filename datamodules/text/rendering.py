"""From text to the token ids that a model reads. Training and inference both come through here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message, Side, on_stage

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

SPEAKER_TOKENS = {"user": "<|user|>", "assistant": "<|assistant|>"}
SPEAKER_NAMES = {"user": "User", "assistant": "Assistant", "system": "Context"}
# Old history is dropped this many turns at a time, so that neighbouring turns keep a common prefix.
DROP_TURNS = 8
_TOKENISED_AT_ONCE = 64
_ZERO_WIDTH_SPACE = "\u200b"


def transcript_of(messages: Sequence[Message]) -> str:
    """Write one line a message, so that no text can pose as another speaker's. Tool use is left out."""
    lines = [f"{SPEAKER_NAMES[message.role]}: {' '.join(message.content.split())}" for message in on_stage(messages)]
    return "\n".join(lines)


class TooLong(HeadwayError):
    """A prompt does not fit the context even with no history. `tokens` is its length then."""

    def __init__(self, tokens: int, limit: int) -> None:
        super().__init__(
            f"the instructions, tools, memory and plan alone take {tokens} tokens, but data.context_tokens is {limit}"
        )
        self.tokens = tokens


class Renderer:
    """What all renderers share: tokenising users' text safely, and cutting a history down to the context.

    Attributes:
        encode: Returns a text's token ids, with no control token among them. Callers must not change the list.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerFast", context_tokens: int) -> None:
        self.tokenizer = tokenizer
        self.context_tokens = context_tokens
        special = set(tokenizer.all_special_tokens)
        added = [token.content for token in tokenizer.added_tokens_decoder.values()]
        controls = [text for text in added if len(text) > 1 and (text[0] in "<[" or text in special)]
        matches_nothing = "(?!)"
        self._controls = re.compile("|".join(map(re.escape, controls)) or matches_nothing)
        self.encode = lru_cache(maxsize=4096)(self._encode)

    def defuse(self, text: str) -> str:
        """Break up any control token that a user typed, with a zero-width space, so that it stays text."""
        return self._controls.sub(lambda found: found[0][0] + _ZERO_WIDTH_SPACE + found[0][1:], text)

    def decode(self, tokens: Iterable[int], tidy_spaces: bool | None = None) -> str:
        """Return the text of token ids. By default, the tokenizer decides whether spaces before punctuation go."""
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=tidy_spaces))

    def _tokenize(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _encode(self, text: str) -> list[int]:
        return self._tokenize(self.defuse(text))

    def _windows(self, history: Sequence[Message], budget: int) -> Iterator[Sequence[Message]]:
        """Yield ever shorter ends of the history, from the longest that may fit `budget` down to nothing."""
        earliest = len(history)
        used = 0
        while earliest > 0:
            used += len(self.encode(history[earliest - 1].content))
            if used > budget:
                break
            earliest -= 1
        for start in range(earliest, len(history)):
            if start % DROP_TURNS == 0 or len(history) - start <= DROP_TURNS:
                yield history[start:]
        if history:  # Even the last message alone is too long, so it loses a quarter at a time.
            text = history[-1].content
            while text := text[len(text) // 4 + 1 :]:
                yield [history[-1].model_copy(update={"content": text})]
        yield []


class TranscriptRenderer(Renderer):
    """For encoders: one "Speaker: text" line a message."""

    def transcript(self, messages: Sequence[Message]) -> str:
        """Return the text that the encoder reads."""
        return self.defuse(transcript_of(messages))

    def _wrap(self, tokens: list[int]) -> list[int]:
        return [self.tokenizer.cls_token_id, *tokens, self.tokenizer.sep_token_id]

    def _closing_text(self, messages: Sequence[Message]) -> str:
        start = len(messages)
        words = 0
        while start > 0 and words <= self.context_tokens:  # A word is at least a token, so no more need tokenising.
            start -= 1
            words += 1 + len(messages[start].content.split())
        return self.transcript(messages[start:])

    def endings(self, dialogues: Iterable[Sequence[Message]]) -> list[list[int]]:
        """Return each dialogue's last tokens, since its end is where the outcome shows."""
        room = self.context_tokens - 2
        texts = map(self._closing_text, dialogues)
        rows = []
        while batch := list(islice(texts, _TOKENISED_AT_ONCE)):  # The tokenizer spreads a batch over all the cores.
            encoded = self.tokenizer(batch, add_special_tokens=False, return_attention_mask=False, verbose=False)
            rows += [self._wrap(tokens[-room:]) for tokens in encoded["input_ids"]]
        return rows

    def ending(self, messages: Sequence[Message]) -> list[int]:
        """Return one dialogue's last tokens."""
        return self.endings([messages])[0]

    def passages(self, messages: Sequence[Message]) -> list[list[int]]:
        """Return the whole dialogue, in as few parts of near-equal length as fit."""
        tokens = self._tokenize(self.transcript(messages))
        parts = -(-len(tokens) // (self.context_tokens - 2))
        return [self._wrap(tokens[len(tokens) * i // parts : len(tokens) * (i + 1) // parts]) for i in range(parts)]


class Brief(NamedTuple):
    """One side's private brief."""

    side: Side
    text: str


def brief_of(side: Side, text: str | None) -> Brief | None:
    """Return a side's brief, or None if there is no text."""
    return Brief(side, text) if text else None


class SpeakerRenderer(Renderer):
    """For the rollout generator: each turn is its speaker's token, its text and the end-of-text token.

    A brief comes first, between two of its side's tokens. A turn without text ends the dialogue.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerFast", context_tokens: int) -> None:
        super().__init__(tokenizer, context_tokens)
        ids = tokenizer.get_vocab()
        self._speakers = {role: ids[text] for role, text in SPEAKER_TOKENS.items() if text in ids}
        self._end_of_turn: int = tokenizer.eos_token_id

    def target(self, text: str) -> list[int]:
        """Return the tokens that the generator writes for a turn."""
        return [*self.encode(text), self._end_of_turn]

    def prompt(
        self, history: Sequence[Message], role: str, at_most: int | None = None, brief: Brief | None = None
    ) -> list[int]:
        """Return what precedes the text of `role`'s next turn, within the context and within `at_most` tokens.

        Old turns are dropped to make room, and the brief never is.
        """
        budget = min(self.context_tokens, at_most or self.context_tokens)
        opening = []
        if brief:
            opening = [self._speakers[brief.side], *self.encode(brief.text), self._speakers[brief.side]]
        if len(opening) >= budget:
            raise HeadwayError(
                f"a brief takes {len(opening)} tokens, and the generator has room for {budget - 1} before a turn. "
                "Shorten it, or train with a higher data.context_tokens"
            )
        for window in self._windows(history, budget - len(opening)):
            tokens = list(opening)
            for turn in window:
                tokens.append(self._speakers[turn.role])
                tokens += self.target(turn.content)
            if len(tokens) < budget:
                break
        return [*tokens, self._speakers[role]]
