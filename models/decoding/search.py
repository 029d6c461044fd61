"""The search for one utterance: greedy, sampled, or with beams."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from headway.models.decoding.token_tree import Node, TokenTree
from headway.models.settings import Sampling

# How many of the last tokens match earlier ones, and then how long a guess is, in spare rows of its pass. After a long
# match a guess is mostly right, and worth more rows than are free. After one token it is mostly wrong.
_GUESS_SHARES = {12: 2.0, 6: 1.0, 3: 1.0, 2: 1.0, 1: 0.4}


class Constraint(Protocol):
    """Limits a search to the texts that a grammar allows."""

    def allowed(self) -> np.ndarray:
        """Return a boolean array, at least as long as the vocabulary, of the tokens that may come next."""

    def accept(self, token: int) -> list[int]:
        """Take the chosen token, and return those that must follow it."""


class Hypothesis(NamedTuple):
    """One beam.

    Attributes:
        score: The sum of its tokens' log-probabilities. For a finished one, that is divided by its length.
        text: The prompt and then its tokens, one character a token, because strings can be searched quickly.
        node: Its last token's node. For a finished one, the node before that.
    """

    score: float
    text: str
    node: Node


class Continuation(NamedTuple):
    """A live hypothesis, by its index, with one more token."""

    score: float
    source: int
    token: int


class Sample(NamedTuple):
    """What a model read and wrote for one utterance, as online training needs it.

    Attributes:
        prompt: The tokens that it read.
        tokens: The tokens that it drew. The last is the stop token, unless the limit cut the utterance off.
        log_probability: That of `tokens` under the distribution that they were drawn from, which is the model's at
            the temperature, without the vocabulary's banned tokens. It is None unless `Sampling.is_exact`.
    """

    prompt: Sequence[int]
    tokens: list[int]
    log_probability: float | None


class Search:
    """The state of one utterance while it is generated. `TreeDecoder.step` advances it.

    Without sampling, it ranks, finishes and stops as transformers' `generate` does.

    Args:
        tree: The dialogue's tree, which gains the prompt and each hypothesis.
        seed: Seeds its own random numbers, so that what else is in the batch does not matter.
        halt: Asked before each token whether to give the search up.
        until: A token that ends it too, and stays part of its result.
        must_speak: Forbids it to stop before its first token, even where the vocabulary allows that.

    Attributes:
        live: The hypotheses that go on. It is empty once the search has ended.
        spent: The tokens generated so far, over all beams.
    """

    def __init__(
        self,
        tree: TokenTree,
        prompt: Sequence[int],
        sampling: Sampling,
        seed: Sequence[int] = (0,),
        constraint: Constraint | None = None,
        halt: Callable[[], bool] | None = None,
        until: int | None = None,
        must_speak: bool = False,
    ) -> None:
        self._tree: TokenTree | None = tree
        self._prompt = prompt
        self._prompt_length = len(prompt)
        self.sampling = sampling
        self.constraint = constraint
        self.halt = halt
        self._until = until
        self.must_speak = must_speak
        self.temperature = sampling.temperature + sampling.warming * len(prompt) if sampling.temperature else 0.0
        self.random = np.random.default_rng(list(seed))
        tokens = np.array(prompt, dtype="<u4")
        self.start = Hypothesis(0.0, tokens.tobytes().decode("utf-32-le", "surrogatepass"), tree.grow_prompt(tokens))
        all_beams_start = sampling.compound and self.temperature
        self.live = [self.start] * (sampling.beams if all_beams_start else 1)
        self.finished: list[Hypothesis] = []
        self.spent = 0
        self._stop_token: list[int] = []  # This holds the stop token, once the result has ended with it.

    @property
    def tree(self) -> TokenTree:
        """The tree that it grows in, until it ends."""
        assert self._tree is not None, "The search has ended."
        return self._tree

    @property
    def stopped(self) -> bool:
        """Whether the result ended with the stop token, and not at the limit."""
        return bool(self._stop_token)

    @property
    def length(self) -> int:
        """How many tokens a live search has generated."""
        return len(self.live[0].text) - self._prompt_length

    @property
    def leaves(self) -> list[Node]:
        """The nodes after which it needs scores. Sampled beams can be equal, as all are at the start, and share one."""
        return list(dict.fromkeys([hypothesis.node for hypothesis in self.live]))

    @property
    def tokens(self) -> list[int]:
        """The best hypothesis so far, or the result without its stop token. It is empty if the search was given up."""
        hypotheses = self.live or self.finished
        return list(map(ord, hypotheses[0].text[self._prompt_length :])) if hypotheses else []

    def sample(self) -> Sample:
        """Return exactly what an ended search read and drew."""
        tokens = self.tokens + self._stop_token
        log_probability = self.finished[0].score * len(tokens) if self.sampling.is_exact else None
        return Sample(self._prompt, tokens, log_probability)

    @property
    def can_guess(self) -> bool:
        """Whether it may take several tokens a pass. Where a halted search stops must not depend on the batch."""
        return bool(self.live) and self.sampling.beams == 1 and not self.halt

    def guess(self, spare_rows: int) -> list[Node]:
        """Return a path of tokens that may come next: those that followed the same last tokens earlier in the text."""
        if not (spare_rows and self.can_guess and self.length):
            return []
        _, text, node = self.live[0]
        path = []
        for run, share in _GUESS_SHARES.items():
            found = text.rfind(text[-run:], 0, -1)
            if found >= 0:
                count = min(int(share * spare_rows), self.sampling.max_tokens - self.length - 1)
                for token in text[found + run : found + run + count]:
                    node = self.tree.grow(node, [ord(token)])
                    path.append(node)
                break
        return path

    def repeating_tokens(self, hypothesis: Hypothesis) -> list[int]:
        """Return the tokens that would complete a run of `sampling.no_repeat` tokens for the second time."""
        text = hypothesis.text
        ending = text[1 - self.sampling.no_repeat :]
        tokens = []
        found = text.find(ending, 0, -1)
        while found >= 0:
            tokens.append(ord(text[found + len(ending)]))
            found = text.find(ending, found + 1, -1)
        return tokens

    def abandon(self) -> None:
        """End the search with no result."""
        self._end([])

    def advance(self, continuations: Sequence[Continuation], stop: int) -> None:
        """Take the continuations that were drawn, best first. Finish some, extend others, and end if none can win."""
        beams = self.sampling.beams
        length = self.length + 1
        divisor = length + self._prompt_length if self.sampling.compound else length
        self.spent += len(self.live)
        going_on = []
        for rank, continuation in enumerate(continuations):
            if continuation.token not in (stop, self._until) and length < self.sampling.max_tokens:
                going_on.append(continuation)
            elif rank < beams:
                self._finish(continuation, divisor)

        wants_more = len(self.finished) < beams
        if going_on and (wants_more or going_on[0].score / divisor > self.finished[-1].score):
            room = self.sampling.max_tokens - length
            self.live = [self._extended(continuation, room) for continuation in going_on[:beams]]
        elif self.finished:
            best = self.finished[0]
            if best.text[-1] == chr(stop):
                self._stop_token = [stop]
            self._end([best._replace(text=best.text.removesuffix(chr(stop)))])
        else:
            raise FloatingPointError("The model gives no token a finite score.")

    def _finish(self, continuation: Continuation, divisor: int) -> None:
        source = self.live[continuation.source]
        self.finished.append(
            Hypothesis(continuation.score / divisor, source.text + chr(continuation.token), source.node)
        )
        self.finished.sort(key=lambda hypothesis: -hypothesis.score)
        del self.finished[self.sampling.beams :]

    def _extended(self, continuation: Continuation, room: int) -> Hypothesis:
        score, source, token = continuation
        _, text, node = self.live[source]
        if not self.constraint:
            return Hypothesis(score, text + chr(token), self.tree.grow(node, (token,)))
        added = [token, *self.constraint.accept(token)][:room]
        return Hypothesis(score, text + "".join(map(chr, added)), self.tree.grow(node, added))

    def _end(self, results: list[Hypothesis]) -> None:
        self.live = []
        self.finished = results
        # A tree keeps its searches. If they kept it too, its cache would be held until the next garbage collection.
        self._tree = None
        self.halt = None
