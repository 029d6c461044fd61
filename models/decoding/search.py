"""The search for one utterance: greedy, sampled, or with beams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from headway.models.decoding.tree_cache import Node, TokenTree
from headway.models.settings import Sampling

_GUESS_RUNS = 6, 3, 2  # tokens to match, the longest first


class Constraint(Protocol):
    def restrict(self, logits: Tensor) -> None:
        """Set the logits of the tokens that may not come next to -inf."""

    def accept(self, token: int) -> list[int]:
        """Take the chosen token, and return those that must follow it."""


@dataclass(frozen=True)
class Vocabulary:
    stop: int
    never: Tensor  # token ids
    not_first: Tensor


class Hypothesis(NamedTuple):
    score: float
    tokens: tuple[int, ...]
    node: Node  # of the last token, or for a finished one, of the token before it


def _followers(tokens: Sequence[int], run: int) -> dict[tuple[int, ...], list[int]]:
    """For each run's beginning, the tokens that have ended it."""
    found: dict[tuple[int, ...], list[int]] = {}
    for seen in zip(*(tokens[start:] for start in range(run)), strict=False):
        found.setdefault(seen[:-1], []).append(seen[-1])
    return found


class Search:
    """Without sampling, it ranks, finishes and stops as transformers' `generate` does."""

    def __init__(
        self,
        tree: TokenTree,
        prompt: Sequence[int],
        sampling: Sampling,
        seed: Sequence[int] = (0,),
        constraint: Constraint | None = None,
        halt: Callable[[], bool] | None = None,
    ) -> None:
        self.tree, self.constraint, self.halt = tree, constraint, halt
        self.sampling = sampling
        self.temperature = sampling.temperature and sampling.temperature + sampling.warming * len(prompt)
        self.random = np.random.default_rng(list(seed))  # its own, so that what else is in the batch does not matter
        self.start = Hypothesis(0.0, (), tree.grow(None, prompt))
        self.live = [self.start] * (sampling.beams if sampling.compound and self.temperature else 1)
        self.finished: list[Hypothesis] = []
        self._prompt, self._seen = tuple(prompt), _followers(prompt, sampling.no_repeat)
        self.spent = 0  # tokens generated, over all beams
        self.stopped = False  # the result ends with the stop token, not at the limit

    @property
    def tokens(self) -> list[int]:
        """The result, without its stop token. Empty if the search was halted."""
        return list(self.finished[0].tokens) if self.finished and not self.live else []

    @property
    def width(self) -> int:
        """How many of a hypothesis's likeliest next tokens can matter."""
        sampling = self.sampling
        return (
            sampling.top_k if sampling.temperature else 2 * sampling.beams + sampling.top_k * bool(sampling.no_repeat)
        )

    @property
    def can_guess(self) -> bool:
        """One that may be halted takes a token a pass, so that where it stops does not depend on the batch."""
        return bool(self.live) and self.sampling.beams == 1 and not self.halt

    def guess(self, most: int) -> list[Node]:
        """A path of tokens that may come next: those that followed the same last tokens earlier in the text."""
        if not (most and self.can_guess and (own := self.live[0].tokens)):
            return []
        text = "".join(map(chr, self._prompt + own))  # for a string's fast search
        ends = (found + run for run in _GUESS_RUNS if (found := text.rfind(text[-run:], 0, -1)) >= 0)
        start, path = next(ends, len(text)), [self.live[0].node]
        for token in text[start : start + min(most, self.sampling.max_tokens - len(own) - 1)]:
            path.append(self.tree.grow(path[-1], [ord(token)]))
        return path[1:]

    def abandon(self) -> None:
        self.live, self.finished = [], []

    def _forbid_repeats(self, log_probs: np.ndarray, tokens: np.ndarray, stop: int) -> None:
        before = self.sampling.no_repeat - 1
        for row, hypothesis in enumerate(self.live):
            own = self._prompt[-before:] + hypothesis.tokens
            ending = own[-before:]
            again = [own[i] for i in range(before, len(own)) if own[i - 1] == own[-1] and own[i - before : i] == ending]
            if again := [token for token in again + self._seen.get(ending, []) if token != stop]:
                banned = np.isin(tokens[row], again)
                log_probs[row, banned & np.isfinite(log_probs[row, ~banned]).any()] = -np.inf

    def _scores(self, log_probs: np.ndarray) -> np.ndarray:
        """[hypothesis, next token]: each continuation's score, -inf outside the nucleus."""
        sampling, past = self.sampling, np.array([[hypothesis.score] for hypothesis in self.live])
        if not sampling.temperature:
            return past + log_probs
        tempered = log_probs / self.temperature
        if sampling.top_p < 1:
            shares = np.exp(tempered - tempered.max(1, keepdims=True))
            outside = shares.cumsum(1) - shares >= sampling.top_p * shares.sum(1, keepdims=True)
            outside[:, : min(2, sampling.beams)] = False
            tempered[outside] = -np.inf
        # Dividing the past by a temperature below 1 would make the scores grow without bound.
        return tempered + (past / max(1, self.temperature) if sampling.compound else past)

    def _ranked(self, scores: np.ndarray) -> np.ndarray:
        """The continuations to consider, best first. Adding Gumbel noise draws them without replacement."""
        count = 1 if self.sampling.beams == 1 else 2 * self.sampling.beams
        noisy = scores + self.random.gumbel(size=len(scores)) if self.sampling.temperature else scores
        drawn = np.argsort(-noisy, kind="stable")[:count]
        drawn = drawn[np.isfinite(scores[drawn])]
        return drawn[np.argsort(-scores[drawn], kind="stable")]

    def advance(self, log_probs: np.ndarray, tokens: np.ndarray, stop: int) -> None:
        """Take each live hypothesis's likeliest next tokens, best first."""
        sampling, width = self.sampling, min(self.width, tokens.shape[1])
        log_probs = log_probs[:, :width].astype(float)
        if sampling.no_repeat:
            self._forbid_repeats(log_probs, tokens[:, :width], stop)
        scores = self._scores(log_probs).ravel()
        length = len(self.live[0].tokens) + 1
        divisor = length + (self.start.node.depth + 1 if sampling.compound else 0)
        self.spent += len(self.live)
        continued: list[tuple[float, Hypothesis, int]] = []
        for rank, index in enumerate(self._ranked(scores)):
            source, token, score = self.live[index // width], int(tokens[index // width, index % width]), scores[index]
            if token != stop and length < sampling.max_tokens:
                continued += [(score, source, token)][: sampling.beams - len(continued)]
            elif rank < sampling.beams:
                self.finished.append(Hypothesis(score / divisor, (*source.tokens, token), source.node))
        self.finished = sorted(self.finished, key=lambda hypothesis: -hypothesis.score)[: sampling.beams]
        if continued and (len(self.finished) < sampling.beams or continued[0][0] / divisor > self.finished[-1].score):
            self.live = [self._extended(*continuation) for continuation in continued]
        elif self.finished:
            best = self.finished[0]
            self.stopped = best.tokens[-1] == stop
            self.live, self.finished = [], [best._replace(tokens=best.tokens[:-1]) if self.stopped else best]
        else:
            raise FloatingPointError("The model gives no token a finite score.")

    def _extended(self, score: float, source: Hypothesis, token: int) -> Hypothesis:
        room = self.sampling.max_tokens - len(source.tokens) - 1
        added = [token, *(self.constraint.accept(token) if self.constraint else ())][:room]
        return Hypothesis(score, (*source.tokens, *added), self.tree.grow(source.node, added))
