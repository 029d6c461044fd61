"""The one Lightning training path, for every family that takes optimiser steps and every launch."""

import logging
import os
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from headway.core.errors import HeadwayError
from headway.core.host_memory import peak_memory_gib
from headway.core.processes import gather_objects, on_main, process_group
from headway.core.wording import counted
from headway.datamodules.corpus import SPLITS
from headway.datamodules.families.base import DialogueData
from headway.models.families.base import DialogueModule
from headway.train.assembly import assemble, gpu_tokens, weight_options
from headway.train.callbacks.checkpointing import Checkpointing
from headway.train.callbacks.progress import Progress
from headway.train.callbacks.selection import Selection
from headway.train.callbacks.tracking import Tracker
from headway.train.config.settings import Recipe
from headway.train.distributed.launch import Launch
from headway.train.distributed.strategies import make_strategy
from headway.train.families import lightning_family
from headway.train.publish.model_card import describe, write_card
from headway.train.runs.failures import explain_failures
from headway.train.runs.run_folder import RunFolder
from headway.train.runs.run_once import run_once

log = logging.getLogger(__name__)
# Headway acts on these trainer settings itself.
_NOT_FOR_LIGHTNING = {"fast_dev_run", "logger", "enable_checkpointing", "enable_progress_bar"}


def fit(recipe: Recipe, launch: Launch | None = None) -> dict[str, Any]:
    """Train or resume the recipe's run, and return its summary. Every process of the launch calls this.

    Args:
        recipe: What to train.
        launch: How the run is spread over processes. The default is the launch that started this process.
    """
    launch = launch or Launch.current()
    if launch.is_sharded and not lightning_family(recipe.family).shards:
        raise HeadwayError(
            f"The {recipe.family} family runs on one process or with --multi_gpu, not with DeepSpeed or FSDP. "
            "To save memory, use model.lora or model.quantize."
        )
    if launch.is_sharded and recipe.optimizer.name == "muon":
        raise HeadwayError("Muon needs whole matrices, which DeepSpeed and FSDP cut up. Use --optimizer.name adamw.")
    recipe = launch.apply(recipe)
    device = _own_device(recipe)
    with explain_failures(recipe):
        together = process_group(device, wanted=launch.strategy != "single")
        return run_once(recipe, partial(_train, recipe, launch, device), together)


def _own_device(recipe: Recipe) -> torch.device:
    if recipe.trainer.accelerator == "cuda":
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def _train(recipe: Recipe, launch: Launch, device: torch.device, folder: RunFolder) -> None:
    """Train in a folder that this job has claimed, from its last checkpoint if it has one."""
    if launch.nodes > 1:
        _require_shared_folder(folder)
    resume_point = on_main(lambda: folder.checkpoints.resume_point(launch.name, launch.processes))
    module, data = assemble(recipe)
    with closing(data):
        _run_trainer(recipe, launch, device, folder, module, data, resume_point)


def _run_trainer(
    recipe: Recipe,
    launch: Launch,
    device: torch.device,
    folder: RunFolder,
    module: DialogueModule,
    data: DialogueData[Any],
    resume_point: Path | None,
) -> None:
    tracker = Tracker(recipe, folder)
    progress = Progress(recipe.trainer, tracker)
    selection = Selection(recipe, folder.checkpoints, progress, module.selection_key)
    callbacks: list[Callback] = [progress, selection]
    if recipe.trainer.enable_checkpointing:
        callbacks.insert(0, Checkpointing(folder.checkpoints, recipe.checkpoint, launch, selection))
    trainer = _make_trainer(recipe, launch, device, data, callbacks)

    module.load_network(gpu_tokens=gpu_tokens(recipe, launch, data), **weight_options(recipe, launch, device))
    on_main(lambda: folder.record_base(recipe, module.base_weights))
    _log_start(recipe, launch, device, module, data)
    on_main(tracker.start)
    try:
        trainer.fit(module, datamodule=data, ckpt_path=resume_point, weights_only=True)
        peak_memory = max(gather_objects(peak_memory_gib(device)))
        on_main(lambda: _save_results(recipe, launch, folder, module, selection, peak_memory))
    finally:
        tracker.finish()


def _require_shared_folder(folder: RunFolder) -> None:
    seen_by_each_process = gather_objects(folder.has_begun())
    if not all(seen_by_each_process):
        raise HeadwayError(f"{folder.path} must be on a file system that every node shares.")


def _make_trainer(
    recipe: Recipe, launch: Launch, device: torch.device, data: DialogueData[Any], callbacks: list[Callback]
) -> Trainer:
    options = recipe.trainer.model_dump(exclude=_NOT_FOR_LIGHTNING)
    if not data.size("validation"):
        log.info("There is nothing to validate on, so the last weights will be kept.")
        options["limit_val_batches"] = 0
    if isinstance(options["val_check_interval"], int):
        options["check_val_every_n_epoch"] = None  # Lightning then counts the steps across epochs.
    if launch.strategy == "single":
        options["plugins"] = [LightningEnvironment()]  # Lightning would otherwise act on SLURM's variables.
    # The profiler's report is logged as INFO.
    log_level = logging.INFO if recipe.trainer.profiler else logging.WARNING
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(log_level)
    return Trainer(
        strategy=make_strategy(launch, device),
        callbacks=callbacks,
        default_root_dir=recipe.output,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
        inference_mode=False,  # Sharded weights that were gathered under it could not be trained afterwards.
        **options,
    )


def _log_start(
    recipe: Recipe, launch: Launch, device: torch.device, module: DialogueModule, data: DialogueData[Any]
) -> None:
    trainable = sum(parameter.numel() for parameter in module.trainable().values())
    log.info(
        "Training %s of %s weights on %s: %s, %d x %s, %s.",
        f"{trainable:,}",
        f"{module.network.num_parameters():,}",
        counted(data.size("train"), "scenario" if module.needs_environment else "dialogue"),
        launch.name,
        launch.processes,
        device.type,
        recipe.trainer.precision,
    )


def _save_results(
    recipe: Recipe, launch: Launch, folder: RunFolder, module: DialogueModule, selection: Selection, peak_memory: float
) -> None:
    """Write the chosen weights with their card, and then the summary that marks the run as finished."""
    summary = _summary(recipe, launch, module, selection, peak_memory)
    with folder.new_model() as draft:
        module.save_pretrained(draft, selection.weights)
        info = describe(recipe, summary) | module.notes()
        write_card(draft, info)
        family = lightning_family(recipe.family)
        if family.complete:  # It may load the model, which needs the notes.
            write_card(draft, info | family.complete(recipe, draft))
    folder.finish(summary)


def _summary(
    recipe: Recipe, launch: Launch, module: DialogueModule, selection: Selection, peak_memory: float
) -> dict[str, Any]:
    steps = module.trainer.global_step
    progress = selection.progress
    validation = {name: value for name, value in selection.best.items() if name != "step"}
    baselines = {}
    if validation:
        baselines["validation"] = module.baselines("validation")
    if selection.test:
        baselines["test"] = module.baselines("test")
    return {
        "family": recipe.family,
        "steps": steps,
        "best_step": steps if selection.best_step is None else selection.best_step,
        "train_seconds": progress.seconds,
        "train_tokens": progress.tokens,
        "peak_memory_gib": peak_memory,
        "launch": {"strategy": launch.name, "processes": launch.processes, "precision": recipe.trainer.precision},
        "dialogues": {split: module.data.size(split) for split in SPLITS},
        "left_out": module.data.left_out,
        "last_train_loss": progress.loss,
        "untrained": selection.untrained,
        "validation": validation,
        "test": selection.test,
        "baselines": baselines,
        **module.further_results(),
        "history": selection.history,
    }
