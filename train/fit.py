"""The one Lightning training path, for every family that takes optimiser steps and every launch."""

import logging
import os
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from headway.core.errors import HeadwayError
from headway.core.host_memory import peak_memory_gib
from headway.core.processes import gather_objects, on_main, process_group
from headway.datamodules.families.base import DialogueData
from headway.models.families.base import DialogueModule
from headway.train.assembly import assemble, weight_options
from headway.train.callbacks.checkpointing import Checkpointing
from headway.train.callbacks.progress import Progress
from headway.train.callbacks.selection import Selection
from headway.train.callbacks.tracking import Tracker
from headway.train.config.settings import Recipe
from headway.train.distributed.launch import Launch
from headway.train.distributed.strategies import make_strategy
from headway.train.publish.model_card import describe, write_card
from headway.train.runs.failures import explained
from headway.train.runs.run_folder import RunFolder
from headway.train.runs.run_once import run_once

log = logging.getLogger(__name__)
# Headway acts on these itself.
_NOT_FOR_LIGHTNING = {"fast_dev_run", "logger", "enable_checkpointing", "enable_progress_bar"}


def fit(recipe: Recipe, launch: Launch | None = None) -> dict[str, Any]:
    launch = launch or Launch.current()
    recipe = launch.apply(recipe)
    on_gpu = recipe.trainer.accelerator == "cuda"
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_gpu else torch.device("cpu")
    with explained(recipe):
        together = process_group(device, wanted=launch.strategy != "single")
        return run_once(recipe, partial(_train, recipe, launch, device), together)


def _trainer(
    recipe: Recipe, launch: Launch, device: torch.device, data: DialogueData[Any], callbacks: list[Callback]
) -> Trainer:
    options = recipe.trainer.model_dump(exclude=_NOT_FOR_LIGHTNING)
    if not data.segments["validation"]:
        log.info("There is nothing to validate on, so the last weights will be kept.")
        options["limit_val_batches"] = 0
    if isinstance(options["val_check_interval"], int):
        options["check_val_every_n_epoch"] = None  # counts steps across epochs
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.INFO if recipe.trainer.profiler else logging.WARNING)
    return Trainer(
        strategy=make_strategy(launch, device),
        plugins=[LightningEnvironment()]
        if launch.strategy == "single"
        else None,  # or it would act on SLURM's variables
        callbacks=callbacks,
        default_root_dir=recipe.output,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
        inference_mode=False,  # sharded weights gathered under it could not be trained afterwards
        **options,
    )


def _train(recipe: Recipe, launch: Launch, device: torch.device, folder: RunFolder) -> None:
    if launch.nodes > 1 and not all(gather_objects((folder.path / "run.json").exists())):
        raise HeadwayError(f"{folder.path} must be on a file system that every node shares.")
    resume_point = on_main(lambda: folder.checkpoints.resume_point(launch.name, launch.processes))
    module, data = assemble(recipe)
    tracker = Tracker()
    progress = Progress(recipe.trainer, tracker)
    selection = Selection(recipe, folder.checkpoints, progress, module.selection_key)
    callbacks: list[Callback] = [progress, selection]
    if recipe.trainer.enable_checkpointing:
        callbacks.insert(0, Checkpointing(folder.checkpoints, recipe.checkpoint, launch, selection))
    trainer = _trainer(recipe, launch, device, data, callbacks)
    module.load_network(**weight_options(recipe, launch, device))
    log.info(
        "Training %s of %s weights on %d dialogues: %s, %d x %s, %s.",
        f"{sum(parameter.numel() for parameter in module.trainable().values()):,}",
        f"{module.network.num_parameters():,}",
        len(data.segments["train"]),
        *(launch.name, launch.processes, device.type, recipe.trainer.precision),
    )
    tracker.start(recipe, folder)
    try:
        trainer.fit(module, datamodule=data, ckpt_path=resume_point, weights_only=True)
        memory = max(gather_objects(peak_memory_gib(device)))
        on_main(lambda: _finish(recipe, launch, folder, module, selection, memory))
    finally:
        tracker.finish(folder.summary())


def _finish(
    recipe: Recipe, launch: Launch, folder: RunFolder, module: DialogueModule, selection: Selection, memory: float
) -> None:
    trainer, progress, data = module.trainer, selection.progress, module.data
    validation = {name: value for name, value in selection.best.items() if name != "step"}
    scored = [split for split, metrics in (("validation", validation), ("test", selection.test)) if metrics]
    summary = {
        "family": recipe.family,
        "steps": trainer.global_step,
        "best_step": selection.best_step or trainer.global_step,
        "train_seconds": progress.seconds,
        "train_tokens": progress.tokens,
        "peak_memory_gib": memory,
        "launch": {"strategy": launch.name, "processes": launch.processes, "precision": recipe.trainer.precision},
        "dialogues": {split: len(segments) for split, segments in data.segments.items()},
        "left_out": data.left_out,
        "last_train_loss": progress.loss,
        "untrained": selection.untrained,
        "validation": validation,
        "test": selection.test,
        "baselines": {split: module.baselines(split) for split in scored},
        "history": selection.history,
    }
    with folder.new_model() as draft:
        module.save_pretrained(draft, selection.weights)
        write_card(draft, describe(recipe, summary) | {"context_tokens": data.context_tokens})
    folder.finish(summary)
