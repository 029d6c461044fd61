"""A trial's tests keep their level, and its intervals their coverage."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from headway.evaluation.trial.figures import Evidence, by_scenario, estimate, holm, paired, system_figures
from headway.evaluation.trial.honesty import Standing
from headway.evaluation.trial.store import Entry, Result


def test_holms_correction_is_that_of_the_textbook():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.9]) == [1, 1] and holm([]) == []


def test_yes_and_no_get_an_exact_test_and_an_interval_that_has_width_at_the_edge():
    always = np.ones(5)
    assert paired(always, np.zeros(5))["p"] == pytest.approx(2 / 2**5)
    assert paired(always, always)["p"] == 1
    assert paired(always, always)["interval"] is paired(always, np.zeros(5))["interval"] is None
    assert paired(np.array([3.0]), np.array([1.0]))["p"] == 1
    assert estimate(always, is_share=True)["interval"] == pytest.approx([0.566, 1], abs=1e-3)


def test_other_outcomes_get_the_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    test = paired(second, first)
    assert test["test"] == "t-test" and test["p"] == pytest.approx(stats.ttest_rel(second, first).pvalue)
    assert (test["better"], test["worse"]) == ((second > first).sum(), (second < first).sum())


def test_equal_systems_are_rarely_found_to_differ_although_a_scenarios_plays_agree():
    random = np.random.default_rng(0)
    false_findings = 0
    for _ in range(200):
        # Each of four systems happens to suit some scenarios, in all five plays of them.
        plays = random.normal(size=(4, 20, 1)) + 0.1 * random.normal(size=(4, 20, 5))
        first, *others = (by_scenario(system.ravel(), seeds=5) for system in plays)
        false_findings += min(holm([paired(other, first)["p"] for other in others])) < 0.05
    assert 2 <= false_findings <= 18


def test_the_interval_of_a_forecast_chance_stays_below_1():
    def entry(chance):
        result = Result(key="", seed=[0], opening=0, ended=True, outcome=chance, user_outcome=None, facts={})
        return Entry(messages=[{"role": "assistant", "content": "Hello."}], trial=result)

    evidence = [Evidence("mine", Path(), [entry(chance) for chance in (0.99, 0.99, 0.8)], Standing())]
    (as_chance,) = system_figures(evidence, seeds=1, is_probability=True)
    (as_number,) = system_figures(evidence, seeds=1, is_probability=False)
    assert as_chance["outcome"]["interval"][1] == 1 < as_number["outcome"]["interval"][1]
