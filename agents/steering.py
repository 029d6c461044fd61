"""Steering the agent by a progression model: it sees its curve, and its plans are chosen by lookahead."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from headway.agents.rollouts import Candidate, RolloutPlanner, best_first, score_candidates
from headway.models.decoding.token_tree import TokenTree
from headway.models.scorers.base import History, Scorer


@dataclass
class SteeringState:
    """What steering keeps of one dialogue between turns.

    Attributes:
        values: The progression after each message.
        states: The global dialogue state after each message, each of shape [state size].
        tree: The generator's keys and values, so that a turn's rollouts compute only what is new.
    """

    values: list[float] = field(default_factory=list)
    states: list[np.ndarray] = field(default_factory=list)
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
        del state.values[stored:]
        del state.states[stored:]
        new_lengths = range(len(state.values) + 1, len(history) + 1)
        if len(new_lengths) > 2:  # The dialogue has just been opened, so it is scored whole.
            traces = self.scorer.trace([history])
        else:
            traces = self.scorer.trace([history[:length] for length in new_lengths], ends_only=True)
        values = [float(value) for trace in traces for value in trace.values]
        dialogue_states = [row for trace in traces for row in trace.states]
        state.values += values[-len(new_lengths) :]
        state.states += dialogue_states[-len(new_lengths) :]

    def rank(self, state: SteeringState, history: History, replies: Sequence[str], seed: int) -> list[Candidate]:
        """Return the distinct replies with their scores, best first. Given none, the generator proposes its own."""
        if self.planner:
            job = self.planner.deciding(history, state.tree, seed, replies)
            return self.planner.generator.decoder.run(job).candidates
        candidates = [Candidate(text) for text in dict.fromkeys(replies)]
        score_candidates(self.scorer, history, candidates)
        return best_first(candidates)
