"""Choosing a reply by its simulated futures: the progression paper's section 3.3, and successive halving."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from headway.agents.generator import Generator
from headway.agents.settings import Lookahead
from headway.datamodules.schema import Dialogue, Message, Role, text_seed
from headway.models.decoding.search import Search
from headway.models.decoding.tree_cache import TokenTree
from headway.models.decoding.tree_decoder import Job
from headway.models.scoring import History, Scorer, load_scorer
from headway.models.settings import DECODINGS, Sampling


@dataclass
class Rollout:
    messages: list[dict[str, str]] = field(default_factory=list)  # the role and content of each, after the candidate
    score: float | None = None


@dataclass
class Candidate:
    text: str
    score: float | None = None  # the mean of its rollouts' scores; without any, the progression right after it
    drawn: int = 1  # identical candidates are rolled out once
    rounds: int = 0  # of rollouts that it took part in; under a budget, the weaker drop out early
    rollouts: list[Rollout] = field(default_factory=list)


@dataclass
class Decision:
    reply: str
    candidates: list[Candidate]  # the chosen one first
    seconds: float
    tokens: int  # generated, over all beams


class _Deliberation:
    """One decision's work."""

    def __init__(self, planner: "RolloutPlanner", history: History, tree: TokenTree, seed: int) -> None:
        self.generator, self.scorer, self.lookahead = planner.generator, planner.scorer, planner.lookahead
        self.history, self.tree, self.seed = history, tree, (seed, text_seed(history))
        self.searches: list[Search] = []  # holding them keeps their tokens in the tree
        self.started = time.perf_counter()

    @property
    def tokens(self) -> int:
        return sum(search.spent for search in self.searches)

    def speak(
        self, requests: Sequence[tuple[History, Role, Sequence[int]]], halt: Callable[[], bool] | None = None
    ) -> Job[list[Message]]:
        """Empty if it was halted."""
        searches = [self.generator.search(self.tree, h, role, (*self.seed, *key), halt) for h, role, key in requests]
        self.searches += searches
        self.tree.kept = self.searches
        yield searches
        if not all(search.tokens for search in searches):
            return []
        return [self.generator.message(search, request[1]) for search, request in zip(searches, requests, strict=True)]

    def propose(self) -> Job[list[str]]:
        said = yield from self.speak([(self.history, "assistant", (0, i)) for i in range(self.lookahead.candidates)])
        return [message.content for message in said]

    def _after(self, candidate: Candidate, rollout: Rollout | None = None) -> list[Message]:
        return [
            *self.history,
            Message(role="assistant", content=candidate.text),
            *(map(Message.model_validate, rollout.messages) if rollout else ()),
        ]

    def deepen(self, candidates: Sequence[Candidate], halt: Callable[[], bool] | None = None) -> Job[bool]:
        """Add an utterance to each candidate's newest rollouts, or start new ones if those are at full depth."""
        count, depth = self.lookahead.rollouts, self.lookahead.depth
        earlier = candidates[0].rollouts
        anew = not earlier or len(earlier[-1].messages) == depth
        first = len(earlier) if anew else len(earlier) - count
        work = [(c, Rollout() if anew else c.rollouts[first + i], first + i) for c in candidates for i in range(count)]
        level = len(work[0][1].messages)
        role: Role = "assistant" if level % 2 else "user"
        # Every candidate's nth rollout has the same random numbers, which takes some noise out of comparing them.
        said = yield from self.speak([(self._after(c, r), role, (1 + level, number)) for c, r, number in work], halt)
        for (candidate, rollout, _), message in zip(work, said, strict=False):
            candidate.rollouts += [rollout] * anew
            rollout.messages.append({"role": message.role, "content": message.content})
            rollout.score = None
        return bool(said)

    def score(self, candidates: Sequence[Candidate]) -> None:
        bare = [candidate for candidate in candidates if not candidate.rollouts]
        new = [(c, rollout) for c in candidates for rollout in c.rollouts if rollout.score is None]
        values = self.scorer.final_values([*map(self._after, bare), *(self._after(*pair) for pair in new)])
        for scored, value in zip([*bare, *(rollout for _, rollout in new)], values, strict=True):
            scored.score = value  # type: ignore[attr-defined]
        for candidate in candidates:
            if candidate.rollouts:
                candidate.score = fmean(rollout.score or 0 for rollout in candidate.rollouts)
                candidate.rounds += 1

    def _spent(self) -> float:
        return self.tokens if self.lookahead.seconds is None else time.perf_counter() - self.started

    def halve(self, candidates: list[Candidate]) -> Job[None]:
        """Drop the worse half of the candidates, spend a share of the budget on the rest, and repeat."""
        lookahead = self.lookahead
        budget = (lookahead.tokens or 0) if lookahead.seconds is None else lookahead.seconds
        proposed = self._spent()
        self.score(candidates)
        reserve = self._spent() - proposed  # for the last scoring; tokens are not spent on it

        def exhausted() -> bool:
            step = len(candidates) * lookahead.rollouts * self.generator.sampling.beams  # at most, in tokens
            return self._spent() + (step if lookahead.seconds is None else reserve) > budget

        while len(candidates) > 2 or (len(candidates) == 2 and not exhausted()):
            candidates = _best_first(candidates)[: max(2, math.ceil(len(candidates) / 2))]
            share_ends = self._spent() + (budget - self._spent()) / math.ceil(math.log2(len(candidates)))
            levels, before = 0, self._spent()
            # A level goes ahead if, at this round's cost so far, at least half of it fits in the round's share.
            while not exhausted() and self._spent() + (self._spent() - before) / max(1, 2 * levels) < share_ends:
                if not (yield from self.deepen(candidates, exhausted)):
                    break
                levels += 1
            if levels:
                self.score(candidates)
            if not levels or len(candidates) == 2:
                return


def _best_first(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: (-candidate.rounds, -(candidate.score or 0)))


class RolloutPlanner:
    def __init__(self, generator: Generator, scorer: Scorer, lookahead: Lookahead) -> None:
        self.generator, self.scorer, self.lookahead = generator, scorer, lookahead
        self._tree = TokenTree()

    @classmethod
    def load(
        cls,
        generator: str | Path,
        progression: str | Path,
        rollouts: str = "3x3x5",
        sampling: Sampling | None = None,
        int8: bool = False,
    ) -> "RolloutPlanner":
        lookahead = Lookahead.parse(rollouts)
        return cls(
            Generator(generator, sampling or DECODINGS[lookahead.decoding], int8),
            load_scorer(progression, int8),
            lookahead,
        )

    def deciding(
        self, history: History, tree: TokenTree, seed: int = 0, proposals: Sequence[str] | None = None
    ) -> Job[Decision]:
        """Choose among the generator's own candidates, or among `proposals`."""
        work = _Deliberation(self, history, tree, seed)
        texts = list(proposals) if proposals else (yield from work.propose())
        candidates = [Candidate(text, drawn=texts.count(text)) for text in dict.fromkeys(texts)]
        if self.lookahead.has_budget:
            yield from work.halve(candidates)
        elif self.lookahead.candidates > 1 or self.lookahead.depth or proposals:
            for _ in range(self.lookahead.depth):
                yield from work.deepen(candidates)
            work.score(candidates)
        ranked = _best_first(candidates)
        return Decision(ranked[0].text, ranked, time.perf_counter() - work.started, work.tokens)

    def decide(self, messages: Sequence[Message | Mapping[str, Any]], seed: int = 0) -> Decision:
        """Choose the assistant's next message. What it shares with the last call's dialogue is not computed again."""
        history = [Message.model_validate(message) for message in messages]
        return self.generator.decoder.run(self.deciding(history, self._tree, seed))

    def decide_all(
        self, dialogues: Iterable[Dialogue], seed: int = 0, together: bool = True
    ) -> Iterator[tuple[Dialogue, Decision]]:
        """In the order given. Without `together`, each is answered before the next is read."""
        queue = iter(dialogues)
        while group := list(islice(queue, self.dialogues_at_once if together else 1)):
            jobs = [self.deciding(dialogue.messages, TokenTree(), seed) for dialogue in group]
            decisions = dict(self.generator.decoder.run_together(jobs, len(jobs)))
            yield from ((dialogue, decisions[index]) for index, dialogue in enumerate(group))

    @property
    def dialogues_at_once(self) -> int:
        """Enough to fill a pass. A time budget is for one decision alone."""
        lookahead, on_gpu = self.lookahead, self.generator.decoder.network.device.type == "cuda"
        hypotheses = lookahead.candidates * max(1, lookahead.rollouts) * self.generator.sampling.beams
        return 1 if lookahead.seconds is not None else max(1, min(32, (1024 if on_gpu else 96) // hypotheses))
