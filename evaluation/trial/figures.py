"""A trial's intervals and tests. The unit is the scenario, since plays of one scenario are not independent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from headway.evaluation.statistics import mean_difference, mean_interval, share_interval

SIGNIFICANCE = 0.05


def by_scenario(values: Sequence[float], seeds: int) -> np.ndarray:
    """Return each scenario's mean, from values in which a scenario's `seeds` plays stand together."""
    return np.array(values, dtype=float).reshape(-1, seeds).mean(1)


def is_yes_or_no(values: np.ndarray) -> bool:
    """Say whether every value is 0 or 1."""
    return bool(np.isin(values, (0, 1)).all())


def estimate(values: np.ndarray, is_share: bool) -> dict[str, Any]:
    """Return the `mean` of the scenarios' values, and its 95% `interval`.

    Args:
        is_share: Whether each dialogue's outcome is yes or no. Student's interval would then pass 0 or 1, and have no
            width for a system that always succeeds.
    """
    if is_share and is_yes_or_no(values):
        interval = share_interval(int(values.sum()), len(values))
    else:
        interval = mean_interval(values)
        if interval and is_share:
            interval = np.clip(interval, 0, 1).tolist()
    return {"mean": float(values.mean()), "interval": interval}


def paired(values: np.ndarray, reference: np.ndarray) -> dict[str, Any]:
    """Compare two systems' values on the same scenarios.

    Returns:
        The mean `difference` with its 95% `interval`, on how many scenarios the values are `better` and `worse` than
        the reference, and the two-tailed `p` of the named `test`. That is the paired t-test, unless all differences
        have one size, as those of yes and no have. The sign test is then exact.
    """
    differences = values - reference
    better = int((differences > 0).sum())
    worse = int((differences < 0).sum())
    interval, p = mean_difference(differences) if len(differences) > 1 else (None, None)
    test = "t-test"
    if p is None or len(np.unique(np.abs(differences[differences != 0]))) == 1:
        test = "sign test"
        p = float(stats.binomtest(better, better + worse).pvalue) if better + worse else 1.0
    return {
        "difference": float(differences.mean()),
        "interval": interval,
        "better": better,
        "worse": worse,
        "test": test,
        "p": p,
    }


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values by Holm's method, so that the chance of any false finding among them stays at their level."""
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected.tolist()
