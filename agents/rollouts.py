"""Choosing a reply by its simulated futures: the progression paper's section 3.3, and successive halving.

Functions that return a `Job` are generators. They yield the searches that they need, and the decoder resumes them when
those have ended, so that many decisions can share each forward pass.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from headway.agents.generator import Generator
from headway.agents.settings import USUAL_ROLLOUTS, Lookahead, Rules
from headway.datamodules.schema import Dialogue, Message, Role, text_seed
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.tree_decoder import Job
from headway.models.scorers.base import Bookmark, History, Scorer
from headway.models.scoring import load_scorer
from headway.models.settings import DECODINGS, Sampling

# About this many hypotheses fill one forward pass: on a GPU or of a small model, and otherwise.
_WIDE_PASS_HYPOTHESES = 1024
_NARROW_PASS_HYPOTHESES = 96
_MAX_DIALOGUES_AT_ONCE = 32


class Guide(NamedTuple):
    """What a planner judges a dialogue by. It is given only what the assistant knows.

    Attributes:
        values: Takes dialogues and the assistant's brief, and says how good each dialogue is. Higher is better.
        is_forecast: Whether the value of an unfinished dialogue is the outcome to be expected of it, so that it can
            be averaged with the values of that dialogue's futures.
    """

    values: Callable[[Sequence[History], str | None], list[float]]
    is_forecast: bool = False


def guide_of(scorer: Scorer | Guide, bookmark: Bookmark | None = None, known: int = 0) -> Guide:
    """Return a progression model's forecast as a guide, or its curve if it has no forecast.

    A `bookmark` stands for the brief and for the first `known` messages of each dialogue, which are not read again.
    """
    if isinstance(scorer, Guide):
        return scorer
    is_forecast = scorer.forecaster is not None
    finals = scorer.final_forecasts if is_forecast else scorer.final_values

    def values(histories: Sequence[History], brief: str | None) -> list[float]:
        return finals([history[known:] for history in histories], after=bookmark or scorer.start(brief))

    return Guide(values, is_forecast)


@dataclass
class Rollout:
    """One simulated future of a candidate.

    Attributes:
        messages: The role and content of each message after the candidate.
        score: The guide's value after the last of them, or None until that is scored.
        ended: Whether the dialogue ends there.
    """

    messages: list[dict[str, str]] = field(default_factory=list)
    score: float | None = None
    ended: bool = False


@dataclass
class Candidate:
    """A reply that the assistant could give.

    Attributes:
        text: The reply. It is empty if the assistant ends the dialogue instead.
        score: What its rollouts and `immediate` say it is worth.
        drawn: How often it was proposed. Identical candidates are rolled out once.
        rounds: How many rounds of rollouts it took part in. Under a budget, the weaker candidates drop out early.
        rollouts: Its simulated futures.
        immediate: The guide's value right after it, where that was needed.
    """

    text: str
    score: float | None = None
    drawn: int = 1
    rounds: int = 0
    rollouts: list[Rollout] = field(default_factory=list)
    immediate: float | None = None


@dataclass
class Decision:
    """A chosen reply, with its rivals and its cost.

    Attributes:
        reply: The best candidate's text.
        candidates: All the candidates, best first.
        seconds: How long the decision took.
        tokens: How many tokens were generated, over all beams.
    """

    reply: str
    candidates: list[Candidate]
    seconds: float
    tokens: int


def _continued(history: History, candidate: Candidate, rollout: Rollout | None = None) -> list[Message]:
    """Return the history, followed by the candidate and then by the rollout's messages."""
    messages = list(history)
    if candidate.text:
        messages.append(Message(role="assistant", content=candidate.text))
    if rollout:
        messages += [Message.model_validate(message) for message in rollout.messages]
    return messages


def _worth(candidate: Candidate, guide: Guide) -> float | None:
    """Combine what is known of a candidate into its score.

    A few futures say little about a reply: each utterance in them moves the forecast about as far as the reply itself
    did, and by chance. The forecast right after the reply has the same expectation, and none of that noise. So it
    counts for as many futures as a future has utterances, and more futures outweigh it. Any other guide's value after
    the reply is no estimate of its value later, and is left out.
    """
    futures = [rollout.score or 0 for rollout in candidate.rollouts]
    if not futures:
        return candidate.immediate
    if not guide.is_forecast:
        return fmean(futures)
    weight = fmean(len(rollout.messages) for rollout in candidate.rollouts)
    return (weight * (candidate.immediate or 0) + sum(futures)) / (weight + len(futures))


def score_candidates(
    scorer: Scorer | Guide, history: History, candidates: Sequence[Candidate], brief: str | None = None
) -> None:
    """Set each candidate's score, with one call to the scorer. What has been scored before is not scored again."""
    guide = guide_of(scorer)
    replies = [
        candidate
        for candidate in candidates
        if candidate.immediate is None and (guide.is_forecast or not candidate.rollouts)
    ]
    futures = [
        (candidate, rollout) for candidate in candidates for rollout in candidate.rollouts if rollout.score is None
    ]
    histories = [_continued(history, candidate) for candidate in replies]
    histories += [_continued(history, candidate, rollout) for candidate, rollout in futures]

    values = guide.values(histories, brief) if histories else []
    for candidate, value in zip(replies, values[: len(replies)], strict=True):
        candidate.immediate = value
    for (_, rollout), value in zip(futures, values[len(replies) :], strict=True):
        rollout.score = value

    for candidate in candidates:
        candidate.score = _worth(candidate, guide)
        if candidate.rollouts:
            candidate.rounds += 1


def best_first(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Sort candidates by the rounds that they lasted, and then by score, as different rounds' scores do not compare."""
    return sorted(candidates, key=lambda candidate: (-candidate.rounds, -(candidate.score or 0)))


class _Utterance(NamedTuple):
    """A message that is to be generated. Its `key` sets its random numbers apart from the decision's others."""

    history: History
    role: Role
    key: tuple[int, int]


class _Deliberation:
    """The work of one decision: proposing candidates, rolling them out, and keeping to the budget."""

    def __init__(
        self,
        planner: "RolloutPlanner",
        history: History,
        tree: TokenTree,
        seed: Sequence[int],
        brief: str | None,
        rules: Rules | None,
    ) -> None:
        self.generator = planner.generator
        self.scorer = planner.scorer
        self.lookahead = planner.lookahead
        self.history = history
        self.tree = tree
        self.seed = seed
        self.brief = brief
        self.rules = rules
        self.level = 0  # How many utterances the newest rollouts have, or 0 once they are complete.
        self._shown_brief = self.generator.brief("assistant", brief)
        self.searches: list[Search] = []  # Holding the searches keeps their tokens in the tree.
        self.started = time.perf_counter()
        self._scoring_cost = 0.0  # A time budget keeps this much back for the last scoring.

    @property
    def tokens(self) -> int:
        """The tokens generated so far, over all beams."""
        return sum(search.spent for search in self.searches)

    @property
    def seconds(self) -> float:
        """The time taken so far."""
        return time.perf_counter() - self.started

    def _generate(
        self, utterances: Sequence[_Utterance], halt: Callable[[], bool] | None = None, may_end: bool = True
    ) -> Job[list[Message]]:
        """Return a message for each utterance, or none at all if `halt` stopped any of them.

        Both sides are written with the assistant's brief, since that is all it has to imagine the user with.
        """
        searches = [
            self.generator.search(self.tree, history, role, (*self.seed, *key), self._shown_brief, halt, may_end)
            for history, role, key in utterances
        ]
        self.searches += searches
        self.tree.kept = self.searches
        yield searches
        if not all(search.finished for search in searches):
            return []
        return [
            self.generator.message(search, utterance.role)
            for search, utterance in zip(searches, utterances, strict=True)
        ]

    def propose(self) -> Job[list[str]]:
        """Generate the candidates' texts. Only in a dialogue that is played by rules may one be to end it."""
        count = self.lookahead.candidates
        utterances = [_Utterance(self.history, "assistant", key=(0, number)) for number in range(count)]
        messages = yield from self._generate(utterances, may_end=self.rules is not None)
        return [message.content for message in messages]

    def score(self, candidates: Sequence[Candidate]) -> None:
        """Bring the candidates' scores up to date."""
        assert self.scorer is not None, "Only a planner that takes its first reply can do without a scorer."
        score_candidates(self.scorer, self.history, candidates, self.brief)

    def _ends(self, text: str, turns: int) -> bool:
        """Say whether the dialogue is over after a turn with this text, which is the last of so many from now."""
        if self.rules is None:
            return not text
        return self.rules.ends_with(text) or turns >= self.rules.limit

    def deepen(self, candidates: Sequence[Candidate], halt: Callable[[], bool] | None = None) -> Job[bool]:
        """Add an utterance to each candidate's newest rollouts, or start new rollouts if those are complete.

        Returns:
            Whether that was done. If `halt` stopped it, or no candidate has a future, all are left as they were.
        """
        count = self.lookahead.rollouts
        anew = self.level == 0
        # The candidates advance in step, so the first one's rollouts show where all of them stand.
        first_number = len(candidates[0].rollouts) - (0 if anew else count)
        role: Role = "assistant" if self.level % 2 else "user"

        newest = []
        growing: list[Rollout] = []
        utterances = []
        for candidate in candidates:
            rollouts = candidate.rollouts[first_number:]
            if anew:
                rollouts = [Rollout(ended=self._ends(candidate.text, turns=1)) for _ in range(count)]
            newest.append(rollouts)
            for number, rollout in enumerate(rollouts, start=first_number):
                if not rollout.ended:
                    growing.append(rollout)
                    # Every candidate's nth rollout has the same random numbers, which makes comparing them less noisy.
                    key = (1 + self.level, number)
                    utterances.append(_Utterance(_continued(self.history, candidate, rollout), role, key))
        if not utterances and anew:
            return False
        if not utterances:  # Only candidates that have dropped out had rollouts that went on.
            self.level = 0
            return (yield from self.deepen(candidates, halt))

        messages = yield from self._generate(utterances, halt)
        if not messages:
            return False
        for candidate, rollouts in zip(candidates, newest, strict=True):
            candidate.rollouts[first_number:] = rollouts
        for rollout, message in zip(growing, messages, strict=True):
            if message.content:
                rollout.messages.append({"role": message.role, "content": message.content})
                rollout.score = None
            rollout.ended = self._ends(message.content, turns=1 + len(rollout.messages))
        self.level += 1
        if self.level == self.lookahead.depth or all(rollout.ended for rollout in growing):
            self.level = 0
        return True

    def roll_out(self, candidates: Sequence[Candidate]) -> Job[None]:
        """Give each candidate one set of complete rollouts."""
        while (yield from self.deepen(candidates)) and self.level:
            pass

    def halve(self, candidates: list[Candidate]) -> Job[None]:
        """Drop the worse half of the candidates, spend a share of the budget on the rest, and repeat."""
        before_scoring = self._spent()
        self.score(candidates)
        self._scoring_cost = self._spent() - before_scoring

        while len(candidates) > 2 or (len(candidates) == 2 and not self._exhausted(len(candidates))):
            survivors = max(2, math.ceil(len(candidates) / 2))
            candidates = best_first(candidates)[:survivors]
            levels = yield from self._spend_round(candidates)
            if not levels:
                return
            self.score(candidates)
            if len(candidates) == 2:
                return

    def _spend_round(self, candidates: Sequence[Candidate]) -> Job[int]:
        """Deepen the rollouts within one round's share of the budget, and return how many levels were added."""
        rounds_left = math.ceil(math.log2(len(candidates)))
        round_start = self._spent()
        round_end = round_start + (self._budget() - round_start) / rounds_left
        exhausted = partial(self._exhausted, len(candidates))
        levels = 0
        while not exhausted():
            # A level goes ahead if, at this round's cost so far, at least half of it fits in the round's share.
            spent = self._spent()
            half_a_level = (spent - round_start) / max(1, 2 * levels)
            if spent + half_a_level >= round_end:
                break
            deepened = yield from self.deepen(candidates, halt=exhausted)
            if not deepened:
                break
            levels += 1
        return levels

    def _budget(self) -> float:
        """Return the budget in its own unit, seconds or tokens."""
        if self.lookahead.seconds is not None:
            return self.lookahead.seconds
        return self.lookahead.tokens or 0

    def _spent(self) -> float:
        """Return the cost so far, in the budget's unit."""
        return self.tokens if self.lookahead.seconds is None else self.seconds

    def _exhausted(self, candidate_count: int) -> bool:
        """Say whether going on with this many candidates could overrun the budget."""
        if self.lookahead.seconds is not None:
            return self.seconds + self._scoring_cost > self._budget()
        # Scoring costs no tokens, but the next step may generate one for every beam of every rollout.
        next_step = candidate_count * self.lookahead.rollouts * self.generator.sampling.beams
        return self.tokens + next_step > self._budget()


class RolloutPlanner:
    """Chooses the assistant's reply: a generator proposes candidates and plays them on, and a scorer judges the ends.

    The scorer is a progression model, or any other `Guide`. The mode "none" needs no scorer.

    Example:
        planner = RolloutPlanner.load("checkpoints/generator/small", "checkpoints/progression/best", "2x2x3")
        reply = planner.decide([{"role": "user", "content": "Why should I give?"}]).reply
    """

    def __init__(self, generator: Generator, scorer: Scorer | Guide | None, lookahead: Lookahead) -> None:
        self.generator = generator
        self.scorer = scorer
        self.lookahead = lookahead
        self._tree = TokenTree()

    @classmethod
    def load(
        cls,
        generator: str | Path,
        progression: str | Path | None = None,
        rollouts: str | None = None,
        sampling: Sampling | None = None,
        int8: bool = False,
    ) -> "RolloutPlanner":
        """Make a planner from trained models.

        Args:
            generator: The generator's run, folder or Hub id.
            progression: The progression model's run, folder or Hub id. Without one, the first reply is taken.
            rollouts: How far to look ahead, in a form that `Lookahead.parse` reads. The default is 3x3x5.
            sampling: How to decode. The default depends on `rollouts`.
            int8: Whether to quantise both models.
        """
        lookahead = Lookahead.chosen(rollouts, USUAL_ROLLOUTS, has_scorer=progression is not None)
        sampling = sampling or DECODINGS[lookahead.decoding]
        speaker = Generator(generator, sampling, int8)
        scorer = None if progression is None else load_scorer(progression, int8)
        return cls(speaker, scorer, lookahead)

    def deciding(
        self,
        history: History,
        tree: TokenTree,
        seed: int | Sequence[int] = 0,
        proposals: Sequence[str] | None = None,
        brief: str | None = None,
        rules: Rules | None = None,
    ) -> Job[Decision]:
        """Return the job of making one decision, for the generator's decoder to run.

        Args:
            history: The dialogue so far.
            tree: The dialogue's token tree. What it holds from earlier turns is not computed again.
            seed: Fixes the random numbers. A single number does so together with the history's text.
            proposals: The replies to choose among. Without any, the generator proposes its own.
            brief: The assistant's private brief.
            rules: When the dialogue ends, counting from this reply. No rollout goes on after that.
        """
        lookahead = self.lookahead
        if isinstance(seed, int):
            seed = self.seed_by_text(history, seed)
        deliberation = _Deliberation(self, history, tree, seed, brief, rules)
        if proposals:
            texts = list(proposals)
        else:
            texts = yield from deliberation.propose()
        candidates = [Candidate(text, drawn=texts.count(text)) for text in dict.fromkeys(texts)]

        if lookahead.has_budget:
            yield from deliberation.halve(candidates)
        elif lookahead.ranks or proposals:
            if lookahead.depth:
                yield from deliberation.roll_out(candidates)
            deliberation.score(candidates)
        ranked = best_first(candidates)
        return Decision(ranked[0].text, ranked, deliberation.seconds, deliberation.tokens)

    def seed_by_text(self, history: History, seed: int) -> tuple[int, int]:
        """Return the seed of a decision whose random numbers follow from what has been said."""
        return seed, text_seed(self.generator.masked(history))

    def decide(
        self, messages: Sequence[Message | Mapping[str, Any]], seed: int = 0, brief: str | None = None
    ) -> Decision:
        """Choose the assistant's next message. What it shares with the last call's dialogue is not computed again."""
        history = [Message.model_validate(message) for message in messages]
        return self.generator.decoder.run(self.deciding(history, self._tree, seed, brief=brief))

    def decide_all(
        self, dialogues: Iterable[Dialogue], seed: int = 0, together: bool = True
    ) -> Iterator[tuple[Dialogue, Decision]]:
        """Yield each dialogue with its decision, in the order given.

        With `together`, dialogues share each forward pass. Without it, each is answered before the next is read.
        """
        remaining = iter(dialogues)
        group_size = self.dialogues_at_once if together else 1
        while group := list(islice(remaining, group_size)):
            jobs = [
                self.deciding(dialogue.messages, TokenTree(), seed, brief=dialogue.brief("assistant"))
                for dialogue in group
            ]
            decisions = dict(self.generator.decoder.run_together(jobs, len(jobs)))
            for index, dialogue in enumerate(group):
                yield dialogue, decisions[index]

    @property
    def dialogues_at_once(self) -> int:
        """How many dialogues it takes to fill a forward pass."""
        lookahead = self.lookahead
        if lookahead.seconds is not None:  # A time budget is for one decision alone.
            return 1
        is_wide = self.generator.decoder.gains_by_wide_passes
        hypotheses_a_pass = _WIDE_PASS_HYPOTHESES if is_wide else _NARROW_PASS_HYPOTHESES
        hypotheses_a_dialogue = lookahead.candidates * max(1, lookahead.rollouts) * self.generator.sampling.beams
        return max(1, min(_MAX_DIALOGUES_AT_ONCE, hypotheses_a_pass // hypotheses_a_dialogue))
