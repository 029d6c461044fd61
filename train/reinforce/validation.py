"""Measuring played dialogues, comparing them with the starting model's, and telling whether language has collapsed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from headway.agents.environments.language import mean_words, replies_in, variety
from headway.agents.environments.loop import Played
from headway.models.families.base import Metrics
from headway.train.reinforce.settings import MethodSettings

# Gibberish is varied, and not every environment has people's turns. But the starting model finds it this much stranger
# than its own replies.
MAX_REPLY_PERPLEXITY = 4.0


class Result(NamedTuple):
    """What is measured of one dialogue. Unlike the dialogue, it can be sent to other processes.

    Attributes:
        scenario: Its scenario's id.
        figures: Its `outcome`, the assistant's `turns`, and whatever else the environment says of it.
        replies: What the assistant said.
    """

    scenario: str
    figures: Metrics
    replies: list[str]

    @classmethod
    def of(cls, played: Played) -> "Result":
        """Measure a dialogue that has its outcome."""
        figures = played.figures
        figures["turns"] = sum(turn.side == "assistant" for turn in played.turns)
        return cls(played.scenario.id, figures, replies_in([played]))


def measure(results: Sequence[Result], weights: Sequence[float] | None = None) -> Metrics:
    """Return the mean of each of the dialogues' figures, and the `variety` and mean `words` of their replies."""
    means = {name: fmean([result.figures[name] for result in results], weights) for name in results[0].figures}
    replies = [reply for result in results for reply in result.replies]
    return {"outcome": means["outcome"], **means, "variety": variety(replies), "words": mean_words(replies)}


def outcomes_by_scenario(results: Sequence[Result]) -> dict[str, float]:
    """Return each scenario's mean outcome, by its id."""
    outcomes = defaultdict(list)
    for result in results:
        outcomes[result.scenario].append(result.figures["outcome"])
    return {scenario: fmean(values) for scenario, values in outcomes.items()}


class Score(NamedTuple):
    """How a model did on a split.

    Attributes:
        metrics: Its means.
        outcomes: Its mean outcome in each scenario.
    """

    metrics: Metrics
    outcomes: dict[str, float]


def has_collapsed(metrics: Metrics, start: Metrics, method: MethodSettings) -> bool:
    """Say whether a model's language is so much worse than its start's that it must not be kept."""
    limits = {"perplexity": method.max_perplexity, "reply_perplexity": MAX_REPLY_PERPLEXITY}
    is_strange = any(not metrics[name] <= limit * start[name] for name, limit in limits.items() if name in start)
    return is_strange or metrics["variety"] < method.min_variety * start["variety"]


def compare(score: Score, start: Score, method: MethodSettings) -> Metrics:
    """Return a model's metrics with its `gain` over its start, the `gain_error`, and whether it has `collapsed`.

    The two met the same scenarios and random numbers, so the standard error is that of the differences by scenario.
    """
    gains = [outcome - start.outcomes[name] for name, outcome in score.outcomes.items() if name in start.outcomes]
    found = {"gain": fmean(gains)} if gains else {}
    if len(gains) > 1:
        found["gain_error"] = stdev(gains) / math.sqrt(len(gains))
    return score.metrics | found | {"collapsed": float(has_collapsed(score.metrics, start.metrics, method))}
