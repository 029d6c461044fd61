"""What a model expects of one chat, for people and programs: its forecast, its alerts, and the reasons in words."""

from __future__ import annotations

import logging
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from headway.core.wording import shortened
from headway.datamodules.preparation.outcome import Outcome
from headway.models.forecast.alerts import DEFAULT_FALSE_ALARMS, AlertRule
from headway.models.scorers.base import History, Reading, Scorer
from headway.models.scorers.reasons import ANGER, Explanation, Reason

log = logging.getLogger(__name__)

_QUOTED_CHARACTERS = 70
_LEAST_MOVE = 0.02  # A move of less than this share of the outcome's range is not worth explaining.
_SPEAKERS = {"user": "the user", "assistant": "the agent", "system": "the system", "tool": "a tool"}
_FORECAST_FIELDS = ("forecast", "interval", "threshold", "alert", "unfamiliar", "reason", "reasons")


def alert_rule(scorer: Scorer, false_alarms: float | None) -> AlertRule | None:
    """Return the model's rule for this rate, or for the default one. A model without a forecast has no rule."""
    if scorer.forecaster is None and false_alarms is None:
        return None
    good_endings = scorer.require_forecaster().good_endings
    rate = DEFAULT_FALSE_ALARMS if false_alarms is None else false_alarms
    rule = good_endings.rule(rate)
    if math.isinf(rule.threshold):
        log.warning(
            "There is no threshold, so only anger can raise an alert. The %d held-out dialogues that ended well are "
            "too few for a false-alarm rate of %g. Name a higher --false-alarms, or train on more dialogues.",
            len(good_endings.lowest_forecasts),
            rate,
        )
    return rule


def threshold_of(rule: AlertRule | None) -> float | None:
    """Return the forecast below which an alert stands, or None if there is none. JSON has no infinity."""
    return rule.threshold if rule and math.isfinite(rule.threshold) else None


class Units(NamedTuple):
    """How a forecast is written: as a percentage or a plain number, and with how many decimals."""

    percent: bool = False
    decimals: int = 2

    @classmethod
    def of(cls, outcome: Outcome) -> Units:
        """Return the units that show a telling change in a forecast of this outcome."""
        if outcome.is_yes_or_no:
            return cls(percent=True, decimals=0)
        span = outcome.highest - outcome.lowest or 1
        is_large = min(span, abs(outcome.mean)) >= 100
        return cls(decimals=0 if is_large else max(2, 2 - math.floor(math.log10(span))))

    def text(self, value: float) -> str:
        """Write a forecast."""
        return f"{value:z,.{self.decimals}{'%' if self.percent else 'f'}}"


class Outlook:
    """One chat's forecast, with its alerts and reasons. For a model without a forecast, only `as_json` works.

    Args:
        scorer: The model.
        history: The chat, from its first message.
        reading: What the model gave for it.
        rule: What `alert_rule` gave.
        is_masked: Whether the model's masker, if it has one, has been over `history` already.
    """

    def __init__(
        self, scorer: Scorer, history: History, reading: Reading, rule: AlertRule | None, is_masked: bool = False
    ) -> None:
        self._scorer = scorer
        self._history = history
        self._masker = None if is_masked else scorer.masker
        self.reading = reading
        self._rule = rule
        self._reasons: dict[int, Reason] = {}
        if reading.forecast is not None:
            assert rule is not None
            self.forecast = reading.forecast
            self.alerts = rule(self.forecast.expected, self.forecast.angry)
            self._outcome = scorer.require_forecaster().outcome
            self._units = Units.of(self._outcome)

    @cached_property
    def as_read(self) -> History:
        """The messages as the model read them, which is with personal details masked if its training data was."""
        return self._masker.messages(self._history) if self._masker else self._history

    @cached_property
    def moves(self) -> list[int]:
        """The indices of the messages that moved the forecast most, and of those behind the first and last alerts."""
        largest = {reason.index: reason for reason in self._explanation.largest_moves()}
        self._reasons |= largest
        least = _LEAST_MOVE * (self._outcome.highest - self._outcome.lowest)
        visible = {index for index in largest if abs(largest[index].change) >= least}
        alerting = np.flatnonzero(self.alerts)
        blamed = {self._blamed[index] for index in (*alerting[:1], *alerting[-1:])}
        return sorted(visible | blamed)

    def reason_at(self, index: int) -> str:
        """Say why an alert stands at a message, or else how the message moved the forecast, if it is among `moves`."""
        if self.alerts[index]:
            return self._sentence(self._blamed[index])
        return self._sentence(index) if index in self.moves else ""

    def main_reason(self) -> str:
        """Say why an alert stands at the last message, or else which message did most to bring the forecast there."""
        if self.alerts[-1:].any():
            return self.reason_at(len(self.alerts) - 1)
        if not self.moves:
            return "No message has moved the forecast much." if len(self.alerts) else ""
        direction = 1 if self.forecast.expected[-1] >= self._outcome.mean else -1
        return self._sentence(max(self.moves, key=lambda index: direction * self._explanation.changes[index]))

    def effect(self, index: int) -> str:
        """Say what a message did and why, in words that follow its name: lowered the forecast from 62% to 31%…"""
        reason = self.reason(index)
        before, after = self._before_and_after(index)
        move = f"{'lowered' if reason.change < 0 else 'raised'} the forecast from {before} to {after}"
        if before == after:
            move = f"left the forecast at {after}"
        if reason.features == [ANGER] and self.forecast.angry[index]:
            return f"seems to show {reason.cause}, and {move}."
        return f"{move}. Why: {reason.cause}." if reason.cause and before != after else f"{move}."

    def reason(self, index: int) -> Reason:
        """Return what one message did to the forecast."""
        if index not in self._reasons:
            self._reasons[index] = self._explanation.at(index)
        return self._reasons[index]

    def as_json(self) -> dict[str, Any]:
        """Return the fields of a line of `headway score`. Those that the model cannot give are None."""
        curve = {"curve": self.reading.trace.values.tolist()}
        if self.reading.forecast is None:
            return curve | dict.fromkeys(_FORECAST_FIELDS)
        return curve | {
            "forecast": self.forecast.expected.tolist(),
            "interval": None if self._outcome.is_yes_or_no else self.forecast.interval.tolist(),
            "threshold": threshold_of(self._rule),
            "alert": self.alerts.tolist(),
            "unfamiliar": self.forecast.unfamiliar.tolist(),
            "reason": self.main_reason(),
            "reasons": [
                {
                    "message": reason.index + 1,
                    "change": reason.change,
                    "words": reason.words,
                    "features": reason.features,
                }
                for reason in map(self.reason, self.moves)
            ],
        }

    @cached_property
    def _explanation(self) -> Explanation:
        return Explanation(self._scorer, self.as_read, self.reading)

    @cached_property
    def _blamed(self) -> list[int]:
        """For each message, the one up to it that is most to blame if an alert stands there.

        That is the user's latest angry message while they are angry. Otherwise it is the largest fall since the
        forecast was last as good as an average chat's, because a fall from which the chat recovered explains nothing.
        """
        assert self._rule is not None
        changes = self._explanation.changes
        recovered = self.forecast.expected >= max(self._outcome.mean, self._rule.threshold)
        blamed = []
        largest_fall = 0
        latest_angry = 0
        anger = self._scorer.require_forecaster().anger
        for index, message in enumerate(self.as_read):
            if index and (recovered[index - 1] or changes[index] < changes[largest_fall]):
                largest_fall = index
            if self.forecast.angry[index] and anger.words_in(message):
                latest_angry = index
            blamed.append(latest_angry if self.forecast.angry[index] and self._rule.on_anger else largest_fall)
        return blamed

    def _before_and_after(self, index: int) -> tuple[str, str]:
        before = self.forecast.expected[index - 1] if index else self._outcome.mean
        return self._units.text(before), self._units.text(self.forecast.expected[index])

    def _sentence(self, index: int) -> str:
        message = self.as_read[index]
        text = shortened(" ".join(message.content.split()), _QUOTED_CHARACTERS)
        return f"Message {index + 1}, from {_SPEAKERS[message.role]} (“{text}”), {self.effect(index)}"
