"""Curves against people's ratings: the progression paper's table 2 and appendix D."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from headway.evaluation.progression.ratings import Ratings
from headway.evaluation.reports.tables import MANUAL_METRICS
from headway.evaluation.statistics import kappa, mean_and_sd
from headway.models.scorers.curve_metrics import Curve, correlation, slope


def _one_rater(curves: Sequence[Curve], ratings: Ratings) -> dict[str, float | None]:
    ours, theirs = [curves[index] for index in ratings], [np.cumsum(rated) for rated in ratings.values()]
    slopes = [slope(curve) for curve in ours]
    pairs: list[tuple[Curve, Curve]] = [
        (np.concatenate(ours), np.concatenate(theirs)),
        (np.concatenate([np.diff(curve) for curve in ours]), np.concatenate([np.diff(curve) for curve in theirs])),
        (slopes, [slope(curve) for curve in theirs]),
        (slopes, [curve[-1] for curve in theirs]),
    ]
    return {name: correlation(*pair) for name, pair in zip(MANUAL_METRICS, pairs, strict=True)}


def manual_metrics(curves: Sequence[Curve], raters: Sequence[Ratings]) -> dict[str, Any]:
    by_rater = [_one_rater(curves, ratings) for ratings in raters]
    means = {name: mean_and_sd([found[name] for found in by_rater])["mean"] for name in MANUAL_METRICS}
    return {**means, "by_rater": by_rater}


def agreement(raters: Sequence[Ratings]) -> float | None:
    """Cohen's kappa on the sign of each message's rating, averaged over the pairs of raters."""
    kappas = []
    for pair in combinations(raters, 2):
        shared = sorted(pair[0].keys() & pair[1].keys())
        first, second = (np.sign(np.concatenate([[], *(rater[index] for index in shared)])) for rater in pair)
        kappas.append(kappa(first, second))
    return mean_and_sd(kappas)["mean"]
