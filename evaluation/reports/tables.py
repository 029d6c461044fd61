"""Results as tables of text, for the terminal and the reports."""

from collections.abc import Sequence
from typing import Any

Rows = list[list[str]]  # The first row is the header.
CaptionedTable = tuple[str, Rows]

MANUAL_METRICS = ("utt", "utt-sl", "dlg-sl", "dlg-sl-f")
# These are the metrics of a progression model that tables show, in the order of their columns.
TITLES = {
    "mae": "MAE",
    "mae_ratio": "MAE / mean's",
    "slope_r": "slope r",
    "final_r": "final r",
    "message_10_r": "r at message 10",
    **{name: name for name in MANUAL_METRICS},
}
CURVE_EXPLANATIONS = {
    "MAE": "The mean distance between a curve's last value and the chat's acceptability; lower is better.",
    "MAE / mean's": "That error over the error of always predicting the training mean; under 1 is better than that.",
    "slope r": "The correlation of a curve's overall slope with acceptability; 0 is none, and 1 is perfect.",
    "final r": "The correlation of a curve's last value with acceptability.",
    "r at message 10": "The correlation of a curve's tenth value with acceptability.",
    "utt": "The correlation of the curves' values with the running sum of people's ratings.",
    "utt-sl": "The correlation of each message's change in the curve with people's rating of that message.",
    "dlg-sl": "The correlation of each curve's slope with the slope of the running sum of the ratings.",
    "dlg-sl-f": "The correlation of each curve's slope with the final sum of the ratings.",
    "p of MAE": "How often chance alone would put this baseline's MAE so far from the model's.",
}
# These are the parts of a dialogue over which a forecast's error is averaged.
SPAN_TITLES = {"whole": "whole chat", "first_half": "first half", "last": "last message"}
_BASELINE_TITLES = {"training_mean": "training mean", "tfidf_ridge": "TF-IDF ridge"}


def figure(value: float | None, interval: Sequence[float] | None = None, sd: float | None = None) -> str:
    """Format a number, followed by its confidence interval or else its standard deviation. None becomes a dash."""
    if value is None:
        return "-"
    if interval:
        return f"{value:.3f} ({interval[0]:.2f} to {interval[1]:.2f})"
    if sd is not None:
        return f"{value:.3f} (± {sd:.3f})"
    return f"{value:.3f}"


def p_value(p: float | None) -> str:
    """Format a p-value to two significant digits. None becomes a dash."""
    return "-" if p is None else f"{p:.2g}"


def markdown(rows: Rows) -> str:
    """Format a Markdown table, with its columns padded so that it also reads well in a terminal."""
    columns = zip(*rows, strict=True)
    widths = [max(map(len, column)) for column in columns]
    header, *body = rows
    rule = ["-" * width for width in widths]
    lines = []
    for row in [header, rule, *body]:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def score_rows(name: str, results: dict[str, Any]) -> Rows:
    """Tabulate the results of `evaluate`, with a row for the model, labelled `name`, and a row for each baseline."""
    metrics = [metric for metric in TITLES if metric in results]
    systems = {name: results}
    for baseline, scores in results["baselines"].items():
        systems[_BASELINE_TITLES[baseline]] = scores

    rows = [["", *(TITLES[metric] for metric in metrics), "p of MAE"]]
    for label, scores in systems.items():
        cells = [figure(scores[metric], scores.get(f"{metric}_interval")) for metric in metrics]
        rows.append([label, *cells, p_value(scores.get("mae_p"))])
    return rows


def _comparison_rows(results: dict[str, Any], metrics: Sequence[str]) -> Rows:
    rows = [["", "runs", *(TITLES[metric] for metric in metrics)]]
    for name, system in results["systems"].items():
        cells = [figure(system[metric]["mean"], sd=system[metric]["sd"]) for metric in metrics]
        rows.append([name, str(len(system["runs"])), *cells])
    for baseline, scores in results["baselines"].items():
        cells = [figure(scores[metric]) for metric in metrics]
        rows.append([_BASELINE_TITLES[baseline], "", *cells])
    return rows


def _skill_rows(systems: dict[str, Any]) -> Rows:
    """Tabulate the skill of each system that has a forecast, and under it that of TF-IDF on the same dialogues."""
    rows = [["skill of the forecast", "of", *SPAN_TITLES.values()]]
    for name, system in systems.items():
        if forecast := system["forecast"]:
            for key, label in (("model", name), ("tfidf", "its TF-IDF baseline")):
                cells = [figure(forecast[key][span]["mean"], sd=forecast[key][span]["sd"]) for span in SPAN_TITLES]
                rows.append([label, forecast["label"], *cells])
    return rows


def _t_test_rows(tests: Sequence[dict[str, Any]], metrics: Sequence[str]) -> Rows:
    # The ratio is the MAE divided by a constant, so its test would repeat the MAE's.
    tested = [metric for metric in metrics if metric != "mae_ratio"]
    by_seed_titles = [f"{TITLES[metric]}, by seed" for metric in tested]
    rows = [["p of paired t-tests", "MAE, by dialogue", *by_seed_titles]]
    for test in tests:
        by_seed = [p_value(test["by_seed"].get(metric)) for metric in tested]
        rows.append([" v. ".join(test["systems"]), p_value(test["mae_by_dialogue"]), *by_seed])
    return rows


def comparison_text(results: dict[str, Any]) -> str:
    """Format the results of `compare` as tables: the forecasts' skill, the curves' scores, and any t-tests."""
    metrics = [metric for metric in TITLES if metric in results["baselines"]["training_mean"]]
    tables = [_comparison_rows(results, metrics)]
    if any(system["forecast"] for system in results["systems"].values()):
        tables.insert(0, _skill_rows(results["systems"]))
    if results["tests"]:
        tables.append(_t_test_rows(results["tests"], metrics))
    return "\n\n".join(markdown(rows) for rows in tables)
