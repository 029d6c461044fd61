"""One recipe, trained by Headway and by the stock tools on the same token ids."""

import json
import random
import sys
import tempfile
from dataclasses import replace
from typing import NamedTuple

from headway.core.wording import counted
from headway.train.config.recipe import load_recipe

from timing import Row, headway, in_child


class Job(NamedTuple):
    """A row's title, recipe and corpus, how many dialogues each size has, and the ratio that it aims for."""

    title: str
    recipe: str
    corpus: str
    dialogues: dict[str, int]
    goal: float
    precision: str = "32-true"


ROWS = {
    "responder": Job("tuning on bare replies", "responder/small", "esconv", {"small": 2, "large": 6}, 2),
    "planner": Job("planner training", "planner/small", "esconv", {"small": 1, "large": 3}, 10),
    "bf16": Job("planner training, bf16", "planner/small", "esconv", {"small": 1}, 10, "bf16-mixed"),
    "annotated": Job("planner training, all six steps", "planner/small", "annotated", {"small": 1}, 2),
    "preference": Job("preference training", "preference/small", "pairs", {"small": 1, "large": 3}, 10),
    "adapt": Job("masked-LM adaptation", "adapt/small", "p4g", {"small": 8, "large": 24}, 2),
    "progression": Job("progression training", "progression/small", "p4g", {"small": 8, "large": 24}, 2),
    "generator": Job("generator training", "generator/small", "p4g", {"small": 8, "large": 24}, 2),
}
_DENSE = {"models.kernels.attention.blockwise.BLOCK_TOKENS": 2**20}
_MKL = {"models.kernels.linear._HAS_ONEDNN": False}
_STORING = {"models.loading.for_training.recompute_gated_mlps": None}
# Each optimisation of the planner, with its settings, and what is still switched off.
STEPS = {
    "the vocabulary head at labels alone": ({"data.token_tree": False}, _DENSE | _MKL | _STORING),
    "a dialogue as one token tree": ({}, _DENSE | _MKL | _STORING),
    "attention to ancestors alone": ({}, _MKL | _STORING),
    "products by oneDNN": ({}, _STORING),
    "activations computed again, not stored": ({}, {}),
}
_LOSS_TOLERANCE = {"32-true": 1e-4, "bf16-mixed": 2e-2}
_best_batching = {}  # By recipe. The peer's ways of batching are tried once, on the first input.


def train(name, *overrides):
    """Time `headway train`, into a folder that is then thrown away. The result is the run's summary."""
    with tempfile.TemporaryDirectory() as folder:
        run = headway("train", name, *overrides, "--output", folder)
    summary = json.loads(run.result)
    return replace(run, result=summary).of_work(summary["train_seconds"])


def train_by_api(watch, name, settings, output):
    """Time the training steps of `api.train`, and return the run's summary."""
    from headway.apps import api

    with watch:
        summary = api.train(name, output=output, settings=settings).summary
    watch.seconds = summary["train_seconds"]
    return summary


def flags_of(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def train_in_python(watch, name, settings):
    """Time `api.train`. The result is what it trained on, so that the peer needs no further process to learn that."""
    with tempfile.TemporaryDirectory() as folder:
        train_by_api(watch, name, settings, folder)
    return examples_of(load_recipe(name, flags_of(settings)))


def _whole_dialogues(turns):
    """Join the turns that continue one another, and mark the replies as `assistant_only_loss` does."""
    sequences = []
    for turn in turns:
        if not sequences or list(turn.prompt[: len(sequences[-1]["input_ids"])]) != sequences[-1]["input_ids"]:
            sequences.append({"input_ids": [], "assistant_masks": []})
        sequence = sequences[-1]
        heard = len(turn.prompt) - len(sequence["input_ids"])
        sequence["assistant_masks"] += [0] * heard + [1] * len(turn.target)
        sequence["input_ids"] = [*turn.prompt, *turn.target]
    return sequences


def _stock_examples(recipe, turns):
    """Return one dialogue's turns as the stock tools take them."""
    if recipe.family == "preference":
        return [
            {
                "prompt_ids": chosen.prompt,
                "chosen_ids": chosen.target,
                "rejected_ids": rejected.target,
                "length": len(chosen.prompt),
            }
            for chosen, rejected in zip(turns[::2], turns[1::2], strict=True)
        ]
    if recipe.family == "generator":  # The stock way is one sequence a dialogue, which shares its history too.
        return [{"input_ids": [*turns[-1].prompt, *turns[-1].target]}]
    if not recipe.data.plans:
        return _whole_dialogues(turns)
    # Each step has a prompt of its own, so the stock tools need an example for each.
    return [
        {"input_ids": [*turn.prompt, *turn.target], "completion_mask": [0] * len(turn.prompt) + [1] * len(turn.target)}
        for turn in turns
    ]


def examples_of(recipe):
    """Return what Headway trains on, as the stock tools take it, and in how many steps."""
    from headway.train.assembly import assemble

    _, data = assemble(recipe)
    examples = []
    if recipe.family in ("adapt", "progression"):
        for segment in data.all_segments("train"):
            label = {"label": segment.arrays["label"].item()} if "label" in segment.arrays else {}
            examples.append({"input_ids": segment.arrays["tokens"].tolist(), **label})
    else:
        for dialogue in data.dialogues["train"]:
            examples += _stock_examples(recipe, list(data.render(dialogue)))
    return {"examples": examples, "vocabulary": len(data.tokenizer), "steps": len(data.train_dataloader())}


def tokens_of(example):
    if "input_ids" in example:
        return len(example["input_ids"])
    return 2 * len(example["prompt_ids"]) + len(example["chosen_ids"]) + len(example["rejected_ids"])


def tokens_in(examples):
    return sum(map(tokens_of, examples))


def peer_job(recipe, examples):
    """Describe a recipe's training, with what `examples_of` found, to the stock tools."""
    from headway.models.loading.location import locate

    return examples | {
        "family": recipe.family,
        "model": locate(recipe.model.pretrained),
        "precision": recipe.trainer.precision,
        "lora": recipe.model.lora and {"r": recipe.model.lora.rank, "lora_alpha": recipe.model.lora.alpha},
        "learning_rate": recipe.optimizer.lr,
        "epochs": 1,
    }


class Peer:
    """The stock tools on a job of `peer_job`. They take as many optimiser steps as Headway."""

    def __init__(self, job):
        self.job = job
        self.examples = job["examples"]
        self.batch_size = 2 if job["lora"] else 4

    def batchings(self):
        """Return the settings of each way. They suit these examples alone, since packing cuts off a longer one."""
        batchings = {
            "unpacked": {"per_device_train_batch_size": 1},
            "grouped": {"per_device_train_batch_size": self.batch_size, "train_sampling_strategy": "group_by_length"},
        }
        if self.job["family"] == "planner":
            longest = max(map(tokens_of, self.examples))
            batchings["packed"] = {"per_device_train_batch_size": 1, "max_length": longest, "packing": True}
        return batchings

    def fastest_batching(self):
        """Time each way on one batch of examples, and return the name of the fastest."""
        # They are neighbours in length, so that grouping finds partners as it would in a whole corpus.
        ordered = sorted(self.examples, key=tokens_of)
        start = max(0, len(ordered) - self.batch_size) // 2
        job = self.job | {"examples": ordered[start : start + self.batch_size], "steps": 1}
        seconds = in_child("stock_training.try_batchings", job=job, batchings=self.batchings()).result
        print("The peer's trial:", {name: round(value, 1) for name, value in seconds.items()}, file=sys.stderr)
        return min(seconds, key=seconds.get)

    def train(self, batching, most_tokens=None):
        """Time one way. With more than `most_tokens`, a random sample is timed, and scaled by its tokens."""
        tokens = tokens_in(self.examples)
        is_sampled = most_tokens is not None and tokens > most_tokens
        examples = self.examples
        if is_sampled:
            examples = random.Random(0).sample(examples, max(1, len(examples) * most_tokens // tokens))
        job = self.job | {"examples": examples}
        run = in_child("stock_training.train", job=job, batching=self.batchings()[batching])
        return replace(run, seconds=run.seconds * tokens / tokens_in(examples), scaled=is_sampled)


def _settings(job, inputs, count):
    recipe = load_recipe(job.recipe)
    settings = {
        "data.path": inputs.drawn(job.corpus, count, typical=job.recipe == "planner/small"),
        "trainer.max_epochs": 1,
        "trainer.precision": job.precision,
    }
    if recipe.family == "planner":  # The loss of a single step is the untrained model's, so both sides must agree.
        settings["data.batch_size"] = count
    if start := inputs.start_of(recipe.family):
        settings["model.pretrained"] = start
    return settings


def _compare_losses(theirs, ours, precision):
    difference = abs(theirs.result["loss"] - ours.result["last_train_loss"])
    if difference > _LOSS_TOLERANCE[precision]:
        raise RuntimeError(f"The losses differ by {difference}, so the two sides did not do the same work.")
    return f"loss within {difference:.0e}"


def rows(name, inputs, size):
    job = ROWS[name]
    if size not in job.dialogues:
        return []
    settings = _settings(job, inputs, job.dialogues[size])
    recipe = load_recipe(job.recipe, flags_of(settings))
    api = in_child("training.train_in_python", name=job.recipe, settings=settings)
    cli = train(job.recipe, *flags_of(settings))

    peer = Peer(peer_job(recipe, api.result))
    if job.recipe not in _best_batching:
        _best_batching[job.recipe] = peer.fastest_batching()
    has_plans = job.recipe == "planner/small"
    theirs = peer.train(_best_batching[job.recipe], inputs.peer_tokens if has_plans and size == "large" else None)

    notes = [f"peer {_best_batching[job.recipe]}"]
    if has_plans:
        notes.append("one example a step" if job.corpus == "annotated" else "one example a turn")
    if has_plans or name == "preference":
        notes.append(f"{tokens_in(peer.examples) / cli.result['train_tokens']:.1f}x the tokens")
    if recipe.family == "planner" and not theirs.scaled:
        notes.append(_compare_losses(theirs, cli, job.precision))
    row = Row(job.title, counted(job.dialogues[size], "dialogue"), job.goal, theirs, api, cli, "; ".join(notes))
    if (name, size) == ("planner", "small") and inputs.steps:
        for step, (more, without) in STEPS.items():
            row.steps[step] = in_child("training.train_in_python", without, name=job.recipe, settings=settings | more)
    return [row]
