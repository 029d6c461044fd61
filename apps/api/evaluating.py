"""Choosing between the two evaluations by the model's family. Each has options of its own, which the other refuses."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from headway.apps.api.options import LanguageEvaluationOptions, ProgressionEvaluationOptions, flag_of
from headway.apps.api.results import Results
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.settings import Settings, validated_options
from headway.evaluation.language.kinds import is_language_model

# When one of these options is given for the wrong kind of model, the error ends with what the user probably meant.
_HINTS = {"precision": "--int8 scores in int8.", "int8": "--precision sets the number format."}


class _Options(Settings):
    split: Literal["validation", "test"]
    false_alarms: float | None = Field(None, gt=0, lt=1)
    folds: NonNegativeInt | None = None
    ratings: tuple[Path, ...] = ()
    int8: bool = False
    base: str | None = None
    limit: PositiveInt | None = None
    replies: NonNegativeInt | None = None
    judge: str | None = None


def evaluate_any(
    model: str, data: Path, split: str, report: Path | None, options: Mapping[str, Any], chat: Mapping[str, Any]
) -> Results:
    """Evaluate a model. The arguments are those of `api.evaluate`, and `options` has only what the user gave."""
    Corpus(data)  # A wrong path is refused before the slow imports.
    checked = validated_options(_Options, {**options, "split": split})
    if len({sheet.resolve() for sheet in checked.ratings}) < len(checked.ratings):
        raise HeadwayError("--ratings names one file twice.")
    given = [name for name, value in options.items() if value is not False and value != []]
    if is_language_model(model):
        _refuse((name for name in given if name in ProgressionEvaluationOptions.__annotations__), "progression models")
        return _evaluate_language_model(model, data, report, checked, chat)
    for_language = [*(name for name in given if name in LanguageEvaluationOptions.__annotations__), *chat]
    _refuse(for_language, "language models that Headway tuned")
    return _evaluate_progression_model(model, data, report, checked)


def _refuse(misplaced: Iterable[str], kind: str) -> None:
    for name in misplaced:
        raise HeadwayError(f"{flag_of(name)} is for {kind}. {_HINTS.get(name, 'Leave it out.')}")


def _evaluate_language_model(
    model: str, data: Path, report: Path | None, options: _Options, chat: Mapping[str, Any]
) -> Results:
    from dataclasses import replace

    from headway.evaluation.language.evaluate import LanguageOptions, evaluate_language_model

    measured = LanguageOptions(split=options.split, limit=options.limit, replies=options.replies, judge=options.judge)
    measured = replace(measured, backends=replace(measured.backends, **chat))
    findings = evaluate_language_model(model, data, measured, options.base, report)
    return Results(findings.results, findings.text(), findings.failed_judgments)


def _evaluate_progression_model(model: str, data: Path, report: Path | None, options: _Options) -> Results:
    from headway.evaluation.progression.evaluate import evaluate

    figures, summary = evaluate(
        model, data, options.split, options.ratings, options.int8, report, options.false_alarms, options.folds
    )
    return Results(figures, summary.text())
