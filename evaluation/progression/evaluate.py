"""Evaluating one progression model, from its name to its report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headway.evaluation.progression.scores import EvaluationSet, traces_of
from headway.evaluation.reports.report import check_report, write_evaluation
from headway.evaluation.reports.tables import figure, score_rows
from headway.models.scoring import load_scorer


def evaluate(
    model: str,
    data: Path,
    split: str = "test",
    sheets: Sequence[Path] = (),
    int8: bool = False,
    report: Path | None = None,
) -> tuple[dict[str, Any], str]:
    """Return the results, and their table's caption."""
    evaluation_set = EvaluationSet.for_model(model, data, split, sheets)
    with_validation = evaluation_set.admit(model)
    if report:
        check_report(report)
    scorer = load_scorer(model, int8, cache=True)
    traces = traces_of(scorer, evaluation_set.histories)
    results = evaluation_set.results(scorer, [trace.values for trace in traces], with_validation)
    caption = f"{results['dialogues']} {split} dialogues; 95% intervals in brackets."
    if len(sheets) > 1:
        caption += f" The raters' kappa is {figure(results['kappa'])}."
    if report:
        write_evaluation(report, evaluation_set, scorer, traces, (caption, score_rows("model", results)))
    return results, caption
