"""Steering the agent by a progression model: it sees its curve, and its plans are chosen by lookahead."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from headway.agents.rollouts import Candidate, RolloutPlanner
from headway.datamodules.schema import Message
from headway.models.decoding.tree_cache import TokenTree
from headway.models.scoring import History, Scorer


@dataclass
class Course:
    """What is kept of one dialogue between turns."""

    values: list[float] = field(default_factory=list)
    states: list[np.ndarray] = field(default_factory=list)
    tree: TokenTree = field(default_factory=TokenTree)


@dataclass
class Steering:
    """Without a `planner`, each reply is scored by the progression right after it."""

    scorer: Scorer
    candidates: int = 3
    planner: RolloutPlanner | None = None

    def start(self) -> Course:
        return Course()

    def follow(self, course: Course, history: History, stored: int) -> None:
        """Score the messages that the course lacks. Past the `stored` ones, it may hold a turn that failed."""
        del course.values[stored:], course.states[stored:]
        ends = range(len(course.values) + 1, len(history) + 1)
        traces = self.scorer.trace([history]) if len(ends) > 2 else self.scorer.trace([history[:e] for e in ends], True)
        values, states = ([row for trace in traces for row in trace[part]][-len(ends) :] for part in (0, 1))
        course.values += map(float, values)
        course.states += states

    def rank(self, course: Course, history: History, replies: Sequence[str], seed: int) -> list[Candidate]:
        """Best first. With no `replies`, the generator proposes its own."""
        if self.planner:
            job = self.planner.deciding(history, course.tree, seed, replies)
            return self.planner.generator.decoder.run(job).candidates
        texts = list(dict.fromkeys(replies))
        values = self.scorer.final_values([[*history, Message(role="assistant", content=text)] for text in texts])
        return sorted(map(Candidate, texts, values), key=lambda candidate: -(candidate.score or 0))
