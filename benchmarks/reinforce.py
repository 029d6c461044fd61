"""Online training of a generator against TRL's GRPOTrainer, with the same start, user, reward and group size.

python benchmarks/reinforce.py [--sides headway whole trl] [--peer KEY=VALUE ...] [--recipe R] [--section.key VALUE ...]

`headway` has credit by turn, and `whole` has none. TRL takes the recipe's sizes, rate, schedule and KL weight, and
`--peer` changes any of its settings. Every side is validated on the same dialogues, which is not timed.
"""

import argparse
import asyncio
import copy
import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, TrainerCallback

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.environments.loop import Played, Start, Turn
from headway.agents.environments.opening import open_environment
from headway.agents.environments.speakers import GeneratorSpeaker
from headway.agents.generator import Generator
from headway.datamodules.schema import OTHER_SIDE, Message
from headway.evaluation.reports.tables import markdown
from headway.models.loading.for_inference import LoadedModel
from headway.models.loading.location import locate, read_info
from headway.train.config.recipe import load_recipe
from headway.train.reinforce.validation import Result, measure
from headway.train.training import train

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def run_headway(name, overrides, clock):
    """Return the seconds and the dialogues of training, and each validation's metrics."""
    timed = patch("headway.train.callbacks.progress.time", SimpleNamespace(perf_counter=clock))
    with tempfile.TemporaryDirectory() as folder, timed:
        quiet = ["--trainer.limit_test_batches=0", "--trainer.enable_checkpointing=false", "--wandb.mode=disabled"]
        summary = train(load_recipe(name, [*overrides, *quiet, f"--output={folder}"]))
    return {"seconds": summary["train_seconds"], "dialogues": summary["dialogues_played"], "curve": summary["history"]}


class StockPlay:
    """TRL's `rollout_func`: the sides take turns, each with one call of `generate` for all the dialogues that go on."""

    def __init__(self, environment, start):
        self.environment = environment
        self.scenarios = environment.scenarios("train")
        # Headway's generators only write the prompts here.
        self.writers = {
            "assistant": environment.generator(start),
            "user": environment.generator(environment.user_model),
        }
        self.user = AutoModelForCausalLM.from_pretrained(locate(environment.user_model)).to(DEVICE).eval()

    def generate(self, network, prompts, stop):
        longest = max(map(len, prompts))
        tokens = torch.tensor([[stop] * (longest - len(prompt)) + prompt for prompt in prompts], device=DEVICE)
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=DEVICE)
        sampling = self.environment.sampling
        written = network.generate(
            input_ids=tokens,
            attention_mask=(torch.arange(longest, device=DEVICE) >= longest - lengths[:, None]).long(),
            do_sample=True,
            temperature=sampling.temperature,
            top_k=0,
            max_new_tokens=sampling.max_tokens,
            eos_token_id=stop,
            pad_token_id=stop,
            use_cache=True,
        )[:, longest:].tolist()
        return [row[: row.index(stop) + 1] if stop in row else row for row in written]

    def prompt(self, dialogue, side):
        writer = self.writers[side]
        if side == "assistant" and dialogue.tokens:  # It goes on from the very tokens that TRL will learn from.
            renderer = writer.renderer
            heard = renderer.prompt([dialogue.turns[-1].message], side)
            return dialogue.tokens + heard
        said = [*dialogue.scenario.messages, *(turn.message for turn in dialogue.turns)]
        return writer.prompt(said, side, writer.brief(side, dialogue.scenario.briefs.of(side)))

    def take_turns(self, network, dialogues, side):
        rules = self.environment.rules
        renderer = self.writers[side].renderer
        stop = renderer.tokenizer.eos_token_id
        prompts = [self.prompt(dialogue, side) for dialogue in dialogues]
        for dialogue, prompt, drawn in zip(dialogues, prompts, self.generate(network, prompts, stop), strict=True):
            if side == "assistant":
                dialogue.is_own += [0] * (len(prompt) - len(dialogue.tokens)) + [1] * len(drawn)
                dialogue.tokens = prompt + drawn
            text = renderer.decode(token for token in drawn if token != stop).strip()
            dialogue.turns.append(Turn(side, Message(role=side, content=text) if text else None))
            is_over = rules.ends_with(text) or len(dialogue.turns) == rules.limit
            dialogue.next = None if is_over else OTHER_SIDE[side]

    @torch.inference_mode()
    def __call__(self, prompts, trainer):
        scenarios = [self.scenarios[int(index)] for index in prompts]
        dialogues = [SimpleNamespace(scenario=s, next=s.first, turns=[], tokens=[], is_own=[]) for s in scenarios]
        networks = {"user": self.user, "assistant": trainer.model}
        while any(dialogue.next for dialogue in dialogues):
            for side, network in networks.items():
                if waiting := [dialogue for dialogue in dialogues if dialogue.next == side]:
                    self.take_turns(network, waiting, side)
        played = [Played(Start(dialogue.scenario), tuple(dialogue.turns), True) for dialogue in dialogues]
        outcomes = asyncio.run(self.environment.outcomes(played))
        found = {"prompt_ids": [], "completion_ids": [], "env_mask": []}
        for dialogue in dialogues:
            tokens = dialogue.tokens or [0, 0]  # The user may end a dialogue before the assistant has spoken.
            is_own = dialogue.is_own or [0, 0]
            first = is_own.index(1) if 1 in is_own else 1
            found["prompt_ids"].append(tokens[:first])
            found["completion_ids"].append(tokens[first:])
            found["env_mask"].append(is_own[first:])
        return found | {"logprobs": None, "outcome": [outcome.value for outcome in outcomes]}


class TimeAndValidate(TrainerCallback):
    """Times TRL's steps, and plays Headway's validation dialogues with a copy of its model."""

    def __init__(self, recipe, environment, tokenizer, clock):
        self.recipe = recipe
        self.environment = environment
        self.tokenizer = tokenizer
        self.clock = clock
        self.seconds = 0.0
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
        self.seconds -= self.clock()

    def on_step_end(self, args, state, control, model, **_):
        self.seconds += self.clock()
        step = state.global_step
        if self.validates and (step % self.recipe.trainer.val_check_interval == 0 or step == state.max_steps):
            self.validate(model, step)


def run_trl(name, overrides, clock, changes):
    """Return what `run_headway` does."""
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
        tokenizer = play.writers["assistant"].renderer.tokenizer
        watch = TimeAndValidate(recipe, env, tokenizer, clock)
        trainer = GRPOTrainer(
            locate(start),
            reward_funcs=lambda outcome, **_: outcome,
            args=GRPOConfig(out, temperature=env.sampling.temperature, **settings),
            train_dataset=Dataset.from_dict({"prompt": [str(index) for index in range(len(play.scenarios))]}),
            processing_class=tokenizer,
            rollout_func=play,
            callbacks=[watch],
        )
        trainer.train()
    return {"seconds": watch.seconds, "dialogues": trainer.state.global_step * a_step, "curve": watch.curve}


def report(results):
    peer = results.get("trl")
    rows = [["Side", "Dialogues", "Seconds", "Dialogues a second", "Times TRL's", "Dialogues to TRL's final score"]]
    for side, result in results.items():
        rate = result["dialogues"] / result["seconds"]
        ratio = f"{rate * peer['seconds'] / peer['dialogues']:.2f}" if peer else ""
        needed = ""
        if peer and peer["curve"]:
            enough = [point for point in result["curve"] if point["outcome"] >= peer["curve"][-1]["outcome"]]
            needed = f"{enough[0]['dialogues_played']:,}" if enough else "not reached"
        rows.append([side, f"{result['dialogues']:,}", f"{result['seconds']:.1f}", f"{rate:.0f}", ratio, needed])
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
