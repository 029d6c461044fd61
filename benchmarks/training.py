"""One recipe, trained by Headway and by the stock tools on the same token ids."""

import json
import random
import sys
import tempfile
from dataclasses import replace

from headway.train.config.recipe import load_recipe

from timing import Row, headway, in_child

# By row: the recipe, its corpus, the dialogues of each size, and the goal.
ROWS = {
    "planner": ("planner/small", "esconv", {"small": 1, "large": 20}, 5),
    "annotated": ("planner/small", "annotated", {"small": 1, "large": 3}, 2),
    "preference": ("preference/small", "pairs", {"small": 2, "large": 8}, 2),
    "adapt": ("adapt/small", "p4g", {"small": 8, "large": 24}, 1.5),
    "progression": ("progression/small", "p4g", {"small": 8, "large": 24}, 1.2),
    "generator": ("generator/small", "p4g", {"small": 8, "large": 24}, 1.2),
}
_TITLES = {"annotated": "planner training, all six steps", "adapt": "masked-LM adaptation"}
_DENSE = {"models.kernels.attention.blockwise.BLOCK_TOKENS": 2**20}
_MKL = {"models.kernels.linear._HAS_ONEDNN": False}
_STORING = {"models.loading.for_training.recompute_gated_mlps": None}
# Each with its overrides, and what is still switched off.
STEPS = {
    "the vocabulary head at labels alone": (["--data.token_tree=false"], _DENSE | _MKL | _STORING),
    "a dialogue as one token tree": ([], _DENSE | _MKL | _STORING),
    "attention to ancestors alone": ([], _MKL | _STORING),
    "products by oneDNN": ([], _STORING),
    "activations computed again, not stored": ([], {}),
}
_NEAR = 1.1  # a trial cannot tell such batchings apart, so each is run whole
_contenders = {}


def train(name, *overrides):
    """`headway train`, into a folder that is then thrown away. The result is the summary."""
    with tempfile.TemporaryDirectory() as folder:
        run = headway("train", name, *overrides, "--output", folder)
    summary = json.loads(run.result)
    return replace(run, result=summary).of_work(summary["train_seconds"])


def train_in_python(watch, name, overrides):
    from headway.train.training import train

    with tempfile.TemporaryDirectory() as folder, watch:
        summary = train(load_recipe(name, [*overrides, f"--output={folder}"]))
    watch.seconds = summary["train_seconds"]
    return summary


def examples_of(_, name, overrides):
    """What Headway trains on, as the stock tools take it."""
    from headway.train.assembly import assemble

    recipe = load_recipe(name, overrides)
    data, found = assemble(recipe)[1], []
    if recipe.family in ("adapt", "progression"):
        for arrays in (segment.arrays for segment in data.all_segments("train")):
            found.append(
                {"input_ids": arrays["tokens"].tolist()}
                | ({"label": arrays["label"].item()} if "label" in arrays else {})
            )
    for dialogue in data.dialogues["train"] if not found else ():
        turns = list(data.render(dialogue))
        if recipe.family == "preference":
            for chosen, rejected in zip(turns[::2], turns[1::2], strict=True):
                ids = {"prompt_ids": chosen.prompt, "chosen_ids": chosen.target, "rejected_ids": rejected.target}
                found.append(ids | {"length": len(chosen.prompt)})
        elif recipe.family == "generator":  # the stock way is one sequence a dialogue, which shares history too
            found.append({"input_ids": [*turns[-1].prompt, *turns[-1].target]})
        else:
            for turn in turns:
                mask = [0] * len(turn.prompt) + [1] * len(turn.target)
                found.append({"input_ids": [*turn.prompt, *turn.target], "completion_mask": mask})
    return {"examples": found, "vocabulary": len(data.tokenizer), "steps": len(data.train_dataloader())}


def tokens_in(examples):
    return sum(
        len(e["input_ids"]) if "input_ids" in e else 2 * e["length"] + len(e["chosen_ids"] + e["rejected_ids"])
        for e in examples
    )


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
    """It takes as many optimiser steps as Headway."""

    def __init__(self, name, overrides):
        examples = in_child("training.examples_of", name=name, overrides=overrides).result
        self.job = peer_job(load_recipe(name, overrides), examples)
        self.examples = self.job["examples"]

    def batchings(self, batch_size):
        """The settings of each way. They are for these examples alone: packing cuts off a longer one."""
        batchings = {
            "unpacked": {"per_device_train_batch_size": 1},
            "grouped by length": {
                "per_device_train_batch_size": batch_size,
                "train_sampling_strategy": "group_by_length",
            },
        }
        if self.job["family"] == "planner":
            longest = max(len(example["input_ids"]) for example in self.examples)
            batchings["packed"] = {
                "per_device_train_batch_size": batch_size // 2,
                "max_length": longest,
                "packing": True,
            }
        return batchings

    def contenders(self, batch_size, trial_examples):
        """Try its ways of batching on a sample, and return the names of those near the fastest, that one first."""
        # Neighbours in length, so that grouping finds partners as it would in a whole corpus.
        ordered = sorted(self.examples, key=lambda example: tokens_in([example]))
        trial = ordered[max(0, len(ordered) - trial_examples) // 2 :][:trial_examples]
        job = self.job | {"examples": trial, "steps": 1}
        seconds = in_child("stock_training.try_batchings", job=job, batchings=self.batchings(batch_size)).result
        print("The peer's trial:", {name: round(value, 1) for name, value in seconds.items()}, file=sys.stderr)
        return [name for name in sorted(seconds, key=seconds.get) if seconds[name] <= _NEAR * min(seconds.values())]

    def train(self, batching, at_most=None):
        """Past `at_most` tokens, an even sample is timed and scaled."""
        tokens = tokens_in(self.examples)
        sample = self.examples if not at_most or tokens <= at_most else None
        sample = sample or random.Random(0).sample(self.examples, max(1, len(self.examples) * at_most // tokens))
        run = in_child("stock_training.train", job=self.job | {"examples": sample}, batching=batching)
        return replace(run, seconds=run.seconds * tokens / tokens_in(sample), scaled=sample is not self.examples)


def rows(name, inputs, size, precision="32-true"):
    recipe, corpus, counts, goal = ROWS[name]
    overrides = [
        f"--data.path={inputs.drawn(corpus, counts[size])}",
        "--trainer.max_epochs=1",
        f"--trainer.precision={precision}",
    ]
    one_step = recipe == "planner/small"  # its loss is then the untrained model's, which the two sides must agree on
    overrides += [f"--data.batch_size={counts[size]}"] * one_step
    overrides += [f"--model.pretrained={inputs.generator()}"] if name == "preference" else []
    peer, batch_size = Peer(recipe, overrides), 2 if one_step else 4
    if (name, precision) not in _contenders:
        _contenders[name, precision] = peer.contenders(batch_size, trial_examples=4)
    at_most, settings = inputs.peer_tokens if one_step else None, peer.batchings(batch_size)
    runs = {batching: peer.train(settings[batching], at_most=at_most) for batching in _contenders[name, precision]}
    batching, theirs = min(runs.items(), key=lambda pair: pair[1].seconds)
    api, cli = in_child("training.train_in_python", name=recipe, overrides=overrides), train(recipe, *overrides)
    agreement = [f"peer {batching}", f"{tokens_in(peer.examples) / cli.result['train_tokens']:.1f}x the tokens"]
    if one_step and not theirs.scaled:
        difference = abs(theirs.result["loss"] - cli.result["last_train_loss"])
        if difference > (1e-4 if precision == "32-true" else 1e-2):
            raise SystemExit(f"The losses differ by {difference}, so the two sides did not do the same work.")
        agreement.append(f"loss within {difference:.0e}")
    title = _TITLES.get(name, f"{name} training") + (", bf16" if precision != "32-true" else "")
    row = Row(
        title,
        f"{counts[size]} dialogues".removesuffix("s" * (counts[size] == 1)),
        goal,
        theirs,
        api,
        cli,
        "; ".join(agreement),
    )
    if (name, size, precision) == ("planner", "small", "32-true") and inputs.steps:
        for step, (more, without) in STEPS.items():
            row.steps[step] = in_child("training.train_in_python", without, name=recipe, overrides=[*overrides, *more])
    return [row]
