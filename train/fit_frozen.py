"""Runs of the progression models that are fitted over frozen encoders. They take no optimiser steps."""

import csv
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file

from headway.core.files import atomic
from headway.core.host_memory import peak_memory_gib
from headway.datamodules.corpus import Splits
from headway.datamodules.preparation.acceptability import targets
from headway.datamodules.preparation.outcome import Outcome
from headway.models.forecast.fitting import fit_forecaster
from headway.models.loading.weights_digest import weights_digest
from headway.models.scorers.curve_metrics import curve_scores
from headway.models.scorers.frozen import WEIGHTS_FILE, Fit
from headway.train.callbacks.tracking import Tracker
from headway.train.config.family import FrozenFamily
from headway.train.config.settings import FrozenRecipe
from headway.train.families import FAMILIES
from headway.train.forecasting import outcome_of, store_forecaster, usable_splits
from headway.train.publish.model_card import describe, write_card
from headway.train.runs.run_folder import RunFolder
from headway.train.runs.run_once import run_once


def fit_frozen(recipe: FrozenRecipe) -> dict[str, Any]:
    """Fit the recipe's model on one process, and return the run's summary.

    There are no checkpoints. A stopped run starts again, but finds the messages that it had embedded in the cache.
    """
    return run_once(recipe, partial(_train, recipe), nullcontext())


def fit_with_forecast(recipe: FrozenRecipe, splits: Splits, outcome: Outcome) -> Fit:
    """Fit the recipe's model and its forecaster to these dialogues, in memory."""
    family = FAMILIES[recipe.family]
    assert isinstance(family, FrozenFamily)
    fit = family.fit(recipe, splits, outcome)
    fit.scorer.forecaster = fit_forecaster(splits["train"] + splits["validation"], outcome, fit.held_out, recipe.seed)
    return fit


def _train(recipe: FrozenRecipe, folder: RunFolder) -> None:
    """Fit and save the model in a folder that this job has claimed."""
    tracker = Tracker(recipe, folder)
    tracker.start()
    try:
        splits, left_out = usable_splits(recipe)
        outcome = outcome_of(recipe, splits)
        started = time.perf_counter()
        fit = fit_with_forecast(recipe, splits, outcome)
        seconds = time.perf_counter() - started
        summary = _summary(recipe, fit, splits, left_out, seconds)
        _record_scores(tracker, summary)
        _save_results(recipe, folder, fit, summary)
    finally:
        tracker.finish()


def _record_scores(tracker: Tracker, summary: dict[str, Any]) -> None:
    """There are no steps, so the curves are one point each, at step 0."""
    tracker.resume_after(0)
    for split in ("validation", "test"):
        tracker.log(0, split, summary[split])


def _summary(
    recipe: FrozenRecipe, fit: Fit, splits: Splits, left_out: dict[str, int], seconds: float
) -> dict[str, Any]:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    peak_memory = peak_memory_gib(device)
    test_curves = [trace.values for trace in fit.scorer.trace_dialogues(splits["test"])]
    return {
        "family": recipe.family,
        "train_seconds": seconds,
        "peak_memory_gib": peak_memory,
        "dialogues": {split: len(dialogues) for split, dialogues in splits.items()},
        "left_out": left_out,
        "chosen": fit.settings["choice"],
        "untrained": {},
        "validation": fit.validation,
        "test": curve_scores(test_curves, targets(splits["test"])),
        "baselines": _baselines(splits),
    }


def _baselines(splits: Splits) -> dict[str, dict[str, float]]:
    """Score, on each held-out split, a model that always predicts the training split's mean."""
    training_mean = targets(splits["train"]).mean()
    baselines = {}
    for split in ("validation", "test"):
        if splits[split]:
            errors = np.abs(targets(splits[split]) - training_mean)
            baselines[split] = {"training_mean_mae": float(errors.mean())}
    return baselines


def _save_results(recipe: FrozenRecipe, folder: RunFolder, fit: Fit, summary: dict[str, Any]) -> None:
    """Write the model with its card, and then the summary that marks the run as finished."""
    digests = {role: weights_digest(location) for role, location in fit.settings["encoders"].items()}
    folder.record_base(recipe, digests.get("embedding"))
    if len(fit.search) > 1:
        _write_search(folder.path / "search.csv", fit.search)
    with folder.new_model() as draft:
        draft.mkdir()
        arrays = {name: np.ascontiguousarray(array) for name, array in fit.arrays.items()}
        save_file(arrays, draft / WEIGHTS_FILE)
        fitted = {"fitted": fit.settings | {"encoder_weights": digests}}
        write_card(draft, describe(recipe, summary) | fitted | store_forecaster(fit.scorer.require_forecaster(), draft))
    folder.finish(summary)


def _write_search(path: Path, rows: list[dict[str, Any]]) -> None:
    """Write one row for each combination of settings that was tried. The rows need not have the same columns."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with atomic(path) as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows)
