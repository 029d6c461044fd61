"""How well curves predict a dialogue's acceptability: section 4.2.2 of the progression paper."""

from collections.abc import Sequence

import numpy as np

Curve = Sequence[float] | np.ndarray


def slope(curve: Curve) -> float:
    """Return the slope of the curve's least-squares line. A curve of one value counts as level."""
    centred_positions = np.arange(len(curve)) - (len(curve) - 1) / 2
    # Measured from its first value, a level curve has a slope of exactly 0.
    rises = np.asarray(curve) - curve[0]
    return float(centred_positions @ rises / max(centred_positions @ centred_positions, 1e-9))


def correlation(first: Curve, second: Curve) -> float | None:
    """Return Pearson's r, or None if there are fewer than three pairs or either side is constant."""
    if len(first) < 3 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(first, second)[0, 1])


def curve_scores(curves: Sequence[Curve], targets: np.ndarray) -> dict[str, float]:
    """Score one curve for each dialogue against the dialogues' acceptability.

    Returns:
        `loss` and `mae`, the mean squared and mean absolute errors of the final values, and `slope_r`, the correlation
        of the slopes with the targets, where it is defined. Without curves, the result is empty.
    """
    if not len(curves):
        return {}
    errors = np.array([curve[-1] for curve in curves]) - targets
    scores = {"loss": float(np.square(errors).mean()), "mae": float(np.abs(errors).mean())}
    slope_r = correlation([slope(curve) for curve in curves], targets)
    if slope_r is not None:
        scores["slope_r"] = slope_r
    return scores
