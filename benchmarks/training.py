"""One recipe, trained by `headway train` and by the stock tools on the same token ids. Each run is its own process."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from headway.train.assembly import assemble
from headway.train.recipe import load_recipe


def python(*words):
    """Run Python and return its standard output. Both sides get the huge pages that Headway turns on."""
    environment = {"THP_MEM_ALLOC_ENABLE": "1", **os.environ, "WANDB_MODE": "disabled"}
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, env=environment)
    if done.returncode:
        raise (MemoryError if "out of memory" in done.stderr.lower() else RuntimeError)(done.stderr[-3000:])
    return done.stdout


def train(name, *overrides):
    """The summary of a run that is then thrown away."""
    with tempfile.TemporaryDirectory() as run:
        return json.loads(python("-m", "headway.train", name, *overrides, "--output", run))


class Contest:
    def __init__(self, name, overrides, precision):
        self.name, self.overrides = name, [*map(str, overrides), f"--trainer.precision={precision}"]
        self.recipe = load_recipe(name, self.overrides)
        _, self.data = assemble(self.recipe)
        self.examples = list(self._examples())

    def _examples(self):
        if self.recipe.family == "planner":
            for example in (e for dialogue in self.data.dialogues["train"] for e in self.data.render(dialogue)):
                mask = [0] * len(example.prompt) + [1] * len(example.target)
                yield {"input_ids": [*example.prompt, *example.target], "completion_mask": mask}
        elif self.recipe.family == "generator":  # the stock way is one sequence a dialogue, which shares history too
            for dialogue in self.data.dialogues["train"]:
                *_, last = self.data.render(dialogue)
                yield {"input_ids": [*last.prompt, *last.target]}
        else:
            for piece in self.data.all_pieces("train"):
                yield {"input_ids": piece.arrays["tokens"].tolist(), "label": piece.arrays["label"].item()}

    def headway(self, epochs=1):
        one_step = f"--data.batch_size={len(self.data.dialogues['train'])}"
        summary = train(self.name, *self.overrides, one_step, f"--trainer.max_epochs={epochs}")
        return {
            "seconds": summary["train_seconds"],
            "memory": summary["peak_memory_gib"],
            "loss": summary["last_train_loss"],
            "tokens": summary["train_tokens"] // epochs,
        }

    def peer(self, settings, examples=None, epochs=1):
        recipe, lora, examples = self.recipe, self.recipe.model.lora, examples or self.examples
        job = {
            "family": recipe.family,
            "model": recipe.model.pretrained,
            "precision": recipe.trainer.precision,
            "lora": lora and {"r": lora.rank, "lora_alpha": lora.alpha},
            "learning_rate": recipe.optimizer.lr,
            "examples": examples,
            "settings": settings,
            "epochs": epochs,
        }
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(job, file)
            file.flush()
            result = json.loads(python(Path(__file__).with_name("peer.py"), file.name))
        return result | {"tokens": sum(len(example["input_ids"]) for example in examples)}

    def fastest_peer_settings(self, batch_size, trial_examples):
        """Try the peer's ways of batching on a sample, and return the name and settings of the fastest."""
        grouped = {"train_sampling_strategy": "group_by_length"}
        candidates = {
            "unpacked": {"per_device_train_batch_size": 1},
            "grouped by length": {"per_device_train_batch_size": batch_size, **grouped},
        }
        if self.recipe.family != "progression":
            candidates = {name: settings | {"max_length": None} for name, settings in candidates.items()}
            longest = max(len(example["input_ids"]) for example in self.examples)
            candidates["packed"] = {
                "per_device_train_batch_size": batch_size // 2,
                "max_length": longest,
                "packing": True,
            }
        # Runs of four neighbours, so that grouping by length finds partners as it would in the whole set.
        starts = random.Random(0).sample(range(0, len(self.examples), 4), min(trial_examples, len(self.examples)) // 4)
        trial = [example for start in starts for example in self.examples[start : start + 4]]
        seconds = {}
        for name, settings in candidates.items():
            try:
                seconds[name] = self.peer(settings, trial)["seconds"]
                print(f"trial, {name}: {seconds[name]:.1f} s", file=sys.stderr)
            except MemoryError:
                print(f"trial, {name}: out of memory", file=sys.stderr)
        fastest = min(seconds, key=seconds.get)
        return fastest, candidates[fastest]
