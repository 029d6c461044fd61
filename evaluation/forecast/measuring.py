"""Measuring one model's forecast: on the split that the user named, or by cross-validation where that is too small."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from headway.core.errors import HeadwayError
from headway.core.wording import counted
from headway.datamodules.corpus import Corpus, Splits
from headway.datamodules.settings import CorpusSettings
from headway.evaluation.forecast.cross_validation import cross_validate, recipe_to_refit
from headway.evaluation.forecast.held_out import Baselines, HeldOut, with_outcome
from headway.evaluation.forecast.scores import ForecastScores, can_test, finite
from headway.evaluation.overlap import overlap_warning, trained_on
from headway.models.forecast.forecaster import Forecaster
from headway.models.loading.location import locate, read_info
from headway.models.scorers.base import Reading

FEW_DIALOGUES = 50
DEFAULT_FOLDS = 5
_MAX_QUICK_CORPUS = 2000  # A larger corpus takes too long to fit again unasked, however small its test split is.


class Measurement(NamedTuple):
    """The forecast's figures as JSON, or None if it could not be measured, and sentences that say how or why not."""

    figures: dict[str, Any] | None
    method: list[str]


@dataclass
class ForecastEvaluation:
    """Measures a model's forecast on a corpus, and never on a dialogue that it learned from.

    Attributes:
        model: A finished run, an exported folder or a Hub id.
        forecaster: That model's.
        corpus: The corpus.
        splits: Its dialogues, with only their spoken messages.
        split: The split that the user named.
        false_alarms: The share of good endings that may raise an alert.
    """

    model: str
    forecaster: Forecaster
    corpus: Corpus
    splits: Splits
    split: str
    false_alarms: float

    def __post_init__(self) -> None:
        self.rule = self.forecaster.good_endings.rule(self.false_alarms)
        self._outcome = self.forecaster.outcome
        self._info = read_info(locate(self.model))
        self._known = {split: with_outcome(dialogues, self._outcome) for split, dialogues in self.splits.items()}
        if self.split == "validation":  # Whoever evaluates on this split is keeping the test split for later.
            self._known["test"] = []

    def measure(self, readings: Sequence[Reading], folds: int | None) -> Measurement:
        """Return the figures.

        Args:
            readings: The model's reading of each dialogue of the named split.
            folds: How many folds to cross-validate with, or 0 for none. With None, a small split is cross-validated
                if that is quick.
        """
        if folds:
            return self._cross_validated(folds)
        if self.split == "validation":
            reason = "The forecast learned from the validation split, so only the curves are scored on it."
            return Measurement(None, [reason, f"--folds {DEFAULT_FOLDS} measures it without the test split."])
        for split in ("train", self.split):
            if not self._known[split]:
                lack = f"No {split} dialogue has '{self._outcome.name}', so only the curves are scored."
                return Measurement(None, [lack])
        if folds == 0 or len(self._known[self.split]) >= FEW_DIALOGUES:
            return self._on_split(readings)
        try:
            self._require_quick_refit()
            return self._cross_validated(DEFAULT_FOLDS)
        except HeadwayError as error:
            figures, method = self._on_split(readings)
            return Measurement(figures, [*method, f"The split is small, but cross-validation was not used. {error}"])

    def _require_quick_refit(self) -> None:
        """Raise a `HeadwayError` with the reason, if cross-validation should wait until it is asked for."""
        recipe_to_refit(self.model, self.corpus)
        if not trained_on(self.model, self.corpus):
            raise HeadwayError("Fits on these dialogues would not stand for a model that learned from others.")
        values = self._outcome.values([dialogue for dialogues in self._known.values() for dialogue in dialogues])
        if not can_test(self._outcome.ended_badly(values)):
            raise HeadwayError("Even the whole corpus has too few good or bad endings.")
        if "fitted" not in self._info or len(values) > _MAX_QUICK_CORPUS:
            raise HeadwayError(f"It trains the model again for each fold, so it waits for --folds {DEFAULT_FOLDS}.")

    def _on_split(self, readings: Sequence[Reading]) -> Measurement:
        recipe = self._info["recipe"]
        limits = {name: recipe["data"].get(name) for name in ("max_dialogues", "max_eval_dialogues")}
        data = CorpusSettings(path=str(self.corpus.folder), **limits)
        training = data.subset("train", self._known["train"])
        if recipe["trainer"]["limit_val_batches"] != 0:
            training = training + data.subset("validation", self._known["validation"])

        baselines = Baselines(training, self._outcome, self.false_alarms, recipe["seed"])
        held_out = baselines.beside(self.splits[self.split], readings, self.rule)
        dialogues = counted(len(held_out), f"{self.split} dialogue")
        method = [f"The forecast, {self._outcome.label}, was measured on {dialogues}."]
        if warning := overlap_warning(self.model, self.corpus, self.split):
            method.append(warning)
        return Measurement(self._figures(held_out, folds=0), method)

    def _cross_validated(self, folds: int) -> Measurement:
        recipe = recipe_to_refit(self.model, self.corpus)
        held_out = cross_validate(recipe, self.corpus, self._known, self._outcome, folds, self.false_alarms)
        method = (
            f"The forecast, {self._outcome.label}, was measured by cross-validation: the model's recipe was fitted "
            f"{folds} more times, and each of {len(held_out)} dialogues was forecast by a fit that had not seen it."
        )
        return Measurement(self._figures(held_out, folds), [method])

    def _figures(self, held_out: Sequence[HeldOut], folds: int) -> dict[str, Any]:
        rule = {"false_alarms": self.false_alarms, "threshold": finite(self.rule.threshold)}
        return {
            "label": self._outcome.label,
            "outcome": self._outcome.model_dump(),
            "folds": folds,
            "alert_rule": rule | {"on_anger": self.rule.on_anger},
            **ForecastScores(held_out, self._outcome, folds).results(),
        }
