"""Comparing curves with people's ratings: the progression paper's section 4.2.3, table 2 and appendix D."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from headway.evaluation.progression.ratings import Ratings
from headway.evaluation.reports.tables import MANUAL_METRICS
from headway.evaluation.statistics import kappa, mean_of_known
from headway.models.scorers.curve_metrics import Curve, correlation, slope


def _steps(curves: Sequence[Curve]) -> np.ndarray:
    """Return the change from each message to the next, for all the curves end to end."""
    return np.concatenate([np.diff(curve) for curve in curves])


def _against_one_rater(curves: Sequence[Curve], ratings: Ratings) -> dict[str, float | None]:
    model_curves = [curves[index] for index in ratings]
    rater_curves = [np.cumsum(message_ratings) for message_ratings in ratings.values()]
    model_slopes = [slope(curve) for curve in model_curves]
    return {
        "utt": correlation(np.concatenate(model_curves), np.concatenate(rater_curves)),
        "utt-sl": correlation(_steps(model_curves), _steps(rater_curves)),
        "dlg-sl": correlation(model_slopes, [slope(curve) for curve in rater_curves]),
        "dlg-sl-f": correlation(model_slopes, [curve[-1] for curve in rater_curves]),
    }


def manual_metrics(curves: Sequence[Curve], raters: Sequence[Ratings]) -> dict[str, Any]:
    """Correlate a model's curves with each rater's curves, which are the running sums of that rater's ratings.

    `utt` correlates the values at each message, `utt-sl` the steps between messages, and `dlg-sl` the slopes of whole
    curves. `dlg-sl-f` correlates the model's slopes with the rater's final values.

    Args:
        curves: The model's curve for every dialogue of the split, rated or not.
        raters: Each rater's ratings.

    Returns:
        Each metric's mean over the raters, and under `by_rater` each rater's own figures, as in table 5.
    """
    by_rater = [_against_one_rater(curves, ratings) for ratings in raters]
    results: dict[str, Any] = {}
    for metric in MANUAL_METRICS:
        results[metric] = mean_of_known([scores[metric] for scores in by_rater])
    results["by_rater"] = by_rater
    return results


def _signs(ratings: Ratings, dialogues: Sequence[int]) -> np.ndarray:
    """Return the sign of each message's rating, for these dialogues end to end."""
    if not dialogues:
        return np.empty(0)
    return np.sign(np.concatenate([ratings[index] for index in dialogues]))


def agreement(raters: Sequence[Ratings]) -> float | None:
    """Return Cohen's kappa on the sign of each message's rating, averaged over the pairs of raters."""
    kappas = []
    for first, second in combinations(raters, 2):
        rated_by_both = sorted(first.keys() & second.keys())
        kappas.append(kappa(_signs(first, rated_by_both), _signs(second, rated_by_both)))
    return mean_of_known(kappas)
