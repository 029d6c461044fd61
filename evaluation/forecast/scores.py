"""The figures of held-out forecasts: their errors, the tests against the baselines, and how the alerts did."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Dialogue
from headway.evaluation.forecast.held_out import HeldOut
from headway.evaluation.statistics import (
    SIGNIFICANCE,
    auc,
    auc_difference_interval,
    calibration_bins,
    mean_difference,
    share_interval,
)
from headway.models.forecast.forecaster import Forecaster
from headway.models.scorers.base import Reading

SYSTEMS = ("model", "tfidf")
BASELINES = ("base_rate", "tfidf")
SPANS = ("whole", "first_half", "last")
# With fewer good or bad endings than this, a forecast that only leans the lucky way would pass a t-test.
LEAST_ENDINGS = 5
_LEAST_DIALOGUES = 20  # A position is scored while this many dialogues reach it, or half of a set that is smaller.
_DIALOGUES_PER_BIN = 20
_MAX_BINS = 10


def span_errors(curves: Sequence[np.ndarray], values: np.ndarray, span: str) -> np.ndarray:
    """Return [dialogues]: the mean squared error of each one's forecasts over the messages of one of the `SPANS`."""
    errors = []
    for curve, value in zip(curves, values, strict=True):
        parts = {"whole": curve, "first_half": curve[: math.ceil(len(curve) / 2)], "last": curve[-1:]}
        errors.append(np.square(parts[span] - value).mean())
    return np.array(errors)


def skill(errors: np.ndarray, base_errors: np.ndarray) -> float | None:
    """Return the share of the base rate's squared error that a forecast removes, if the base rate has any."""
    return float(1 - errors.mean() / base_errors.mean()) if base_errors.any() else None


def span_skills(forecaster: Forecaster, dialogues: Sequence[Dialogue], readings: Sequence[Reading]) -> dict[str, Any]:
    """Return the skill of a model, and of its own word model alone, over each of the `SPANS`. This fits nothing.

    Dialogues that have no outcome are left out.
    """
    outcome = forecaster.outcome
    values = outcome.values(dialogues)
    known = ~np.isnan(values)
    curves = {
        "model": [forecast.expected for _, forecast in readings if forecast],
        "tfidf": [forecaster.words.forecast(dialogue.messages, outcome) for dialogue in dialogues],
    }
    base_errors = np.square(values[known] - outcome.mean)
    return {
        system: {span: skill(span_errors(own, values, span)[known], base_errors) for span in SPANS}
        for system, own in curves.items()
    }


def _bin_count(dialogues: int) -> int:
    return min(_MAX_BINS, max(2, dialogues // _DIALOGUES_PER_BIN))


def verdicts(gains: dict[str, float | None], p_values: dict[str, float | None]) -> dict[str, str]:
    """Return "beats", "worse", "undecided" or "no_skill" for each of `BASELINES`, given the model's gain over it."""
    found = {}
    for baseline in BASELINES:
        gain = gains[baseline]
        p = p_values[baseline]
        if gain is None or p is None or p >= SIGNIFICANCE:
            found[baseline] = "undecided"
        else:
            found[baseline] = "beats" if gain > 0 else "worse"
    # Where the text says nothing of the outcome, TF-IDF fits noise, and any model that does less of that is ahead.
    if found["tfidf"] == "beats" and found["base_rate"] != "beats":
        found["tfidf"] = "no_skill"
    return found


def can_test(bad: np.ndarray) -> bool:
    """Say whether some dialogues have enough endings of each kind for a test, given which of them ended badly."""
    return min(bad.sum(), (~bad).sum()) >= LEAST_ENDINGS


def _share(name: str, happened: np.ndarray) -> dict[str, Any]:
    """Return the share of true values and its interval. Both are None if there are no values."""
    share = float(happened.mean()) if len(happened) else None
    return {name: share, f"{name}_interval": share_interval(int(happened.sum()), len(happened))}


def finite(threshold: float) -> float | None:
    """Return an alert's threshold for JSON, in which None says that there were too few dialogues to choose one."""
    return float(threshold) if math.isfinite(threshold) else None


class ForecastScores:
    """Scores a model's held-out forecasts beside the baselines'. Every test and interval pairs them by dialogue.

    Args:
        held_out: At least one dialogue.
        outcome: What was forecast.
        folds: How many folds of cross-validation the forecasts come from, or 0 if they are all from one model.
    """

    def __init__(self, held_out: Sequence[HeldOut], outcome: Outcome, folds: int = 0) -> None:
        self._outcome = outcome
        self._predictions = {system: [own.predictions[system] for own in held_out] for system in SYSTEMS}
        self._values = np.array([own.value for own in held_out])
        self._bad = outcome.ended_badly(self._values)
        self._base_errors = np.square(np.array([own.base_rate for own in held_out]) - self._values)
        self._lengths = np.array([len(prediction.expected) for prediction in self._predictions["model"]])
        # Folds share their training data, so their errors are not independent. This is Nadeau and Bengio's correction.
        self._variance_factor = 1 + folds / (folds - 1) if folds else 1.0

    def results(self) -> dict[str, Any]:
        """Return all the figures as JSON."""
        return {
            "dialogues": len(self._values),
            "bad_endings": int(self._bad.sum()),
            "spans": {span: self._span(span) for span in SPANS},
            "by_message": [{"message": position} | self._at_message(position) for position in self._positions()],
            "last_message": self._at(np.arange(len(self._values)), row=-1),
            "calibration": self._calibration(),
            "alerts": {system: self._alerts(system) for system in SYSTEMS},
        }

    def _positions(self) -> range:
        enough = min(_LEAST_DIALOGUES, math.ceil(len(self._lengths) / 2))
        return range(1, int(np.sort(self._lengths)[-enough]) + 1)

    def _gain(self, errors: np.ndarray, baseline_errors: np.ndarray, chosen: np.ndarray) -> dict[str, Any]:
        """Return how much more skill the model has than a baseline, with the interval and p-value of that gain."""
        base_error = self._base_errors[chosen].mean()
        gain = float((baseline_errors - errors).mean() / base_error) if base_error else None
        if not base_error or not can_test(self._bad[chosen]):
            return {"skill_gain": gain, "skill_gain_interval": None, "p": None}
        (lower, upper), p = mean_difference((baseline_errors - errors) / base_error, self._variance_factor)
        ceiling = float(baseline_errors.mean() / base_error)  # A model with no error at all would gain this.
        return {"skill_gain": gain, "skill_gain_interval": [lower, min(upper, ceiling)], "p": p}

    def _compare(self, errors: dict[str, np.ndarray], chosen: np.ndarray) -> dict[str, Any]:
        """Score each system's squared errors on the chosen dialogues, and test the model's against each baseline's."""
        errors = errors | {"base_rate": self._base_errors[chosen]}
        scores: dict[str, Any] = {"dialogues": len(chosen)}
        for name, own in errors.items():
            scores[name] = {"squared_error": float(own.mean()), "skill": skill(own, errors["base_rate"])}
        against = {name: self._gain(errors["model"], errors[name], chosen) for name in BASELINES}
        gains = {name: test["skill_gain"] for name, test in against.items()}
        p_values = {name: test["p"] for name, test in against.items()}
        for name, verdict in verdicts(gains, p_values).items():
            against[name]["verdict"] = verdict
        return scores | {"against": against}

    def _span(self, span: str) -> dict[str, Any]:
        errors = {}
        for system, predictions in self._predictions.items():
            errors[system] = span_errors([prediction.expected for prediction in predictions], self._values, span)
        return self._compare(errors, np.arange(len(self._values)))

    def _at_message(self, position: int) -> dict[str, Any]:
        return self._at(np.flatnonzero(self._lengths >= position), row=position - 1)

    def _at(self, chosen: np.ndarray, row: int) -> dict[str, Any]:
        """Score the forecasts that the chosen dialogues had at one message."""
        values = self._values[chosen]
        ended_well = ~self._bad[chosen]
        expected = {
            system: np.array([predictions[index].expected[row] for index in chosen])
            for system, predictions in self._predictions.items()
        }
        scores = self._compare({system: np.square(own - values) for system, own in expected.items()}, chosen)
        for system, own in expected.items():
            bins = calibration_bins(own, values, _bin_count(len(chosen)))
            calibration_error = np.average(np.abs(bins.forecast - bins.outcome), weights=bins.sizes)
            scores[system] |= {"auc": auc(own, ended_well), "calibration_error": float(calibration_error)}
            if not self._outcome.is_yes_or_no:
                lower, upper = np.array([self._predictions[system][index].interval[row] for index in chosen]).T
                scores[system]["coverage"] = float(((lower <= values) & (values <= upper)).mean())
                scores[system]["interval_width"] = float((upper - lower).mean())
        scores["against"]["tfidf"]["auc_gain_interval"] = (
            auc_difference_interval(expected["model"], expected["tfidf"], ended_well, self._variance_factor)
            if can_test(self._bad[chosen])
            else None
        )
        return scores

    def _calibration(self) -> dict[str, list[float]]:
        """Bin the model's forecasts at all messages."""
        expected = np.concatenate([prediction.expected for prediction in self._predictions["model"]])
        bins = calibration_bins(expected, np.repeat(self._values, self._lengths), _bin_count(len(self._values)))
        return {"forecast": bins.forecast.tolist(), "outcome": bins.outcome.tolist()}

    def _alerts(self, system: str) -> dict[str, Any]:
        """Score a system's alerts. A dialogue counts as alerted if an alert stood at any of its messages."""
        predictions = self._predictions[system]
        alerted = np.array([prediction.alerts.any() for prediction in predictions])
        first_alerts = np.array([prediction.alerts.argmax() + 1 for prediction in predictions])
        lead_times = (self._lengths - first_alerts)[alerted & self._bad]
        thresholds = sorted(prediction.threshold for prediction in predictions)  # Each fold has its own.
        return {
            "threshold": finite(thresholds[len(thresholds) // 2]),
            **_share("false_alarm_rate", alerted[~self._bad]),
            **_share("precision", self._bad[alerted]),
            **_share("recall", alerted[self._bad]),
            "lead_time": float(np.median(lead_times)) if len(lead_times) else None,
        }
