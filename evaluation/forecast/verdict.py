"""Saying in plain sentences whether a forecast beats the baselines. `figures` is always what `measuring` returned."""

from collections.abc import Sequence
from typing import Any

from headway.evaluation.forecast.scores import BASELINES, LEAST_ENDINGS, verdicts
from headway.evaluation.reports.tables import p_value

_NAMES = {"base_rate": "the base rate", "tfidf": "the TF-IDF baseline"}
_SPANS = {"whole": "Over whole chats", "first_half": "In the first half of a chat", "last": "At the last message"}
_FINDINGS = {
    "beats": "beats {}",
    "worse": "is worse than {}",
    "undecided": "cannot be told apart from {} on this much data",
    "no_skill": "has less error than {}, which is no win without beating the base rate",
}
_MAX_LISTED = 10


def _sentence(opening: str, against: dict[str, Any]) -> str:
    """Word the `verdict` and the `p` of the test against each baseline."""
    by_verdict: dict[str, list[str]] = {}
    for baseline, test in against.items():
        evidence = "" if test["p"] is None else f" (p = {p_value(test['p'])})"
        by_verdict.setdefault(test["verdict"], []).append(_NAMES[baseline] + evidence)
    findings = []
    for verdict, baselines in by_verdict.items():
        conjunction = " or " if verdict == "undecided" else " and "
        findings.append(_FINDINGS[verdict].format(conjunction.join(baselines)))
    return f"{opening}, the model {', and '.join(findings)}."


def _worse_messages(by_message: Sequence[dict[str, Any]]) -> list[str]:
    """Name the messages at which the model is worse than a baseline beyond noise, or say that there are none."""
    sentences = []
    for baseline in BASELINES:
        worse = [str(scores["message"]) for scores in by_message if scores["against"][baseline]["verdict"] == "worse"]
        if worse:
            listed = ", ".join(worse[:_MAX_LISTED])
            if len(worse) > _MAX_LISTED:
                listed += f" and {len(worse) - _MAX_LISTED} more"
            noun = "message" if len(worse) == 1 else "messages"
            sentences.append(f"It is worse than {_NAMES[baseline]} beyond noise at {noun} {listed}.")
    tested = [scores["message"] for scores in by_message if scores["against"]["base_rate"]["skill_gain_interval"]]
    if tested and not sentences:
        sentences.append(f"Up to message {tested[-1]}, it is nowhere worse than either baseline beyond noise.")
    return sentences


def _alert_sentence(figures: dict[str, Any]) -> str:
    model = figures["alerts"]["model"]
    baseline = figures["alerts"]["tfidf"]
    if model["threshold"] is None:
        rate = figures["alert_rule"]["false_alarms"]
        return f"Training had too few good endings to choose an alert threshold for a false-alarm rate of {rate:g}."
    return (
        f"Its alerts caught {model['recall']:.0%} of the bad endings and were raised in "
        f"{model['false_alarm_rate']:.0%} of the good ones. For the TF-IDF baseline, these are "
        f"{baseline['recall']:.0%} and {baseline['false_alarm_rate']:.0%}."
    )


def _cautions(figures: dict[str, Any]) -> list[str]:
    """Say what someone who is about to act on the forecast would otherwise have to work out from the figures."""
    sentences = []
    asked = figures["alert_rule"]["false_alarms"]
    fewest, _ = figures["alerts"]["model"]["false_alarm_rate_interval"]
    if fewest > asked:
        sentences.append(
            f"The model's false alarms are above the rate of {asked:g} that its threshold was chosen for, beyond "
            "noise. That happens with few training dialogues, or with new ones that are unlike them."
        )
    if all(scores["against"]["base_rate"]["verdict"] != "beats" for scores in figures["spans"].values()):
        sentences.append(
            "Do not act on this forecast yet, since it is not shown to beat the base rate. It needs more chats, or an "
            "outcome that shows in the text."
        )
    return sentences


def forecast_verdict(figures: dict[str, Any]) -> list[str]:
    """Return the findings. The test over whole chats comes first, because it is the one that decides."""
    bad = figures["bad_endings"]
    good = figures["dialogues"] - bad
    if min(bad, good) < LEAST_ENDINGS:
        return [
            f"The model cannot be told apart from the baselines on this much data. A test needs {LEAST_ENDINGS} good "
            f"and {LEAST_ENDINGS} bad endings, and these dialogues have {good} and {bad}."
        ]
    spans = [_sentence(_SPANS[span], scores["against"]) for span, scores in figures["spans"].items()]
    return [*spans, *_worse_messages(figures["by_message"]), _alert_sentence(figures), *_cautions(figures)]


def curve_verdict(results: dict[str, Any]) -> str:
    """Word the tests of the curves' last values in `evaluate`'s results, for when there is no forecast to test."""
    baselines = {"base_rate": results["baselines"]["training_mean"], "tfidf": results["baselines"]["tfidf_ridge"]}
    enough = results["dialogues"] >= 2 * LEAST_ENDINGS
    gains = {name: scores["mae"] - results["mae"] for name, scores in baselines.items()}
    p_values = {name: scores["mae_p"] if enough else None for name, scores in baselines.items()}
    against = {name: {"verdict": found, "p": p_values[name]} for name, found in verdicts(gains, p_values).items()}
    return _sentence("By the error of its last value of acceptability", against)
