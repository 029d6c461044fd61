"""Fitting a run's recipe again on folds of a corpus, so that each dialogue is forecast by a fit that never saw it."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus, Splits, write_corpus
from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.preparation.splits import VALIDATION_SHARE, inseparable_groups
from headway.datamodules.schema import Dialogue
from headway.evaluation.forecast.held_out import Baselines, HeldOut, as_seen_in
from headway.evaluation.overlap import trained_on
from headway.models.loading.location import locate, locate_start, read_info
from headway.models.loading.weights_digest import require_same_weights
from headway.models.scorers.base import Scorer
from headway.models.scoring import load_scorer
from headway.train.config.identity import without_retired
from headway.train.config.settings import AnyRecipe, FrozenRecipe
from headway.train.families import FAMILIES
from headway.train.fit_frozen import fit_with_forecast
from headway.train.forecasting import calibrate_encoder
from headway.train.runs.run_folder import RunFolder
from headway.train.training import train

log = logging.getLogger(__name__)
_LEAST_VALIDATION = 3  # A search of the clusters' settings needs so many.
# A fold's run is private and short-lived, and is made on this process however the original was launched.
_FOLD_TRAINER = {
    "logger": False,
    "limit_test_batches": 0,
    "accelerator": "auto",
    "devices": "auto",
    "num_nodes": "auto",
}


def recipe_to_refit(model: str, corpus: Corpus) -> AnyRecipe:
    """Return the recipe of a run, or raise a `HeadwayError` that says why it cannot be cross-validated on a corpus."""
    run = RunFolder(model)
    if not run.has_begun():
        raise HeadwayError("Cross-validation needs the model's run folder, since an export lacks part of the recipe.")
    settings = without_retired(run.description()["recipe"])
    settings["hub"] = {}
    settings["trainer"] |= _FOLD_TRAINER

    encoders = read_info(locate(model)).get("fitted", {}).get("encoders")
    if encoders:  # The recipe's own paths may be relative to the folder in which training was started.
        settings["model"]["pretrained"] = encoders["embedding"]
        if "sentiment" in encoders:
            settings["model"]["sentiment"] = encoders["sentiment"]
    start = settings["model"]["pretrained"]
    if location := locate_start(start):
        require_same_weights(location, run.base_weights(), model)
        start_family = read_info(location).get("family")
        if start_family and (start_family != "adapt" or trained_on(start, corpus)):
            raise HeadwayError(
                f"Every fold would start from {start}, which may have seen the dialogues that are held out."
            )
    return FAMILIES[settings["family"]].recipe.model_validate(settings)


def deal_folds(dialogues: Sequence[Dialogue], values: np.ndarray, folds: int, by_participant: bool) -> np.ndarray:
    """Return [dialogues]: each one's fold. They are dealt in order of outcome, so that the folds' outcomes are alike.

    With `by_participant`, dialogues that share a participant stay in one fold.
    """
    groups = inseparable_groups(dialogues, by_participant)
    if len(groups) < folds:
        raise HeadwayError(f"{folds} folds need as many unrelated dialogues with an outcome. There are {len(groups)}.")
    shuffled = [groups[number] for number in np.random.default_rng(0).permutation(len(groups))]
    assigned = np.zeros(len(dialogues), dtype=int)
    for rank, group in enumerate(sorted(shuffled, key=lambda group: values[group].mean())):
        assigned[group] = rank % folds
    return assigned


def _fold_splits(recipe: AnyRecipe, dialogues: Sequence[Dialogue], validates: bool) -> Splits:
    """Divide the dialogues that a fold leaves into the splits that the recipe learns from."""
    shuffled = [dialogues[index] for index in np.random.default_rng(0).permutation(len(dialogues))]
    wanted = max(_LEAST_VALIDATION, math.ceil(VALIDATION_SHARE * len(shuffled)))
    size = min(wanted, len(shuffled) // 2) if validates else 0
    splits = {"train": shuffled[size:], "validation": shuffled[:size], "test": []}
    return {split: recipe.data.subset(split, own) for split, own in splits.items()}


@contextmanager
def _refitted(recipe: AnyRecipe, splits: Splits, outcome: Outcome, corpus: Corpus) -> Iterator[Scorer]:
    """Fit the recipe to a fold's splits. Whatever that writes is deleted when the block ends."""
    if isinstance(recipe, FrozenRecipe):
        yield fit_with_forecast(recipe, splits, outcome).scorer
        return
    with TemporaryDirectory(prefix="headway-fold-") as folder:
        write_corpus(Path(folder, "data"), splits, corpus.manifest)
        data = recipe.data.model_copy(update={"path": f"{folder}/data"})
        train(recipe.model_copy(update={"data": data, "output": f"{folder}/run"}))
        scorer = load_scorer(f"{folder}/run")
        # Training judged by this fold alone what counts as yes, or as bad, but all folds must mean the same by it.
        scorer.forecaster = calibrate_encoder(scorer, splits, outcome, recipe.seed)
        yield scorer


def _forecast_fold(
    recipe: AnyRecipe, corpus: Corpus, splits: Splits, tested: Sequence[Dialogue], outcome: Outcome, false_alarms: float
) -> list[HeldOut]:
    """Fit the recipe and the baselines to a fold's splits, and forecast the dialogues that were kept out of them."""
    training = splits["train"] + splits["validation"]
    if np.ptp(outcome.values(training)) == 0:
        raise HeadwayError("The other dialogues all have the same outcome.")
    with _refitted(recipe, splits, as_seen_in(training, outcome), corpus) as scorer:
        readings = scorer.read_dialogues(tested)
        rule = scorer.require_forecaster().good_endings.rule(false_alarms)
    return Baselines(training, outcome, false_alarms, recipe.seed).beside(tested, readings, rule)


def cross_validate(
    recipe: AnyRecipe, corpus: Corpus, splits: Splits, outcome: Outcome, folds: int, false_alarms: float
) -> list[HeldOut]:
    """Forecast each dialogue with the recipe and the baselines, all fitted on the other folds.

    Args:
        recipe: What `recipe_to_refit` returned.
        corpus: The corpus that the dialogues are from.
        splits: The dialogues, which all have an outcome. The splits are pooled.
        outcome: What the run's own model forecasts.
        folds: How many folds to make.
        false_alarms: The share of good endings that may raise an alert.
    """
    dialogues = [dialogue for own in splits.values() for dialogue in own]
    by_participant = corpus.manifest.get("split_by") == "participant"
    assigned = deal_folds(dialogues, outcome.values(dialogues), folds, by_participant)
    validates = bool(splits["validation"]) and recipe.trainer.limit_val_batches != 0

    held_out = []
    for fold in range(folds):
        log.info("Cross-validation: fold %d of %d.", fold + 1, folds)
        tested = [dialogues[index] for index in np.flatnonzero(assigned == fold)]
        others = [dialogues[index] for index in np.flatnonzero(assigned != fold)]
        fold_splits = _fold_splits(recipe, others, validates)
        try:
            held_out += _forecast_fold(recipe, corpus, fold_splits, tested, outcome, false_alarms)
        except HeadwayError as error:
            raise HeadwayError(f"The model cannot be fitted without fold {fold + 1} of {folds}. {error}") from None
    return held_out
