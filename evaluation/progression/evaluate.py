"""Evaluating one progression model, from its name to its report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.wording import counted
from headway.evaluation.forecast.measuring import ForecastEvaluation
from headway.evaluation.forecast.tables import EXPLANATIONS, forecast_tables
from headway.evaluation.forecast.verdict import curve_verdict, forecast_verdict
from headway.evaluation.progression.scores import EvaluationSet, fitted_on_validation, readings_of
from headway.evaluation.progression.summary import CalibrationChart, EvaluationSummary, SkillChart
from headway.evaluation.reports.report import check_report, write_evaluation
from headway.evaluation.reports.tables import CURVE_EXPLANATIONS, CaptionedTable, figure, score_rows
from headway.models.forecast.alerts import DEFAULT_FALSE_ALARMS, AlertRule
from headway.models.scoring import load_scorer

_NO_FORECAST = "This model is from Headway 0.1.0, and has curves but no forecast. Train it again to get one."


def evaluate(
    model: str,
    data: Path,
    split: str = "test",
    sheets: Sequence[Path] = (),
    int8: bool = False,
    report: Path | None = None,
    false_alarms: float | None = None,
    folds: int | None = None,
) -> tuple[dict[str, Any], EvaluationSummary]:
    """Score a progression model's forecasts and curves, each beside two baselines.

    Args:
        model: A finished run, an exported folder or a Hub id.
        data: The folder of a prepared corpus.
        split: The split to evaluate on.
        sheets: One filled rating sheet for each rater.
        int8: Whether to run the model in 8 bits.
        report: Where to write the HTML report, if one is wanted.
        false_alarms: The share of good endings that may raise an alert, if it is not the usual one.
        folds: How many folds to cross-validate the forecast with, or 0 for none. With None, a small split is
            cross-validated if that is quick. The curves are always the named model's, on the named split.

    Returns:
        The results as JSON, and what a reader is told of them.
    """
    if folds == 1:
        raise HeadwayError("--folds is at least 2, or 0 for no cross-validation.")
    if folds and int8:
        raise HeadwayError("--folds fits and scores exact models, so it cannot go with --int8.")
    evaluation_set = EvaluationSet.for_model(model, data, split, sheets)
    evaluation_set.check_held_out(model)
    if report:
        check_report(report)

    scorer = load_scorer(model, int8, cache=True)
    if false_alarms is not None or folds:
        scorer.require_forecaster()
    forecast = None
    if scorer.forecaster:
        rate = DEFAULT_FALSE_ALARMS if false_alarms is None else false_alarms
        forecast = ForecastEvaluation(
            model, scorer.forecaster, evaluation_set.corpus, evaluation_set.splits, split, rate
        )

    readings = readings_of(scorer, evaluation_set.dialogues)
    curves = [reading.trace.values for reading in readings]
    curve_results = evaluation_set.results(scorer, curves, with_validation=fitted_on_validation(model))
    # The folds are fitted and scored exactly, so they would say nothing of the model in 8 bits.
    figures, method = forecast.measure(readings, 0 if int8 else folds) if forecast else (None, [_NO_FORECAST])
    findings = forecast_verdict(figures) if figures else [curve_verdict(curve_results)]
    results = {"verdict": [*method, *findings], "forecast": figures, **curve_results}

    summary = _summary(model, data, results, forecast.rule if forecast else None)
    if report:
        write_evaluation(report, evaluation_set, scorer, readings, summary)
    return results, summary


def _curve_table(results: dict[str, Any]) -> CaptionedTable:
    dialogues = counted(results["dialogues"], f"{results['split']} dialogue")
    caption = f"Curves of acceptability, on {dialogues}; 95% intervals in brackets."
    if len(results.get("by_rater", ())) > 1:
        caption += f" The raters' kappa is {figure(results['kappa'])}."
    return caption, score_rows("model", results)


def _summary(model: str, data: Path, results: dict[str, Any], rule: AlertRule | None) -> EvaluationSummary:
    figures = results["forecast"]
    tables = [*(forecast_tables(figures) if figures else ()), _curve_table(results)]
    known = EXPLANATIONS | CURVE_EXPLANATIONS
    explanations = {title: known[title] for _, rows in tables for title in rows[0] if title in known}
    summary = EvaluationSummary(model, str(data), results["verdict"], tables, explanations, rule)
    if figures:
        by_message = figures["by_message"]
        summary.skill = SkillChart(
            messages=[scores["message"] for scores in by_message],
            model=[scores["model"]["skill"] for scores in by_message],
            baseline=[scores["tfidf"]["skill"] for scores in by_message],
        )
        summary.calibration = CalibrationChart(**figures["calibration"])
    return summary
