"""Holding a search to a JSON schema, spelled as the planner's training examples spell it."""

from functools import cached_property, lru_cache
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer
from torch import Tensor


class SchemaConstraint:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def restrict(self, logits: Tensor) -> None:
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        logits.masked_fill_((allowed[: logits.shape[1]] == 0).to(logits.device), -torch.inf)

    def accept(self, token: int) -> list[int]:
        """Keys and punctuation that the schema fixes need no pass of their own."""
        self._matcher.consume_token(token)
        forced = self._matcher.compute_ff_tokens()
        self._matcher.consume_tokens(forced)
        return forced


class Grammars:
    def __init__(self, tokenizer: Any, vocabulary: int, stop: int) -> None:
        self._source = tokenizer, max(vocabulary, len(tokenizer)), stop
        self._compiled = lru_cache(maxsize=32)(self._compile)

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        return from_tokenizer(*self._source)

    def _compile(self, schema: str) -> LLMatcher:
        spelling: Any = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
        grammar = LLMatcher.grammar_from_json_schema(schema, overrides=spelling | {"json_allowed_escapes": 'n\\"'})
        matcher = LLMatcher(self._tokenizer, grammar)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher

    def constraint(self, schema: str) -> SchemaConstraint:
        return SchemaConstraint(self._compiled(schema).deep_copy())
