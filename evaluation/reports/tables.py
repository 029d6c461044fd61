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

    rows = [["", *(TITLES[metric] for metric in metrics)]]
    for label, scores in systems.items():
        cells = [figure(scores[metric], scores.get(f"{metric}_interval")) for metric in metrics]
        rows.append([label, *cells])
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
    """Format the results of `compare` as a table of scores and, for two systems or more, a table of t-tests."""
    metrics = [metric for metric in TITLES if metric in results["baselines"]["training_mean"]]
    tables = [_comparison_rows(results, metrics)]
    if results["tests"]:
        tables.append(_t_test_rows(results["tests"], metrics))
    return "\n\n".join(markdown(rows) for rows in tables)
