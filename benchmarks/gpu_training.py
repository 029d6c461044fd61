"""The training rows of the GPU benchmark. Each side's last epoch is timed, and the earlier ones are its warm-up."""

from typing import NamedTuple
from unittest.mock import patch

from headway.train.callbacks.progress import Progress
from headway.train.config.recipe import load_recipe
from headway.train.training import train

import stock_training
from gpu_inputs import release_memory
from timing import Stopwatch
from training import examples_of, peer_job

# By recipe: its architecture, its corpus, and how many dialogues to train on.
RECIPES = {
    "planner/qwen2.5-7b-lora": ("qwen2", "esconv", 48),
    "generator/dialogpt-large": ("gpt2", "p4g", 128),
    "progression/roberta-large": ("roberta", "p4g", 256),
    "adapt/roberta-large": ("roberta", "p4g", 192),
}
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


def planner_epoch(name, inputs):
    """The whole corpus is long enough for the recipe to compile its layers, so this short run is made to as well."""
    with patch("headway.models.families.base.BREAK_EVEN_WORK", 1):
        return headway_epoch(name, inputs, epochs=2)


def trainer_epoch(name, inputs):
    """Return the Trainer's fastest second epoch, in seconds, and the name of the batching that gave it."""
    overrides = _overrides(name, inputs)
    recipe = load_recipe(name, overrides)
    job = peer_job(recipe, examples_of(None, name, overrides)) | {"epochs": 2}
    whole_step = {"per_device_train_batch_size": -(-len(job["examples"]) // job["steps"])}
    batchings = {
        "shuffled": whole_step,
        "grouped by length": whole_step | {"train_sampling_strategy": "group_by_length"},
    }
    seconds = {}
    for batching, settings in batchings.items():
        release_memory()
        seconds[batching] = stock_training.train(Stopwatch(), job, settings)["last_epoch_seconds"]
    best = min(seconds, key=seconds.get)
    return seconds[best], best
