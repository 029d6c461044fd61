"""Results as rows of text, for the terminal and the report."""

from collections.abc import Sequence
from typing import Any

MANUAL_METRICS = ("utt", "utt-sl", "dlg-sl", "dlg-sl-f")
Rows = list[list[str]]
TITLES = {
    "mae": "MAE",
    "mae_ratio": "MAE / mean's",
    "slope_r": "slope r",
    "final_r": "final r",
    "message_10_r": "r at message 10",
    **{name: name for name in MANUAL_METRICS},
}
_BASELINES = {"training_mean": "training mean", "tfidf_ridge": "TF-IDF ridge"}


def figure(value: float | None, interval: Sequence[float] | None = None, sd: float | None = None) -> str:
    if value is None:
        return "-"
    spread = f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "" if sd is None else f" (± {sd:.3f})"
    return f"{value:.3f}{spread}"


def p_value(p: float | None) -> str:
    return "-" if p is None else f"{p:.2g}"


def markdown(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def score_rows(name: str, results: dict[str, Any]) -> Rows:
    metrics = [metric for metric in TITLES if metric in results]
    systems = {name: results} | {_BASELINES[key]: scores for key, scores in results["baselines"].items()}
    return [
        ["", *(TITLES[metric] for metric in metrics)],
        *([name, *(figure(s[m], s.get(f"{m}_interval")) for m in metrics)] for name, s in systems.items()),
    ]


def comparison_text(results: dict[str, Any]) -> str:
    metrics = [metric for metric in TITLES if metric in results["baselines"]["training_mean"]]
    rows = [["", "runs", *(TITLES[metric] for metric in metrics)]]
    for name, system in results["systems"].items():
        rows.append([name, str(len(system["runs"])), *(figure(system[m]["mean"], sd=system[m]["sd"]) for m in metrics)])
    for name, scores in results["baselines"].items():
        rows.append([_BASELINES[name], "", *(figure(scores[metric]) for metric in metrics)])
    tested = [metric for metric in metrics if metric != "mae_ratio"]
    tests = [["p of paired t-tests", "MAE, by dialogue", *(f"{TITLES[metric]}, by seed" for metric in tested)]]
    for test in results["tests"]:
        by_seed = (p_value(test["by_seed"].get(metric)) for metric in tested)
        tests.append([" v. ".join(test["systems"]), p_value(test["mae_by_dialogue"]), *by_seed])
    return markdown(rows) + (f"\n\n{markdown(tests)}" if results["tests"] else "")
