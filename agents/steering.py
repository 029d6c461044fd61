"""Steering the agent by a progression model: it sees its curve, and its plans are chosen by lookahead."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from headway.agents.rollouts import Candidate, RolloutPlanner, best_first, score_candidates
from headway.models.decoding.token_tree import TokenTree
from headway.models.scorers.base import Bookmark, History, Scorer


@dataclass
class SteeringState:
    """What steering keeps of one dialogue between turns.

    Attributes:
        values: The progression after each message.
        states: The global dialogue state after each message, each of shape [state size].
        forecasts: The expected outcome after each message, if the model has a forecast.
        bookmarks: Places from which the model can read on, by the number of messages before them.
        tree: The generator's keys and values, so that a turn's rollouts compute only what is new.
    """

    values: list[float] = field(default_factory=list)
    states: list[np.ndarray] = field(default_factory=list)
    forecasts: list[float] = field(default_factory=list)
    bookmarks: dict[int, Bookmark] = field(default_factory=lambda: {0: Bookmark()})
    tree: TokenTree = field(default_factory=TokenTree)


@dataclass
class Steering:
    """Follows a dialogue's progression, and ranks the replies that the agent proposes.

    Attributes:
        scorer: The progression model.
        candidates: How many replies the agent proposes each turn.
        planner: Simulates each reply's futures. Without it, a reply is scored by the progression right after it.
    """

    scorer: Scorer
    candidates: int = 3
    planner: RolloutPlanner | None = None

    def start(self) -> SteeringState:
        """Return the state of a dialogue that has no messages yet."""
        return SteeringState()

    def follow(self, state: SteeringState, history: History, stored: int) -> None:
        """Score the messages of `history` that the state lacks.

        Only the first `stored` messages are certain. Whatever the state holds beyond them is of a turn that failed.
        """
        start = max(length for length in state.bookmarks if length <= stored)
        bookmark = state.bookmarks[start]
        reading, next_bookmark = self.scorer.follow(history[start:], bookmark)
        state.bookmarks = {0: Bookmark(), start: bookmark, len(history): next_bookmark}
        state.values[start:] = reading.trace.values.tolist()
        state.states[start:] = reading.trace.states
        state.forecasts[start:] = reading.forecast.expected.tolist() if reading.forecast else []

    def rank(self, state: SteeringState, history: History, replies: Sequence[str], seed: int) -> list[Candidate]:
        """Return the distinct replies with their scores, best first. Given none, the generator proposes its own."""
        if self.planner:
            job = self.planner.deciding(history, state.tree, seed, replies)
            return self.planner.generator.decoder.run(job).candidates
        candidates = [Candidate(text) for text in dict.fromkeys(replies)]
        score_candidates(self.scorer, history, candidates)
        return best_first(candidates)
