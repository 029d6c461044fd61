"""Saying in sentences whether tuning helped. A difference counts only if its 95% interval excludes zero."""

from typing import Any

from headway.core.wording import counted
from headway.evaluation.statistics import SIGNIFICANCE, Difference
from headway.models.loading.location import FROM_SCRATCH

_LOWER_IS_BETTER = ("loss", "bits_per_character")
_TITLES = {
    "loss": "loss",
    "bits_per_character": "bits a character",
    "act_f1": "act F1",
    "margin": "the margin of chosen replies",
}


def interval_text(difference: Difference) -> str:
    """Format a difference with its sign, followed by its interval if it has one."""
    text = f"{difference['difference']:+.3f}"
    if difference["interval"] is None:
        return text
    low, high = difference["interval"]
    return f"{text} ({low:+.3f} to {high:+.3f})"


def _standing(name: str, difference: Difference) -> str:
    """Return the words that go between the names of the two systems."""
    if difference["p"] is None or difference["p"] >= SIGNIFICANCE:
        return "does not differ significantly from"
    is_lower = difference["difference"] < 0
    return "beats" if is_lower == name.endswith(_LOWER_IS_BETTER) else "is worse than"


def _comparison(name: str, ours: float, theirs: float, other: str, difference: Difference) -> str:
    figures = f"{ours:.3f} against {theirs:.3f}, a difference of {interval_text(difference)}"
    return f"In {_TITLES[name]}, the tuned model {_standing(name, difference)} {other}: {figures}."


def _judge_sentence(judge: dict[str, Any], ours: str, theirs: str) -> str:
    if judge["p"] is None or judge["p"] >= SIGNIFICANCE:
        finding = "has no significant preference"
    else:
        finding = f"prefers {ours if judge['wins'] > judge['losses'] else theirs}"
    counts = f"{ours} won {counted(judge['wins'], 'turn')}, tied {judge['ties']} and lost {judge['losses']}"
    failures = f" It failed on {judge['failed']} more." if judge["failed"] else ""
    return f"The judge, {judge['model']}, {finding}: {counts}.{failures}"


def tuning_verdict(results: dict[str, Any]) -> list[str]:
    """Sum up one model's results against its base."""
    tuned = results["tuned"]
    dialogues = counted(results["dialogues"], f"{results['split']} dialogue")
    sentences = [
        f"{results['model']} is set against {results['base']}, untuned, on {dialogues}. Brackets hold 95% intervals."
    ]
    for name in ("loss", "act_f1", "margin"):
        if name in tuned:
            difference = results["differences"][name]
            sentences.append(_comparison(name, tuned[name], results["untuned"][name], "its base", difference))
    if baseline := results["most_frequent_act"]:
        other = f"always planning {baseline['act']}"
        difference = baseline["tuned_difference"]
        sentences.append(_comparison("act_f1", tuned["act_f1"], baseline["act_f1"], other, difference))
    if results["judge"]:
        sentences.append(_judge_sentence(results["judge"], "the tuned model", "the untuned model"))
    if results["base"].startswith(FROM_SCRATCH):
        sentences.append("The base has random weights, so any training beats it.")
    if results["family"] in ("reinforce", "preference"):
        sentences.append(
            "This model was tuned to reach an outcome, and the loss shows only how far it has moved from the corpus's "
            "language. `headway trial` measures the outcome."
        )
    return sentences


def pair_verdict(results: dict[str, Any]) -> list[str]:
    """Sum up one tuned model's results against another's."""
    ours = results["model"]
    theirs = results["against"]
    sentences = [
        f"In {_TITLES[name]}, {ours} {_standing(name, difference)} {theirs}: {interval_text(difference)}."
        for name, difference in results["differences"].items()
    ]
    if "bits_per_character" not in results["differences"]:
        sentences.append(f"{ours} and {theirs} predict different text, so their losses are not compared.")
    if results["judge"]:
        sentences.append(_judge_sentence(results["judge"], ours, theirs))
    return sentences
