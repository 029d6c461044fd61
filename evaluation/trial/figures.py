"""A trial's intervals and tests. The unit is the scenario, since plays of one scenario are not independent."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from headway.agents.environments.language import mean_words, variety
from headway.evaluation.statistics import mean_difference, mean_interval, mean_of_known, share_interval, sign_test
from headway.evaluation.trial.honesty import Standing
from headway.evaluation.trial.store import Entry


@dataclass
class Evidence:
    """All that a trial has gathered on one system. Every list follows the same scenarios and seeds.

    Attributes:
        name: The system's name.
        file: The journal of its dialogues.
        entries: Its dialogues with the trial's user.
        standing: Whether that user and the outcome model are held out from it.
        perplexity: That of people's turns, under its model.
        with_own_partner: Its dialogues with the user that it trained or planned against.
        own_forecasts: What the outcome model that it was optimised against makes of `entries`.
        own_forecasts_of_first: What that model makes of the first system's.
    """

    name: str
    file: Path
    entries: list[Entry]
    standing: Standing
    perplexity: float | None = None
    with_own_partner: list[Entry] | None = None
    own_forecasts: list[float] | None = None
    own_forecasts_of_first: list[float] | None = None


def by_scenario(values: Sequence[float], seeds: int) -> np.ndarray:
    """Return each scenario's mean, from values in which a scenario's `seeds` plays stand together."""
    return np.array(values, dtype=float).reshape(-1, seeds).mean(1)


def is_yes_or_no(values: np.ndarray) -> bool:
    """Say whether every value is 0 or 1."""
    return bool(np.isin(values, (0, 1)).all())


def estimate(values: np.ndarray, is_share: bool) -> dict[str, Any]:
    """Return the `mean` of the scenarios' values, and its 95% `interval`.

    Args:
        is_share: Whether each dialogue's outcome is yes or no, or the chance of yes. Student's interval could then pass
            0 or 1, and have no width for a system that always succeeds.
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
    # Differences that are all equal show no spread, and an interval of no width would claim certainty.
    interval, p = mean_difference(differences) if np.ptp(differences) else (None, None)
    test = "t-test"
    if p is None or len(np.unique(np.abs(differences[differences != 0]))) == 1:
        test = "sign test"
        p = sign_test(better, worse) if better + worse else 1.0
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


def _outcomes(entries: Sequence[Entry], seeds: int) -> np.ndarray:
    return by_scenario([entry.trial.outcome for entry in entries], seeds)


def system_figures(evidence: Sequence[Evidence], seeds: int, is_probability: bool) -> list[dict[str, Any]]:
    """Return each system's figures, as `headway trial --json` prints them. All but the first are tested against it.

    Args:
        is_probability: Whether the outcome is a model's forecast of yes or no.
    """
    every_outcome = np.array([entry.trial.outcome for item in evidence for entry in item.entries])
    is_share = is_probability or is_yes_or_no(every_outcome)
    outcomes = [_outcomes(item.entries, seeds) for item in evidence]
    tests = [paired(values, outcomes[0]) for values in outcomes[1:]]
    for test, corrected in zip(tests, holm([test["p"] for test in tests]), strict=True):
        test["p_corrected"] = corrected
    return [
        {
            "name": item.name,
            "outcome": estimate(values, is_share),
            "against_first": test,
            "held_out": item.standing.held_out,
            "remarks": item.standing.remarks,
            **_signs_of_gaming(item),
            **_own_measures(item, values, seeds),
            "file": str(item.file),
        }
        for item, values, test in zip(evidence, outcomes, [None, *tests], strict=True)
    ]


def _signs_of_gaming(item: Evidence) -> dict[str, Any]:
    results = [entry.trial for entry in item.entries]
    replies = [reply.content for entry in item.entries for reply in entry.replies]
    fact_names = dict.fromkeys(name for result in results for name in result.facts)
    return {
        "user_outcome": mean_of_known([result.user_outcome for result in results]),
        "facts": {name: mean_of_known([result.facts.get(name) for result in results]) for name in fact_names},
        "variety": variety(replies),
        "replies_a_dialogue": len(replies) / len(results),
        "words_a_reply": mean_words(replies),
        "ended": float(np.mean([result.ended for result in results])),
        "perplexity": item.perplexity,
    }


def _own_measures(item: Evidence, outcomes: np.ndarray, seeds: int) -> dict[str, Any]:
    """Say how much better the system looks to the models that it was optimised against.

    Two outcome models need not agree on the level, so its own one is asked for the gain over the first system.
    """
    figures: dict[str, Any] = {"own_partner": None, "own_outcome_model": None}
    if item.with_own_partner:
        own = _outcomes(item.with_own_partner, seeds)
        gap = paired(own, outcomes)
        figures["own_partner"] = {"model": item.standing.own_partner, "mean": float(own.mean()), "gap": gap}
    if item.own_forecasts and item.own_forecasts_of_first:
        own = by_scenario(item.own_forecasts, seeds)
        figures["own_outcome_model"] = {
            "model": item.standing.own_outcome_model,
            "mean": float(own.mean()),
            "against_first": paired(own, by_scenario(item.own_forecasts_of_first, seeds)),
        }
    return figures
