"""Calibrating by position: how far each signal can be trusted after each number of messages.

A model that reads a beginning knows less than one that reads an end. How much less is learned here, from the model's
output on dialogues that it was not fitted on.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, logit

_KNOT_QUANTILES = np.linspace(0.1, 0.95, 10)
# These are the standard deviations of Gaussian priors, for standardised signals and outcomes. With few dialogues they
# keep a forecast near the base rate, and with many they hardly matter.
_INTERCEPT_PRIOR = 0.15
_SLOPE_PRIOR = 0.5
# The change from one knot to the next has heavy tails instead, since one message may settle a dialogue.
_STEP_PRIOR = 0.15
# A better signal never lowers the forecast, and it still ranks replies where the data cannot show its worth.
_LEAST_SLOPE = 0.01


def positions_of(curves: Sequence[np.ndarray]) -> np.ndarray:
    """Return the position, counted from 1, of each row of these [messages, ...] arrays when they are joined."""
    return np.concatenate([np.arange(1, len(curve) + 1) for curve in curves])


def knots_for(positions: np.ndarray) -> list[float]:
    """Choose positions, from the first on, that have about equally many messages between them."""
    return np.unique([1, *np.quantile(positions, _KNOT_QUANTILES, method="nearest")]).tolist()


def interpolate(positions: np.ndarray, knots: Sequence[float], table: np.ndarray) -> np.ndarray:
    """Read a [knots, columns] table at each position, linearly between knots. Past the last one, it stays level."""
    return np.column_stack([np.interp(positions, knots, column) for column in table.T])


def knot_weights(positions: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """Return [positions, knots]: how much each position belongs to each knot. A row sums to 1."""
    return interpolate(positions, knots, np.eye(len(knots)))


class Calibration(BaseModel):
    """A linear or logistic regression of the outcome on some signals, whose coefficients change with position.

    Attributes:
        knots: The positions at which the coefficients are given.
        intercepts: [knots]
        slopes: [knots, signals]
        logistic: Whether the result is a probability.
    """

    knots: list[float]
    intercepts: list[float]
    slopes: list[list[float]]
    logistic: bool = False

    def intercepts_at(self, positions: np.ndarray) -> np.ndarray:
        """Return [positions]."""
        return np.interp(positions, self.knots, self.intercepts)

    def slopes_at(self, positions: np.ndarray) -> np.ndarray:
        """Return [positions, signals]."""
        return interpolate(positions, self.knots, np.array(self.slopes))

    def scores(self, positions: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """Return the linear part, [positions], from [positions, signals]."""
        return self.intercepts_at(positions) + (self.slopes_at(positions) * signals).sum(1)

    def score_of(self, expected: float) -> float:
        """Return the score that stands for this expected outcome."""
        return float(logit(expected)) if self.logistic else expected

    def __call__(self, positions: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """Return the expected outcome, [positions], from [positions, signals]."""
        scores = self.scores(positions, signals)
        return expit(scores) if self.logistic else scores

    def until(self, position: float, intercept: float, slopes: list[float]) -> "Calibration":
        """Return a calibration that is this one before a position, and has the given coefficients from there on."""
        kept = sum(knot < position for knot in self.knots)
        return Calibration(
            knots=[*self.knots[:kept], position],
            intercepts=[*self.intercepts[:kept], intercept],
            slopes=[*self.slopes[:kept], slopes],
            logistic=self.logistic,
        )

    @classmethod
    def fit(cls, signals: Sequence[np.ndarray], outcomes: np.ndarray, mean: float, logistic: bool) -> "Calibration":
        """Fit the coefficients.

        Args:
            signals: [messages, signals] for each dialogue, from models that were not fitted on that dialogue.
            outcomes: [dialogues]
            mean: The mean outcome in training, toward which the forecasts are drawn.
            logistic: Whether the outcomes are 0 and 1.
        """
        positions = positions_of(signals)
        knots = knots_for(positions)
        belonging = knot_weights(positions, knots)
        rows = np.concatenate(signals).astype(float)
        centres = belonging.T @ rows / belonging.sum(0)[:, None]  # [knots, signals]
        spreads = (rows - belonging @ centres).std(0)
        spreads[spreads < 1e-9] = np.inf  # A signal that never varies gets no slope.

        # The design is [rows, knots, 1 + signals]: a column for the intercept, and one for each standardised signal.
        standardised = (rows[:, None] - centres) / spreads
        design = belonging[:, :, None] * np.dstack([np.ones_like(belonging), standardised])
        # A dialogue has one outcome, so it counts about once at each knot, however many messages it has there.
        row_weight = min(1.0, len(signals) * len(knots) / len(rows))
        targets = np.repeat(outcomes, [len(curve) for curve in signals])
        if logistic:
            level = float(logit(mean))
            scale = 1 / np.sqrt(mean * (1 - mean))  # Near the base rate, this many logits are a standard deviation.
        else:
            level = mean
            scale = np.sqrt(np.square(targets - mean).mean()) or 1.0
        coefficients = scale * _most_probable(design, targets, row_weight, level, scale, logistic)

        slopes = coefficients[:, 1:] / spreads
        intercepts = level + coefficients[:, 0] - (slopes * centres).sum(1)
        return cls(knots=knots, intercepts=intercepts.tolist(), slopes=slopes.tolist(), logistic=logistic)


def _most_probable(
    design: np.ndarray, targets: np.ndarray, row_weight: float, level: float, scale: float, logistic: bool
) -> np.ndarray:
    """Return the [knots, 1 + signals] coefficients with the highest posterior. A score is `level + scale * sum`."""
    from scipy.optimize import minimize

    _, knot_count, width = design.shape
    columns = design.reshape(len(design), -1)
    differences = np.kron(np.diff(np.eye(knot_count), axis=0), np.eye(width)) / _STEP_PRIOR
    precisions = np.tile([_INTERCEPT_PRIOR] + [_SLOPE_PRIOR] * (width - 1), knot_count) ** -2.0

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        scores = level + scale * (columns @ coefficients)
        if logistic:
            losses = np.logaddexp(0, scores) - targets * scores
            errors = (expit(scores) - targets) * scale
        else:
            errors = (scores - targets) / scale
            losses = errors**2 / 2
        steps = differences @ coefficients
        step_costs = np.hypot(1, steps)  # This is quadratic for a small step, and linear for a large one.
        loss = row_weight * losses.sum() + precisions @ coefficients**2 / 2 + step_costs.sum()
        gradient = row_weight * errors @ columns + precisions * coefficients + (steps / step_costs) @ differences
        return loss, gradient

    bounds = ([(None, None)] + [(_LEAST_SLOPE, None)] * (width - 1)) * knot_count
    optimum = minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds)
    return optimum.x.reshape(knot_count, width)
