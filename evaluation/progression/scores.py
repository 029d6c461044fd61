"""Scoring a progression model on one split of a corpus: section 4.2.2 and table 1 of the progression paper."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from headway.core.errors import HeadwayError
from headway.core.progress_bars import progress_bar
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.acceptability import NEEDS_ACCEPTABILITY, targets, with_acceptability
from headway.datamodules.schema import Dialogue, speech_only
from headway.evaluation.overlap import warn_of_overlap
from headway.evaluation.progression.baselines import mean_curves, ridge_curves
from headway.evaluation.progression.manual_metrics import agreement, manual_metrics
from headway.evaluation.progression.ratings import read_sheet
from headway.evaluation.statistics import correlation_interval, mean_interval, paired_p
from headway.models.loading.location import locate, read_info
from headway.models.scorers.base import Reading, Scorer, Trace
from headway.models.scorers.curve_metrics import Curve, correlation, slope
from headway.models.scoring import require_scorer

EARLY_MESSAGE = 10  # The value after this many messages shows how well a model forecasts from a beginning.
_DIALOGUES_PER_BATCH = 16


def _batches(dialogues: Sequence[Dialogue]) -> Iterator[Sequence[Dialogue]]:
    starts = range(0, len(dialogues), _DIALOGUES_PER_BATCH)
    for start in progress_bar(starts, desc="scoring", unit_scale=_DIALOGUES_PER_BATCH, unit="dialogue"):
        yield dialogues[start : start + _DIALOGUES_PER_BATCH]


def traces_of(scorer: Scorer, dialogues: Sequence[Dialogue], ends_only: bool = False) -> list[Trace]:
    """Return what `scorer.trace_dialogues` does, but work through the dialogues in batches and show a progress bar."""
    return [trace for batch in _batches(dialogues) for trace in scorer.trace_dialogues(batch, ends_only)]


def readings_of(scorer: Scorer, dialogues: Sequence[Dialogue]) -> list[Reading]:
    """Return what `scorer.read_dialogues` does, in batches and under a progress bar."""
    return [reading for batch in _batches(dialogues) for reading in scorer.read_dialogues(batch)]


def fitted_on_validation(model: str | Path) -> bool:
    """Say whether the model learned from the validation split too, as those fitted over frozen encoders do."""
    return "fitted" in read_info(locate(model))


class EvaluationSet:
    """The dialogues on which progression models are measured, with any ratings that people gave them.

    Every method that takes curves expects one for each of `dialogues`, in that order.

    Args:
        data: The folder of a prepared corpus.
        split: The split to evaluate on. Its dialogues that have no acceptability are left out.
        outcome: The attribute from which acceptability is computed, or None for the corpus's own acceptability.
        sheets: One filled rating sheet for each rater.
    """

    def __init__(self, data: Path, split: str, outcome: str | None, sheets: Sequence[Path] = ()) -> None:
        self.corpus = Corpus(data)
        self.split = split
        self.outcome = outcome
        labelled = with_acceptability(self.corpus.read(), outcome)
        self.splits = {name: list(map(speech_only, dialogues)) for name, dialogues in labelled.items()}
        for name in ("train", split):
            if not self.splits[name]:
                raise HeadwayError(f"{self.corpus.file(name)}: no dialogue has {NEEDS_ACCEPTABILITY}.")
        self.dialogues = self.splits[split]
        self.histories = [dialogue.messages for dialogue in self.dialogues]
        self.targets = targets(self.dialogues)
        self.raters = [read_sheet(sheet, self.dialogues) for sheet in sheets]

    @classmethod
    def for_model(cls, model: str | Path, data: Path, split: str, sheets: Sequence[Path] = ()) -> "EvaluationSet":
        """Make the set whose acceptability comes from the outcome that the model was trained on."""
        require_scorer(model)
        outcome = read_info(locate(model))["recipe"]["data"]["outcome"]
        return cls(data, split, outcome, sheets)

    def check_held_out(self, model: str | Path) -> None:
        """Refuse a model that was fitted on this split, and warn of a run that may have seen some of its dialogues."""
        if self.split == "validation" and fitted_on_validation(model):
            raise HeadwayError(
                f"{model} was fitted on the validation split too. Its summary has held-out scores on it."
            )
        warn_of_overlap(model, self.corpus, self.split)

    def errors(self, curves: Sequence[Curve]) -> np.ndarray:
        """Return [dialogues]: the absolute error of each curve's final value."""
        final_values = np.array([curve[-1] for curve in curves])
        return np.abs(final_values - self.targets)

    def scores(self, curves: Sequence[Curve]) -> dict[str, Any]:
        """Return the metrics of one system's curves as JSON. With raters, they include `manual_metrics`."""
        errors = self.errors(curves)
        baseline_mae = self.errors(self._mean_curves).mean()
        slopes = [slope(curve) for curve in curves]
        scores = {
            "mae": float(errors.mean()),
            "mae_interval": mean_interval(errors),
            "mae_ratio": float(errors.mean() / baseline_mae) if baseline_mae else None,
            "slope_r": correlation(slopes, self.targets),
            "slope_r_interval": correlation_interval(slopes, self.targets),
            "final_r": correlation([curve[-1] for curve in curves], self.targets),
            "message_10_r": self._early_correlation(curves),
        }
        if self.raters:
            scores |= manual_metrics(curves, self.raters)
        return scores

    def _early_correlation(self, curves: Sequence[Curve]) -> float | None:
        """Correlate the value at `EARLY_MESSAGE` with acceptability, over the dialogues that are that long."""
        long_enough = [index for index, curve in enumerate(curves) if len(curve) >= EARLY_MESSAGE]
        early_values = [curves[index][EARLY_MESSAGE - 1] for index in long_enough]
        return correlation(early_values, self.targets[long_enough])

    @cached_property
    def _mean_curves(self) -> list[np.ndarray]:
        return mean_curves(self.splits["train"], self.histories)

    def baselines(self, with_validation: bool) -> dict[str, list[np.ndarray]]:
        """Return each baseline's curves. A ridge that has nothing to learn from predicts the training mean.

        Args:
            with_validation: Whether the ridge learns from the validation split too. It should if the model did.
        """
        training = self.splits["train"]
        if with_validation:
            training = training + self.splits["validation"]
        return {
            "training_mean": self._mean_curves,
            "tfidf_ridge": ridge_curves(training, self.histories) or self._mean_curves,
        }

    def results(self, scorer: Scorer, curves: Sequence[Curve], with_validation: bool) -> dict[str, Any]:
        """Return the JSON that `headway evaluate` prints: the scores of the scorer's curves, and the baselines'.

        A baseline's `mae_p` comes from a paired t-test of its errors against the scorer's.
        """
        unscaled_slopes = [slope(scorer.unscaled(np.asarray(curve))) for curve in curves]
        baseline_scores = {}
        for name, baseline_curves in self.baselines(with_validation).items():
            mae_p = paired_p(self.errors(curves), self.errors(baseline_curves))
            baseline_scores[name] = self.scores(baseline_curves) | {"mae_p": mae_p}
        results = {
            "split": self.split,
            "dialogues": len(curves),
            **self.scores(curves),
            "unscaled_slope_r": correlation(unscaled_slopes, self.targets),
        }
        if self.raters:
            results["kappa"] = agreement(self.raters)
        results["baselines"] = baseline_scores
        return results
