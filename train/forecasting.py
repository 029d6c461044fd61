"""The part of a progression model's run that all its families share: the dialogues, the outcome and the forecast."""

import logging
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.wording import counted
from headway.datamodules.corpus import Corpus, Splits
from headway.datamodules.preparation.acceptability import NEEDS_ACCEPTABILITY, with_acceptability
from headway.datamodules.preparation.outcome import Outcome, outcome_name
from headway.datamodules.schema import speech_only
from headway.datamodules.settings import ProgressionData
from headway.models.forecast.fitting import fit_forecaster
from headway.models.forecast.forecaster import Forecaster
from headway.models.scorers.base import Scorer
from headway.models.scoring import load_scorer
from headway.train.config.settings import FrozenRecipe, Recipe

log = logging.getLogger(__name__)
ProgressionRecipe = FrozenRecipe | Recipe[ProgressionData]
# An encoder reads every prefix anew, so this many curves cost as much as a thousand dialogues of training.
_MAX_ENCODER_CURVES = 300


def usable_splits(recipe: ProgressionRecipe) -> tuple[Splits, dict[str, int]]:
    """Return the dialogues that the recipe uses, and how many in each split are left out for lack of acceptability."""
    corpus = Corpus(recipe.data.path)
    everything = corpus.read()
    usable = with_acceptability(everything, recipe.data.outcome)
    if not usable["train"]:
        raise HeadwayError(f"{corpus.file('train')}: no dialogue has {NEEDS_ACCEPTABILITY}.")
    left_out = {split: len(everything[split]) - len(usable[split]) for split in usable}
    splits = {
        split: list(map(speech_only, recipe.data.subset(split, dialogues))) for split, dialogues in usable.items()
    }
    if recipe.trainer.limit_val_batches == 0:
        splits["validation"] = []
    if recipe.trainer.limit_test_batches == 0:
        splits["test"] = []
    return splits, left_out


def outcome_of(recipe: ProgressionRecipe, splits: Splits) -> Outcome:
    """Describe what the recipe's model forecasts, from the dialogues that `usable_splits` gave."""
    name = outcome_name(Corpus(recipe.data.path).manifest, splits["train"], recipe.data.outcome)
    return Outcome.fit(splits["train"] + splits["validation"], name, recipe.data.threshold)


def store_forecaster(forecaster: Forecaster, folder: Path) -> dict[str, Any]:
    """Write the forecaster into a model's folder, and return what the model's notes must say of it."""
    forecaster.save(folder)
    dialogues = counted(forecaster.held_out, "dialogue")
    log.info("The forecast is %s, calibrated on %s outside the test split.", forecaster.outcome.label, dialogues)
    return {"forecast": forecaster.outcome.label}


def calibrate_encoder(scorer: Scorer, splits: Splits, outcome: Outcome, seed: int) -> Forecaster:
    """Fit the forecaster of an encoder that was fine-tuned on the training split, by its curves on validation."""
    held_out = splits["validation"][:_MAX_ENCODER_CURVES]
    if not held_out:
        log.info("The encoder cannot be calibrated without validation dialogues, so the forecast reads words alone.")
    traces = scorer.trace([dialogue.messages for dialogue in held_out]) if held_out else []
    evidence = {index: trace.evidence.sum(1) for index, trace in enumerate(traces, start=len(splits["train"]))}
    return fit_forecaster(splits["train"] + splits["validation"], outcome, evidence, seed)


def add_forecast(recipe: Recipe[ProgressionData], folder: Path) -> dict[str, Any]:
    """Calibrate the fine-tuned encoder in a model's folder on the validation split, and store the result beside it."""
    splits, _ = usable_splits(recipe)
    forecaster = calibrate_encoder(load_scorer(folder), splits, outcome_of(recipe, splits), recipe.seed)
    return store_forecaster(forecaster, folder)
