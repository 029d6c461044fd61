"""Holding a search to a JSON schema, spelled as the planner's training examples spell it."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer
from transformers import PreTrainedTokenizerFast

# This is how `json.dumps` spells. llguidance's type for these options lacks the last one.
_SPELLING: Any = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "json_allowed_escapes": 'n\\"',
}


class SchemaConstraint:
    """One search's place in a schema's grammar."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def allowed(self) -> np.ndarray:
        """Return a boolean array of the tokens that may come next."""
        return np.frombuffer(self._matcher.compute_logit_bias(), np.uint8) != 0

    def accept(self, token: int) -> list[int]:
        """Take the chosen token, and return the keys and punctuation that must follow, which need no pass each."""
        self._matcher.consume_token(token)
        forced = self._matcher.compute_ff_tokens()
        self._matcher.consume_tokens(forced)
        return forced


class Grammars:
    """Compiles schemas for one model's vocabulary, and keeps the recent ones."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, vocabulary_size: int, stop: int) -> None:
        self._tokenizer = tokenizer
        self._size = max(vocabulary_size, len(tokenizer))
        self._stop = stop
        self._compiled = lru_cache(maxsize=32)(self._compile)

    @cached_property
    def _token_table(self) -> LLTokenizer:
        return from_tokenizer(self._tokenizer, self._size, self._stop)

    def _compile(self, schema: str) -> LLMatcher:
        matcher = LLMatcher(self._token_table, LLMatcher.grammar_from_json_schema(schema, overrides=_SPELLING))
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher

    def constraint(self, schema: str) -> SchemaConstraint:
        """Return a fresh constraint to a JSON schema, which is given as text."""
        return SchemaConstraint(self._compiled(schema).deep_copy())
