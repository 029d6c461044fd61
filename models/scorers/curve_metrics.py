"""Section 4.2.2 of the progression paper: how well curves tell a dialogue's acceptability."""

from collections.abc import Sequence

import numpy as np

Curve = Sequence[float] | np.ndarray


def slope(curve: Curve) -> float:
    """Of the least-squares line. A single message has none, and counts as level."""
    offsets = np.arange(len(curve)) - (len(curve) - 1) / 2
    return float(offsets @ (np.asarray(curve) - curve[0]) / max(offsets @ offsets, 1e-9))


def correlation(first: Curve, second: Curve) -> float | None:
    """Pearson's r, or None where it is undefined."""
    if len(first) < 3 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(first, second)[0, 1])


def curve_scores(curves: Sequence[Curve], targets: np.ndarray) -> dict[str, float]:
    if not len(curves):
        return {}
    errors = np.array([curve[-1] for curve in curves]) - targets
    scores = {"loss": float(np.square(errors).mean()), "mae": float(np.abs(errors).mean())}
    slope_r = correlation([slope(curve) for curve in curves], targets)
    return scores if slope_r is None else scores | {"slope_r": slope_r}
