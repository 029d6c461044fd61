"""The training rows of the GPU benchmark. Each side's last epoch is timed, and the earlier ones are its warm-up."""

import math
import time
from contextlib import suppress
from typing import NamedTuple
from unittest.mock import patch

import reinforce
import torch

from headway.train.callbacks.progress import Progress
from headway.train.config.recipe import load_recipe
from headway.train.training import train

import stock_training
from gpu_inputs import release_memory
from timing import Stopwatch
from training import Peer, examples_of, peer_job

# By recipe: its architecture, its corpus, and how many dialogues to train on.
WHOLE_MODELS = {
    "generator/dialogpt-large": ("gpt2", "p4g", 128),
    "progression/roberta-large": ("roberta", "p4g", 256),
    "adapt/roberta-large": ("roberta", "p4g", 192),
}
PLANNER = "planner/qwen2.5-7b-lora"
RESPONDER = "responder/qwen2.5-7b-lora"
RECIPES = WHOLE_MODELS | {PLANNER: ("qwen2", "esconv", 48), RESPONDER: ("qwen2", "esconv", 48)}
ONLINE = "reinforce/dialogpt-large"
_TOY_DIALOGUES = 4


class Trained(NamedTuple):
    """A run's last epoch, and what the epochs before it took beyond that."""

    seconds: float
    tokens: int
    warm_up: float
    memory: float


def _overrides(name, inputs):
    architecture, corpus, count = RECIPES[name]
    return [
        f"--model.pretrained={inputs.model(architecture)}",
        f"--data.path={inputs.corpus(corpus, _TOY_DIALOGUES if inputs.toy else count)}",
        f"--trainer.precision={inputs.precision}",
        f"--output={inputs.run_folder(name)}",
        "--wandb.mode=disabled",
    ]


def headway_epoch(name, inputs, epochs):
    totals = []

    def note_totals(progress, *_):
        totals.append((progress.seconds, progress.tokens))

    recipe = load_recipe(name, [*_overrides(name, inputs), f"--trainer.max_epochs={epochs}"])
    release_memory()
    with patch.object(Progress, "on_train_epoch_end", note_totals):
        summary = train(recipe)
    (earlier_seconds, earlier_tokens), (all_seconds, all_tokens) = totals[-2:]
    seconds = all_seconds - earlier_seconds
    return Trained(seconds, all_tokens - earlier_tokens, all_seconds - epochs * seconds, summary["peak_memory_gib"])


def adapter_epoch(name, inputs):
    """The whole corpus is long enough for the recipe to compile its layers, so this short run is made to as well."""
    with patch("headway.models.families.base.BREAK_EVEN_WORK", 1):
        return headway_epoch(name, inputs, epochs=2)


def trainer_epoch(name, inputs):
    """Return the stock trainer's fastest second epoch, in seconds, and the name of the batching that gave it."""
    recipe = load_recipe(name, _overrides(name, inputs))
    job = peer_job(recipe, examples_of(recipe)) | {"epochs": 2}
    whole_step = {"per_device_train_batch_size": math.ceil(len(job["examples"]) / job["steps"])}
    batchings = {
        "shuffled": whole_step,
        "grouped by length": whole_step | {"train_sampling_strategy": "group_by_length"},
    }
    if name == RESPONDER:  # A whole step of a 7B model would not fit without activation checkpointing.
        batchings = Peer(job).batchings()
    seconds = {}
    for batching, settings in batchings.items():
        release_memory()
        with suppress(torch.OutOfMemoryError):
            seconds[batching] = stock_training.train(Stopwatch(), job, settings)["last_epoch_seconds"]
    best = min(seconds, key=seconds.get)
    return seconds[best], best


def online_steps(inputs):
    """Return the seconds of Headway and of GRPOTrainer for the steps after the first, and the dialogues in those.

    Both start from the generator that was trained here, which also plays the user.
    """
    overrides = [
        f"--model.pretrained={inputs.run_folder('generator/dialogpt-large')}",
        f"--env.path={inputs.environment()}",
        "--env.turns=2",
        f"--data.batch_size={1 if inputs.toy else 8}",
        "--method.credit_by_turn=false",  # Like GRPO, Headway then plays every dialogue whole.
        f"--trainer.precision={inputs.precision}",
        f"--trainer.max_steps={2 if inputs.toy else 4}",
        "--trainer.limit_val_batches=0",
    ]
    release_memory()
    ours = reinforce.run_headway(ONLINE, overrides, _after_the_device)["steps"][1:]
    release_memory()
    theirs = reinforce.run_trl(ONLINE, overrides, _after_the_device, {})["steps"][1:]
    our_seconds, our_dialogues = map(sum, zip(*ours, strict=True))
    their_seconds, their_dialogues = map(sum, zip(*theirs, strict=True))
    if our_dialogues != their_dialogues:
        raise RuntimeError(f"Headway played {our_dialogues} dialogues, and TRL {their_dialogues}.")
    return our_seconds, their_seconds, our_dialogues


def _after_the_device():
    """Read the clock once the GPU has finished its work."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()
