"""Runs of the progression models that are fitted over frozen encoders. They take no optimiser steps."""

import csv
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file

from headway.core.errors import HeadwayError
from headway.core.files import atomic
from headway.core.host_memory import peak_memory_gib
from headway.datamodules.corpus import Corpus, Splits
from headway.datamodules.preparation.acceptability import NEEDS_ACCEPTABILITY, targets, with_acceptability
from headway.models.scorers.curve_metrics import curve_scores
from headway.models.scorers.frozen import WEIGHTS_FILE, Fit
from headway.train.callbacks.tracking import Tracker
from headway.train.config.settings import BlendRecipe, ClustersRecipe, FrozenRecipe
from headway.train.publish.model_card import describe, write_card
from headway.train.runs.run_folder import RunFolder
from headway.train.runs.run_once import run_once


def usable_splits(recipe: FrozenRecipe) -> tuple[Splits, dict[str, int]]:
    """The dialogues to use, and how many lack an acceptability."""
    corpus = Corpus(recipe.data.path)
    everything = corpus.read()
    usable = with_acceptability(everything, recipe.data.outcome)
    if not usable["train"]:
        raise HeadwayError(f"{corpus.file('train')}: no dialogue has {NEEDS_ACCEPTABILITY}.")
    left_out = {split: len(everything[split]) - len(usable[split]) for split in usable}
    splits = {split: recipe.data.subset(split, dialogues) for split, dialogues in usable.items()}
    for split, limit in (("validation", recipe.trainer.limit_val_batches), ("test", recipe.trainer.limit_test_batches)):
        splits[split] = [] if limit == 0 else splits[split]
    return splits, left_out


def _fit(recipe: FrozenRecipe, splits: Splits) -> Fit:
    if isinstance(recipe, ClustersRecipe):
        from headway.models.scorers.cluster_search import fit_clusters

        return fit_clusters(recipe.model, recipe.clusters, splits, recipe.seed)
    from headway.models.scorers.blend_fitting import fit_blend

    assert isinstance(recipe, BlendRecipe)
    return fit_blend(recipe.model, recipe.blend, splits, recipe.seed)


def _write_search(path: Path, rows: list[dict[str, Any]]) -> None:
    with atomic(path) as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)


def _run(recipe: FrozenRecipe, folder: RunFolder) -> None:
    splits, left_out = usable_splits(recipe)
    started = time.perf_counter()
    fit = _fit(recipe, splits)
    seconds = time.perf_counter() - started
    mean = targets(splits["train"]).mean()
    summary = {
        "family": recipe.family,
        "train_seconds": seconds,
        "peak_memory_gib": peak_memory_gib(torch.device("cuda" if torch.cuda.is_available() else "cpu")),
        "dialogues": {split: len(dialogues) for split, dialogues in splits.items()},
        "left_out": left_out,
        "chosen": fit.settings["choice"],
        "untrained": {},
        "validation": fit.validation,
        "test": curve_scores(fit.scorer.curves([d.messages for d in splits["test"]]), targets(splits["test"])),
        "baselines": {
            split: {"training_mean_mae": float(np.abs(targets(splits[split]) - mean).mean())}
            for split in ("validation", "test")
            if splits[split]
        },
    }
    if len(fit.search) > 1:
        _write_search(folder.path / "search.csv", fit.search)
    with folder.new_model() as draft:
        draft.mkdir()
        save_file({name: np.ascontiguousarray(array) for name, array in fit.arrays.items()}, draft / WEIGHTS_FILE)
        write_card(draft, describe(recipe, summary) | {"fitted": fit.settings})
    folder.finish(summary)


def fit_frozen(recipe: FrozenRecipe) -> dict[str, Any]:
    """A stopped run starts again, but finds the utterances that it had embedded in the cache."""

    def work(folder: RunFolder) -> None:
        tracker = Tracker()
        tracker.start(recipe, folder)
        try:
            _run(recipe, folder)
        finally:
            tracker.finish(folder.summary())

    return run_once(recipe, work, nullcontext())
