"""Forecasts of dialogues that were held out: the model's, the TF-IDF baseline's and the base rate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Dialogue
from headway.models.forecast.alerts import AlertRule, GoodEndings
from headway.models.forecast.folds import held_out_sample
from headway.models.forecast.forecaster import COVERAGE
from headway.models.forecast.word_model import WordFitting
from headway.models.scorers.base import History, Reading


class Prediction(NamedTuple):
    """What one system said of one dialogue.

    Attributes:
        expected: [messages] The forecast.
        interval: [messages, 2] Its interval, which has no columns for a yes/no outcome.
        alerts: [messages] Whether an alert stood.
        threshold: The threshold of those alerts.
    """

    expected: np.ndarray
    interval: np.ndarray
    alerts: np.ndarray
    threshold: float


class HeldOut(NamedTuple):
    """One dialogue's outcome, and what was forecast of it by systems that had not seen it.

    Attributes:
        value: The outcome.
        base_rate: The mean outcome of the dialogues that the systems learned from.
        predictions: Those of the "model" and of the "tfidf" baseline.
    """

    value: float
    base_rate: float
    predictions: dict[str, Prediction]


def with_outcome(dialogues: Sequence[Dialogue], outcome: Outcome) -> list[Dialogue]:
    """Return the dialogues whose outcome is known."""
    values = outcome.values(dialogues)
    return [dialogue for dialogue, value in zip(dialogues, values, strict=True) if not np.isnan(value)]


def as_seen_in(training: Sequence[Dialogue], outcome: Outcome) -> Outcome:
    """Return the outcome with the mean and range of these dialogues. What counts as yes, or as bad, stays the same."""
    values = outcome.values(training)
    statistics = {"mean": float(values.mean()), "lowest": float(values.min()), "highest": float(values.max())}
    return outcome.model_copy(update=statistics)


class Baselines:
    """The base rate, and a TF-IDF model of prefixes whose alerts and intervals come from its own held-out forecasts.

    Args:
        training: The dialogues that the model learned from. Each has an outcome.
        outcome: What the model forecasts.
        false_alarms: The share of good endings that may raise an alert.
        seed: The seed of the model's recipe.
    """

    def __init__(self, training: Sequence[Dialogue], outcome: Outcome, false_alarms: float, seed: int) -> None:
        self._outcome = as_seen_in(training, outcome)
        values = outcome.values(training)
        fitting = WordFitting([dialogue.messages for dialogue in training], values, self._outcome, seed)
        self._words = fitting.model()

        sample = held_out_sample(len(training), seed)
        curves = [self._words.expected(scores, self._outcome) for scores in fitting.held_out_scores(sample)]
        lowest = np.array([curve.min() for curve in curves])[~outcome.ended_badly(values[sample])]
        self._rule = GoodEndings(lowest_forecasts=lowest.tolist(), angry=[False] * len(lowest)).rule(false_alarms)

        errors = np.concatenate([value - curve for value, curve in zip(values[sample], curves, strict=True)])
        tails = [] if outcome.is_yes_or_no else [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
        self._margins = np.quantile(errors, tails)

    def _predict(self, history: History) -> Prediction:
        expected = self._words.forecast(history, self._outcome)
        interval = np.clip(expected[:, None] + self._margins, self._outcome.lowest, self._outcome.highest)
        return Prediction(expected, interval, expected < self._rule.threshold, self._rule.threshold)

    def beside(self, dialogues: Sequence[Dialogue], readings: Sequence[Reading], rule: AlertRule) -> list[HeldOut]:
        """Set the baselines beside a model's readings and alert rule. Dialogues that have no outcome are left out."""
        held_out = []
        for dialogue, value, (_, forecast) in zip(dialogues, self._outcome.values(dialogues), readings, strict=True):
            assert forecast is not None
            if np.isnan(value):
                continue
            alerts = rule(forecast.expected, forecast.angry)
            predictions = {
                "model": Prediction(forecast.expected, forecast.interval, alerts, rule.threshold),
                "tfidf": self._predict(dialogue.messages),
            }
            held_out.append(HeldOut(float(value), self._outcome.mean, predictions))
        return held_out
