"""Confidence intervals, significance tests and agreement between raters.

A statistic that the data leave undefined is None rather than NaN, so that results stay valid JSON.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from scipy import stats

from headway.models.scorers.curve_metrics import Curve, correlation

SIGNIFICANCE = 0.05  # A difference counts as real if its p-value is below this.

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


def mean_difference(differences: np.ndarray, variance_factor: float = 1) -> tuple[list[float], float | None]:
    """Return the 95% interval of the mean of two or more paired differences, and the two-tailed t-test's p-value.

    Args:
        differences: If they are all equal, there is no p-value.
        variance_factor: Multiplies the variance of their mean, for differences that are not independent.
    """
    mean = float(differences.mean())
    if np.ptp(differences) == 0:
        return [mean, mean], None
    standard_error = np.sqrt(variance_factor * differences.var(ddof=1) / len(differences))
    degrees = len(differences) - 1
    margin = float(stats.t.ppf(0.975, degrees) * standard_error)
    return [mean - margin, mean + margin], float(2 * stats.t.sf(abs(mean) / standard_error, degrees))


def share_interval(count: int, total: int) -> Interval:
    """Return Wilson's 95% confidence interval of the share `count / total`."""
    if not total:
        return None
    return [float(bound) for bound in stats.binomtest(count, total).proportion_ci(method="wilson")]


def _placements(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Return, for each case, the share of the other class that it is rightly ordered against. A tie counts half."""
    ranks = stats.rankdata(scores)
    placements = np.empty(len(scores))
    placements[positive] = (ranks[positive] - stats.rankdata(scores[positive])) / (~positive).sum()
    placements[~positive] = 1 - (ranks[~positive] - stats.rankdata(scores[~positive])) / positive.sum()
    return placements


def auc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """Return the area under the ROC curve, or None if the cases are all of one class."""
    if positive.all() or not positive.any():
        return None
    return float(_placements(scores, positive)[positive].mean())


def auc_difference_interval(
    first: np.ndarray, second: np.ndarray, positive: np.ndarray, variance_factor: float = 1
) -> list[float]:
    """Return DeLong's 95% interval of the first scores' AUC minus the second's. Each class needs two cases or more."""
    differences = _placements(first, positive) - _placements(second, positive)
    variance = sum(differences[members].var(ddof=1) / members.sum() for members in (positive, ~positive))
    mean = differences[positive].mean()
    margin = stats.norm.ppf(0.975) * np.sqrt(variance_factor * variance)
    return [float(mean - margin), float(mean + margin)]


class Bins(NamedTuple):
    """For each bin of forecasts, its mean forecast, its mean outcome, and how many it holds."""

    forecast: np.ndarray
    outcome: np.ndarray
    sizes: np.ndarray


def calibration_bins(forecasts: np.ndarray, outcomes: np.ndarray, count: int) -> Bins:
    """Sort forecasts into at most `count` bins of about one size. Equal forecasts always share a bin."""
    edges = np.quantile(forecasts, np.arange(1, count) / count)
    _, bins, sizes = np.unique(np.searchsorted(edges, forecasts), return_inverse=True, return_counts=True)
    return Bins(np.bincount(bins, forecasts) / sizes, np.bincount(bins, outcomes) / sizes, sizes)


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


class Totals(NamedTuple):
    """A figure that is a ratio of two sums over dialogues, such as nats over tokens.

    Attributes:
        sums: [dialogues] Each dialogue's part of the numerator.
        counts: [dialogues] Its part of the denominator.
    """

    sums: np.ndarray
    counts: np.ndarray

    @property
    def ratio(self) -> float:
        """The figure itself."""
        return float(self.sums.sum() / self.counts.sum())

    def by_dialogue(self) -> np.ndarray:
        """Return [dialogues]: values whose mean is the ratio, and whose variance gives its own, by the delta method."""
        return self.ratio + (self.sums - self.ratio * self.counts) / self.counts.mean()


class Difference(TypedDict):
    """One figure less another, with the 95% interval and the two-tailed p-value of that."""

    difference: float
    interval: Interval
    p: float | None


def ratio_difference(first: Totals, second: Totals) -> Difference:
    """Compare two systems on the same dialogues.

    The dialogue is the unit of the test. Its tokens and turns depend on each other, so an interval over those would be
    too narrow.
    """
    counted = (first.counts > 0) | (second.counts > 0)
    first, second = (Totals(totals.sums[counted], totals.counts[counted]) for totals in (first, second))
    difference = first.ratio - second.ratio
    if counted.sum() < 2:
        return Difference(difference=difference, interval=None, p=None)
    interval, p = mean_difference(first.by_dialogue() - second.by_dialogue())
    return Difference(difference=difference, interval=interval, p=p)


def sign_test(wins: int, losses: int) -> float | None:
    """Return the two-tailed p-value of so many wins and losses, if each is as likely as the other."""
    return float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else None
