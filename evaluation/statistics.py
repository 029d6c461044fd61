"""Confidence intervals, significance tests and agreement between raters.

A statistic that the data leave undefined is None rather than NaN, so that results stay valid JSON.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import stats

from headway.models.scorers.curve_metrics import Curve, correlation

Interval = list[float] | None  # The lower and the upper bound.


def mean_interval(values: Curve) -> Interval:
    """Return the 95% confidence interval of the mean, by Student's t. It needs at least two values."""
    if len(values) < 2:
        return None
    mean = np.mean(values)
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return [float(mean - margin), float(mean + margin)]


def correlation_interval(first: Curve, second: Curve) -> Interval:
    """Return the 95% confidence interval of Pearson's r, by Fisher's transformation."""
    if correlation(first, second) is None:
        return None
    return [float(bound) for bound in stats.pearsonr(first, second).confidence_interval()]


def paired_p(first: Curve, second: Curve) -> float | None:
    """Return the p-value of a two-tailed paired t-test, or None if there are under two pairs or no pair differs."""
    if len(first) < 2 or np.array_equal(first, second):
        return None
    with warnings.catch_warnings():
        # SciPy warns when every pair differs by the same amount.
        warnings.simplefilter("ignore", RuntimeWarning)
        return float(stats.ttest_rel(first, second).pvalue)


def kappa(first: Curve, second: Curve) -> float | None:
    """Return Cohen's kappa for two raters' answers, or None if both always give one and the same answer."""
    from sklearn.metrics import cohen_kappa_score

    distinct_answers = {*first, *second}
    if len(distinct_answers) < 2:
        return None
    return cohen_kappa_score(first, second)


def mean_of_known(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values that are not None."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def mean_and_sd(values: Sequence[float | None]) -> dict[str, float | None]:
    """Return the `mean` and the sample standard deviation, `sd`, of the values that are not None."""
    known = [value for value in values if value is not None]
    sd = float(np.std(known, ddof=1)) if len(known) > 1 else None
    return {"mean": mean_of_known(known), "sd": sd}
