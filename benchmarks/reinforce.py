"""Online training of a generator against TRL's GRPOTrainer, with the same start, user, reward and group size.

python benchmarks/reinforce.py [--sides headway whole trl] [--peer KEY=VALUE ...] [--recipe R] [--section.key VALUE ...]

`headway` has credit by turn, and `whole` has none. TRL takes the recipe's sizes, rate, schedule and KL weight, and
`--peer` changes any of its settings. Every side is validated on the same dialogues, which is not timed. It takes at
least two steps.
"""

import argparse
import asyncio
import copy
import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from itertools import pairwise
from statistics import median
from types import SimpleNamespace
from unittest.mock import patch

from stock_play import DEVICE, StockPlay
from transformers import AutoModelForCausalLM, TrainerCallback

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.environments.loop import Start
from headway.agents.environments.opening import open_environment
from headway.agents.environments.speakers import GeneratorSpeaker
from headway.agents.generator import Generator
from headway.evaluation.reports.tables import markdown
from headway.models.loading.for_inference import LoadedModel
from headway.models.loading.location import locate, read_info
from headway.train.callbacks.progress import Progress
from headway.train.config.recipe import load_recipe
from headway.train.reinforce.validation import Result, measure
from headway.train.training import train


def run_headway(name, overrides, clock):
    """Return the seconds and the dialogues of each step, and each validation's metrics."""
    totals = [(0.0, 0)]
    end_step = Progress.on_train_batch_end

    def end_and_note(progress, trainer, module, *more):
        end_step(progress, trainer, module, *more)
        totals.append((progress.seconds, module.step_figures()["dialogues_played"]))

    timed = patch("headway.train.callbacks.progress.time", SimpleNamespace(perf_counter=clock))
    with tempfile.TemporaryDirectory() as folder, timed, patch.object(Progress, "on_train_batch_end", end_and_note):
        quiet = ["--trainer.limit_test_batches=0", "--trainer.enable_checkpointing=false", "--wandb.mode=disabled"]
        summary = train(load_recipe(name, [*overrides, *quiet, f"--output={folder}"]))
    steps = [(after[0] - before[0], after[1] - before[1]) for before, after in pairwise(totals)]
    return {"steps": steps, "curve": summary["history"]}


class TimeAndValidate(TrainerCallback):
    """Times TRL's steps, and plays Headway's validation dialogues with a copy of its model."""

    def __init__(self, recipe, environment, tokenizer, clock):
        self.recipe = recipe
        self.environment = environment
        self.tokenizer = tokenizer
        self.clock = clock
        self.started = 0.0
        self.steps = []
        self.curve = []
        self.validates = recipe.trainer.limit_val_batches != 0
        self.a_step = recipe.data.batch_size * recipe.method.group_size

    def validate(self, model, step):
        recipe, environment = self.recipe, self.environment
        scenarios = recipe.data.subset("validation", environment.scenarios("validation"))
        scenarios *= (recipe.data.max_eval_dialogues or len(scenarios)) // len(scenarios)
        start = locate(recipe.model.pretrained)
        network = AutoModelForCausalLM.from_config(copy.deepcopy(model.config)).to(DEVICE).eval()
        network.load_state_dict(model.state_dict())
        loaded = LoadedModel(network, self.tokenizer, read_info(start), True)
        assistant = GeneratorSpeaker(Generator(loaded, environment.sampling))
        user = recipe.env.validation_user and environment.speaker(recipe.env.validation_user)
        starts = [Start(scenario, (index,)) for index, scenario in enumerate(scenarios)]
        metrics = measure([Result.of(played) for played in asyncio.run(environment.play(assistant, starts, user))])
        self.curve.append({"step": step, "dialogues_played": step * self.a_step, **metrics})

    def on_train_begin(self, args, state, control, model, **_):
        if self.validates:
            self.validate(model, 0)

    def on_step_begin(self, *_, **__):
        self.started = self.clock()

    def on_step_end(self, args, state, control, model, **_):
        self.steps.append((self.clock() - self.started, self.a_step))
        step = state.global_step
        if self.validates and (step % self.recipe.trainer.val_check_interval == 0 or step == state.max_steps):
            self.validate(model, step)


def _for_trl(dialogues):
    """Return played dialogues as TRL's `rollout_func` must: the completion begins at the assistant's first token."""
    found = {"prompt_ids": [], "completion_ids": [], "env_mask": []}
    for dialogue in dialogues:
        tokens = dialogue.tokens or [0, 0]  # The user may end a dialogue before the assistant has spoken.
        is_own = dialogue.is_own or [0, 0]
        first = is_own.index(1) if 1 in is_own else 1
        found["prompt_ids"].append(tokens[:first])
        found["completion_ids"].append(tokens[first:])
        found["env_mask"].append(is_own[first:])
    return found | {"logprobs": None, "outcome": [dialogue.outcome for dialogue in dialogues]}


def run_trl(name, overrides, clock, changes):
    """Return what `run_headway` does, and the outcome of each dialogue that was trained on."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    recipe = load_recipe(name, overrides)
    start = recipe.model.pretrained
    a_step = recipe.data.batch_size * recipe.method.group_size
    settings = {
        "seed": recipe.seed,
        "max_steps": recipe.trainer.max_steps,
        "num_generations": recipe.method.group_size,
        "per_device_train_batch_size": a_step,
        "learning_rate": recipe.optimizer.lr,
        "lr_scheduler_type": recipe.optimizer.schedule,
        "warmup_steps": recipe.optimizer.warmup,
        "weight_decay": recipe.optimizer.weight_decay,
        "beta": recipe.method.kl_weight,
        "bf16": DEVICE == "cuda",
        "use_cpu": DEVICE == "cpu",
        "gradient_checkpointing": False,
        "disable_dropout": True,
        "model_init_kwargs": {"dtype": "float32"},
        "save_strategy": "no",
        "logging_strategy": "no",
        "report_to": "none",
    } | changes
    settings["gradient_accumulation_steps"] = a_step // settings["per_device_train_batch_size"]
    backends = Backends(BackendOptions())
    with open_environment(recipe.env.without_partners(), backends, start) as env, tempfile.TemporaryDirectory() as out:
        play = StockPlay(env, start)
        scenarios = env.scenarios("train")
        tokenizer = play.writers["assistant"].renderer.tokenizer
        watch = TimeAndValidate(recipe, env, tokenizer, clock)
        outcomes = []

        def roll_out(prompts, trainer):
            dialogues = play.play(trainer.model, [scenarios[int(index)] for index in prompts])
            outcomes.extend(dialogue.outcome for dialogue in dialogues)
            return _for_trl(dialogues)

        trainer = GRPOTrainer(
            locate(start),
            reward_funcs=lambda outcome, **_: outcome,
            args=GRPOConfig(out, temperature=env.sampling.temperature, **settings),
            train_dataset=Dataset.from_dict({"prompt": [str(index) for index in range(len(scenarios))]}),
            processing_class=tokenizer,
            rollout_func=roll_out,
            callbacks=[watch],
        )
        trainer.train()
    return {"steps": watch.steps, "curve": watch.curve, "outcomes": outcomes}


def rate_of(result):
    """Dialogues a second. The first step is left out, since it may load or compile something."""
    seconds, dialogues = map(sum, zip(*result["steps"][1:], strict=True))
    return dialogues / seconds


def report(results):
    peer = results.get("trl")
    rows = [
        ["Side", "Dialogues", "Median step, s", "Dialogues a second", "Times TRL's", "Dialogues to TRL's final score"]
    ]
    for side, result in results.items():
        seconds, dialogues = zip(*result["steps"], strict=True)
        ratio = f"{rate_of(result) / rate_of(peer):.2f}" if peer else ""
        needed = ""
        if peer and peer["curve"]:
            enough = [point for point in result["curve"] if point["outcome"] >= peer["curve"][-1]["outcome"]]
            needed = f"{enough[0]['dialogues_played']:,}" if enough else "not reached"
        rows.append([side, f"{sum(dialogues):,}", f"{median(seconds):.2f}", f"{rate_of(result):.0f}", ratio, needed])
    curves = [["Side", "Step", "Dialogues", "Outcome", "Variety"]]
    for side, result in results.items():
        for point in result["curve"]:
            figures = [f"{point['outcome']:.2f}", f"{point['variety']:.1%}"]
            curves.append([side, str(point["step"]), f"{point['dialogues_played']:,}", *figures])
    print(markdown(rows), markdown(curves) if curves[1:] else "", sep="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--recipe", default="reinforce/deal")
    parser.add_argument("--sides", nargs="+", choices=["headway", "whole", "trl"], default=["headway", "whole", "trl"])
    parser.add_argument("--peer", nargs="+", default=[], metavar="KEY=VALUE", help="GRPOConfig's settings, as JSON")
    parser.add_argument("--cpu-time", action="store_true", help="count the process's CPU time, as on a shared core")
    options, overrides = parser.parse_known_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    changes = {key: json.loads(value) for key, value in (word.split("=", 1) for word in options.peer)}
    results = {}
    with redirect_stdout(sys.stderr):
        for side in options.sides:
            if side == "trl":
                results[side] = run_trl(options.recipe, overrides, clock, changes)
            else:
                credit = f"--method.credit_by_turn={side == 'headway'}"
                results[side] = run_headway(options.recipe, [*overrides, credit], clock)
    report(results)


if __name__ == "__main__":
    main()
