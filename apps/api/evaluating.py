"""Evaluating or comparing models of either kind. Each kind has options of its own, which the other refuses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from headway.apps.api.options import LanguageEvaluationOptions, flag_of, refuse_flags
from headway.apps.api.results import Results
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.settings import Settings, validated_options
from headway.evaluation.language.kinds import is_language_model

if TYPE_CHECKING:
    from headway.evaluation.language.evaluate import LanguageOptions

# When one of these options is given for the wrong kind of model, the error ends with what the user probably meant.
_HINTS = {"--precision": "--int8 scores in int8.", "--int8": "--precision sets the number format."}


class _Options(Settings):
    split: Literal["validation", "test"]
    false_alarms: float | None = Field(None, gt=0, lt=1)
    folds: NonNegativeInt | None = None
    ratings: tuple[Path, ...] = ()
    int8: bool = False
    seeds: PositiveInt = 1
    base: str | None = None
    limit: PositiveInt | None = None
    replies: NonNegativeInt | None = None
    judge: str | None = None


def evaluate_any(
    model: str, data: Path, split: str, report: Path | None, options: Mapping[str, Any], chat: Mapping[str, Any]
) -> Results:
    """Evaluate a model. The arguments are those of `api.evaluate`, and `options` has only what the user gave."""
    checked = _checked(data, split, options)
    is_language = is_language_model(model)
    _refuse_other_kinds_options(options, chat, is_language)
    if is_language:
        from headway.evaluation.language.evaluate import evaluate_language_model

        findings = evaluate_language_model(model, data, _language_options(checked, chat), checked.base, report)
        return Results(findings.results, findings.text(), findings.failed_judgments)

    from headway.evaluation.progression.evaluate import evaluate

    figures, summary = evaluate(
        model, data, checked.split, checked.ratings, checked.int8, report, checked.false_alarms, checked.folds
    )
    return Results(figures, summary.text())


def are_language_models(systems: Sequence[str]) -> bool:
    """Say whether a comparison is of tuned language models. If not, it is of progression models or their recipes."""
    from headway.train.config.recipe import is_recipe

    return not any(map(is_recipe, systems)) and is_language_model(systems[0])


def compare_any(
    systems: Sequence[str],
    data: Path,
    output: Path,
    split: str,
    report: Path | None,
    overrides: Sequence[str],
    options: Mapping[str, Any],
    chat: Mapping[str, Any],
) -> Results:
    """Compare models. The arguments are those of `api.compare`, and `options` has only what the user gave."""
    checked = _checked(data, split, options)
    is_language = are_language_models(systems)
    _refuse_other_kinds_options(options, chat, is_language)
    if is_language:
        refuse_flags(overrides, "is for the recipes of progression models")

        from headway.evaluation.language.evaluate import compare_language_models

        findings = compare_language_models(systems, data, _language_options(checked, chat), report)
        return Results(findings.comparison, findings.text(), findings.failed_judgments)

    if report:
        raise HeadwayError("--report is for comparing language models. `evaluate` reports on one progression model.")

    from headway.evaluation.progression.comparison import compare
    from headway.evaluation.reports.tables import comparison_text

    figures = compare(systems, data, output, checked.seeds, checked.split, checked.ratings, checked.int8, overrides)
    return Results(figures, comparison_text(figures))


def _checked(data: Path, split: str, options: Mapping[str, Any]) -> _Options:
    Corpus(data)  # A wrong path is refused before the slow imports.
    checked = validated_options(_Options, {**options, "split": split})
    if len({sheet.resolve() for sheet in checked.ratings}) < len(checked.ratings):
        raise HeadwayError("--ratings names one file twice.")
    return checked


def _refuse_other_kinds_options(options: Mapping[str, Any], chat: Mapping[str, Any], is_language: bool) -> None:
    given = [name for name, value in options.items() if value is not False and value != []]
    for_language = [name for name in given if name in LanguageEvaluationOptions.__annotations__]
    for_progression = [name for name in given if name not in for_language]
    if is_language:
        refuse_flags(map(flag_of, for_progression), "is for progression models", _HINTS)
    else:
        refuse_flags(map(flag_of, [*for_language, *chat]), "is for language models that Headway tuned", _HINTS)


def _language_options(options: _Options, chat: Mapping[str, Any]) -> "LanguageOptions":
    from headway.evaluation.language.evaluate import LanguageOptions

    language = LanguageOptions(split=options.split, limit=options.limit, replies=options.replies, judge=options.judge)
    return replace(language, backends=replace(language.backends, **chat))
