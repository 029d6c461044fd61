"""The figures and verdicts of held-out forecasts, against scikit-learn, SciPy and cases worked by hand."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import brier_score_loss, roc_auc_score

from headway.datamodules.preparation.outcome import Outcome
from headway.evaluation.forecast.held_out import HeldOut, Prediction
from headway.evaluation.forecast.scores import ForecastScores
from headway.evaluation.forecast.verdict import forecast_verdict
from headway.evaluation.statistics import auc, auc_difference_interval, calibration_bins

GAVE = Outcome(name="gave", yes_above=0, mean=0.5, lowest=0, highest=1, bad_up_to=0)
THRESHOLD = 0.3


def scored(values, model, baseline, folds=0, outcome=GAVE):
    def prediction(curve):
        curve = np.array(curve, dtype=float)
        margins = [] if outcome.is_yes_or_no else [-1, 1]
        return Prediction(curve, curve[:, None] + margins, curve < THRESHOLD, THRESHOLD)

    held_out = [
        HeldOut(value, outcome.mean, {"model": prediction(own), "tfidf": prediction(other)})
        for value, own, other in zip(values, model, baseline, strict=True)
    ]
    return json.loads(json.dumps(ForecastScores(held_out, outcome, folds).results(), allow_nan=False))


def noisy(values, lengths, signal, noise, random):
    return [
        np.clip(0.5 + signal * (value - 0.5) + random.normal(0, noise, length), 0, 1).round(1)
        for value, length in zip(values, lengths, strict=True)
    ]


def verdicts(scores):
    return [scores["against"][baseline]["verdict"] for baseline in ("base_rate", "tfidf")]


@pytest.mark.parametrize("seed", range(3))
def test_the_figures_equal_the_libraries(seed):
    random = np.random.default_rng(seed)
    values = random.integers(0, 2, 90)
    lengths = random.integers(1, 9, 90)
    model = noisy(values, lengths, 0.3, 0.2, random)
    baseline = noisy(values, lengths, 0.1, 0.2, random)
    found = scored(values, model, baseline)

    reached = [position for position in range(1, 9) if (lengths >= position).sum() >= 20]
    assert [scores["message"] for scores in found["by_message"]] == reached
    third = found["by_message"][2]
    outcomes = values[lengths >= 3]
    own, other = (np.array([curve[2] for curve in curves if len(curve) >= 3]) for curves in (model, baseline))
    assert third["model"]["auc"] == pytest.approx(roc_auc_score(outcomes, own))
    assert third["tfidf"]["squared_error"] == pytest.approx(brier_score_loss(outcomes, other))
    assert third["model"]["skill"] == pytest.approx(1 - brier_score_loss(outcomes, own) / 0.25)
    test = stats.ttest_rel((other - outcomes) ** 2 / 0.25, (own - outcomes) ** 2 / 0.25)
    assert third["against"]["tfidf"]["p"] == pytest.approx(test.pvalue)
    assert third["against"]["tfidf"]["skill_gain_interval"] == pytest.approx(list(test.confidence_interval()))

    # A dialogue counts once, however many messages it has.
    errors = np.array([np.square(curve - value).mean() for curve, value in zip(model, values, strict=True)])
    whole = found["spans"]["whole"]["against"]["base_rate"]
    assert whole["p"] == pytest.approx(stats.ttest_1samp(errors, 0.25).pvalue)
    folded = scored(values, model, baseline, folds=5)["spans"]["whole"]["against"]["base_rate"]
    assert np.ptp(folded["skill_gain_interval"]) == pytest.approx(1.5 * np.ptp(whole["skill_gain_interval"]))


def test_the_interval_of_a_gain_in_auc_agrees_with_a_bootstrap():
    random = np.random.default_rng(0)
    positive = random.random(200) < 0.4
    first = positive + random.normal(size=200)
    second = first + random.normal(size=200)
    draws = random.integers(0, 200, (400, 200))
    gains = [auc(first[draw], positive[draw]) - auc(second[draw], positive[draw]) for draw in draws]
    assert auc_difference_interval(first, second, positive) == pytest.approx(
        np.quantile(gains, [0.025, 0.975]), abs=0.01
    )


def test_alerts_calibration_and_coverage_by_hand():
    values = [0, 0, 0, 1, 1]
    model = [[0.2, 0.6, 0.6, 0.6, 0.6], [0.5, 0.5, 0.1], [0.5, 0.5], [0.2, 0.9], [0.5, 0.9]]
    found = scored(values, model, [[0.5] * len(curve) for curve in model])
    alerts = found["alerts"]["model"]
    assert [alerts[name] for name in ("false_alarm_rate", "precision", "recall")] == pytest.approx(
        [1 / 2, 2 / 3, 2 / 3]
    )
    assert alerts["lead_time"] == 2  # One alert has four messages after it, and the other none.
    assert found["alerts"]["tfidf"]["precision"] is None and found["alerts"]["tfidf"]["recall"] == 0
    assert found["last_message"]["model"]["calibration_error"] == pytest.approx((3 * 0.4 + 2 * 0.1) / 5)
    assert calibration_bins(np.full(9, 0.5), np.arange(9.0), 3).sizes.tolist() == [9]

    price = Outcome(name="price", yes_above=None, mean=3, lowest=0, highest=9, bad_up_to=2)
    last = scored([1, 2, 4, 8], [[1.5], [3], [4], [5]], [[3]] * 4, outcome=price)["last_message"]
    assert (last["model"]["coverage"], last["tfidf"]["coverage"], last["model"]["auc"]) == (0.75, 0.5, 1)


def test_each_span_gets_a_verdict_of_its_own():
    random = np.random.default_rng(0)
    values = np.arange(60) % 2
    misled, knowing, baseline = (noisy(values, [2] * 60, signal, 0.1, random) for signal in (-0.2, 0.9, 0))
    found = scored(values, np.hstack([misled, knowing]), np.hstack([baseline, baseline]))
    assert verdicts(found["spans"]["first_half"]) == verdicts(found["by_message"][0]) == ["worse", "worse"]
    assert verdicts(found["spans"]["last"]) == verdicts(found["spans"]["whole"]) == ["beats", "beats"]


def test_the_verdict_warns_of_a_forecast_without_skill_and_of_too_many_false_alarms():
    random = np.random.default_rng(0)
    values = np.arange(60) % 2

    def cautions(signal, noise, false_alarms):
        found = scored(values, noisy(values, [4] * 60, signal, noise, random), [[0.5] * 4] * 60)
        text = " ".join(forecast_verdict(found | {"alert_rule": {"false_alarms": false_alarms}}))
        return "Do not act" in text, "false alarms are above" in text

    assert cautions(signal=0, noise=0.3, false_alarms=0.1) == (True, True)
    assert cautions(signal=0, noise=0.3, false_alarms=0.9) == (True, False)
    assert cautions(signal=0.9, noise=0.1, false_alarms=0.1) == (False, False)


def test_neither_a_lucky_lean_nor_an_overfitted_baseline_makes_a_win():
    random = np.random.default_rng(0)
    mostly_good = [1] * 28 + [0] * 2
    leaning = scored(mostly_good, [[0.6]] * 30, [[0.5]] * 30)
    assert leaning["spans"]["whole"]["model"]["skill"] > 0.2
    assert verdicts(leaning["spans"]["whole"]) == ["undecided", "undecided"]

    values = np.arange(100) % 2
    level = scored(values, [[0.5] * 4] * 100, noisy(values, [4] * 100, 0, 0.4, random))
    assert verdicts(level["spans"]["whole"]) == ["undecided", "no_skill"]
