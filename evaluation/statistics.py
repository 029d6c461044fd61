"""Confidence intervals and significance."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import stats

from headway.models.scorers.curve_metrics import Curve, correlation

Interval = list[float] | None


def mean_interval(values: Curve) -> Interval:
    """95%, by Student's t."""
    if len(values) < 2:
        return None
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return [float(np.mean(values) - margin), float(np.mean(values) + margin)]


def correlation_interval(first: Curve, second: Curve) -> Interval:
    """95%, by Fisher's transformation."""
    if correlation(first, second) is None:
        return None
    return [float(bound) for bound in stats.pearsonr(first, second).confidence_interval()]


def paired_p(first: Curve, second: Curve) -> float | None:
    """The two-tailed paired t-test's p, or None where the pairs are too few or do not differ."""
    if len(first) < 2 or np.array_equal(first, second):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # every pair differs by the same amount
        return float(stats.ttest_rel(first, second).pvalue)


def kappa(first: Curve, second: Curve) -> float | None:
    """Cohen's, or None where both raters always give the one answer."""
    from sklearn.metrics import cohen_kappa_score

    return cohen_kappa_score(first, second) if len({*first, *second}) > 1 else None


def mean_and_sd(values: Sequence[float | None]) -> dict[str, float | None]:
    known = [value for value in values if value is not None]
    return {
        "mean": float(np.mean(known)) if known else None,
        "sd": float(np.std(known, ddof=1)) if len(known) > 1 else None,
    }
