"""Evaluating one progression model, from its name to its report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headway.evaluation.progression.scores import EvaluationSet, fitted_on_validation, traces_of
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
    """Score a progression model and the baselines on one split of a corpus.

    Args:
        model: A finished run, an exported folder or a Hub id.
        data: The folder of a prepared corpus.
        split: The split to evaluate on.
        sheets: One filled rating sheet for each rater.
        int8: Whether to run the model in 8 bits.
        report: Where to write the HTML report, if one is wanted.

    Returns:
        The results as JSON, and the caption for their table.
    """
    evaluation_set = EvaluationSet.for_model(model, data, split, sheets)
    evaluation_set.check_held_out(model)
    if report:
        check_report(report)

    scorer = load_scorer(model, int8, cache=True)
    traces = traces_of(scorer, evaluation_set.histories)
    curves = [trace.values for trace in traces]
    results = evaluation_set.results(scorer, curves, with_validation=fitted_on_validation(model))

    caption = f"{results['dialogues']} {split} dialogues; 95% intervals in brackets."
    if len(sheets) > 1:
        caption += f" The raters' kappa is {figure(results['kappa'])}."
    if report:
        table = (caption, score_rows("model", results))
        write_evaluation(report, evaluation_set, scorer, traces, table)
    return results, caption
