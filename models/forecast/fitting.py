"""Fitting a forecaster, from a progression model's evidence on dialogues that the model was not fitted on."""

from collections.abc import Mapping, Sequence

import numpy as np

from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Dialogue
from headway.models.forecast.alerts import GoodEndings
from headway.models.forecast.anger import Anger
from headway.models.forecast.calibration import Calibration, knot_weights, positions_of
from headway.models.forecast.familiarity import UsualWords
from headway.models.forecast.folds import held_out_sample
from headway.models.forecast.forecaster import COVERAGE, Forecaster
from headway.models.forecast.word_model import WordFitting


def _margins(expected: Sequence[np.ndarray], values: np.ndarray, knots: Sequence[float]) -> list[list[float]]:
    """Return, for each knot, the two quantiles of the errors near it between which `COVERAGE` of them lie."""
    errors = np.concatenate([value - curve for value, curve in zip(values, expected, strict=True)])
    tails = [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
    margins = []
    for weights in knot_weights(positions_of(expected), knots).T:
        below, above = np.quantile(errors, tails, weights=weights, method="inverted_cdf")
        margins.append([min(below, 0), max(above, 0)])  # An interval always holds its own forecast.
    return margins


def fit_forecaster(
    dialogues: Sequence[Dialogue], outcome: Outcome, evidence: Mapping[int, np.ndarray], seed: int
) -> Forecaster:
    """Fit the word model on the dialogues, and calibrate it and the progression model on the held-out ones.

    Args:
        dialogues: The training and validation dialogues, with only their spoken messages.
        outcome: What to forecast.
        evidence: [messages] The sum of the progression model's evidence, by the index of each dialogue that was held
            out from it. If there are none, the forecast rests on the word model alone.
        seed: The seed of the folds.
    """
    histories = [dialogue.messages for dialogue in dialogues]
    all_values = outcome.values(dialogues)
    words = WordFitting(histories, all_values, outcome, seed)

    sample = held_out_sample(len(dialogues), seed)
    evidence = evidence or {index: np.zeros(len(histories[index])) for index in sample}
    held_out = list(evidence)
    values = all_values[held_out]
    signals = list(map(np.column_stack, zip(evidence.values(), words.held_out_scores(held_out), strict=True)))
    forecaster = Forecaster(
        outcome=outcome,
        words=words.model(),
        calibration=Calibration.fit(signals, values, outcome.mean, outcome.is_yes_or_no),
        margins=[],
        anger=Anger.fit(histories, all_values, outcome),
        usual_words=UsualWords.fit([histories[index] for index in sample], words.tfidf),
        good_endings=GoodEndings(lowest_forecasts=[], angry=[]),
        held_out=len(held_out),
    )

    # The intervals and the alerts follow from what that forecaster says of the held-out dialogues.
    curves = []
    for index, own_signals, ended_badly in zip(held_out, signals, outcome.ended_badly(values), strict=True):
        expected, angry, _ = forecaster.expect(histories[index], own_signals, forecaster.start())
        curves.append(expected)
        if not ended_badly:
            forecaster.good_endings.lowest_forecasts.append(float(expected.min()))
            forecaster.good_endings.angry.append(bool(angry.any()))
    if not outcome.is_yes_or_no:
        forecaster.margins = _margins(curves, values, forecaster.calibration.knots)
    return forecaster
