"""The time from typing `headway score` or `headway chat` to its first result.

    python benchmarks/start_up.py [--other PYTHONPATH]

Each command stands beside a minimal transformers script that loads the main model and gives one result. `--other` also
times the Headway that is found under that PYTHONPATH, such as an earlier release, on models that it trains itself.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from headway.models.loading.location import locate, read_info

from inputs import Inputs
from timing import ENVIRONMENT, Row, Timing, finish

RUNS = 3
MESSAGE = "I feel tired of my job."
# A model's size decides how long it takes to load, so one step of training is enough.
_BRIEFLY = "--data.max_dialogues=2 --trainer.max_steps=1 --trainer.limit_val_batches=0 --trainer.limit_test_batches=0"
TRAINING = {
    "progression/small": ("p4g", _BRIEFLY),
    "progression/best": ("p4g", "--data.max_dialogues=100 --data.max_eval_dialogues=20 --trainer.limit_test_batches=0"),
    "planner/small": ("esconv", f"{_BRIEFLY} --data.max_dialogues=1"),
}

STOCK_SCORE = """
import sys, torch, transformers
kind, model, text = sys.argv[1:]
tokens = transformers.AutoTokenizer.from_pretrained(model)(text, return_tensors="pt")
with torch.inference_mode():
    print(getattr(transformers, kind).from_pretrained(model)(**tokens)[0].mean().item(), flush=True)
"""
STOCK_CHAT = """
import sys, torch, transformers
model, text = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(model)
network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
messages = [{"role": "user", "content": text}]
tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
print(tokenizer.decode(network.generate(**tokens, max_new_tokens=1)[0, -1]), flush=True)
"""


class Moments(NamedTuple):
    """The seconds until a chat asked for a message, if it did, and the CPU seconds until then and until the result."""

    ready: float | None
    ready_cpu: float | None
    cpu: float


def environment_for(search_path):
    """Every side may keep its bytecode, as an installed program has it, and none imports from the working folder."""
    environment = {name: value for name, value in ENVIRONMENT.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONSAFEPATH"] = "1"
    return environment | ({"PYTHONPATH": search_path} if search_path else {})


def first_result(words, search_path=None):
    """Run Python until it prints its first byte, with a message waiting on its input. The result is its `Moments`."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    errors = []
    ready = [None, None]

    def cpu_seconds():
        return sum(psutil.Process(process.pid).cpu_times()[:2])

    def read_errors():
        for line in process.stderr:
            errors.append(line.decode(errors="replace"))
            if line.startswith(b"Type a message"):
                ready[:] = time.perf_counter() - started, cpu_seconds()

    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], env=environment_for(search_path), **pipes)
    reader = threading.Thread(target=read_errors)
    reader.start()
    process.stdin.write(f"{MESSAGE}\n".encode())
    process.stdin.close()
    printed = os.read(process.stdout.fileno(), 1)
    seconds = time.perf_counter() - started
    moments = Moments(*ready, cpu_seconds())
    os.kill(process.pid, signal.SIGKILL)
    memory = finish(process)
    reader.join()
    if not printed:
        raise RuntimeError("".join(errors)[-3000:])
    return Timing(seconds, 0, memory, moments)


@dataclass
class Checkout:
    """This Headway, or the one under `search_path`. Each trains its own models, since it may not read the other's."""

    inputs: Inputs
    search_path: str | None = None

    def trained(self, recipe):
        own = {"progression/small": self.inputs.progression, "progression/best": self.inputs.forecaster}
        if not self.search_path and recipe in own:
            return own[recipe]()
        run = self.inputs.folder / "start-up" / ("other" if self.search_path else "own") / recipe.replace("/", "-")
        if not (run / "summary.json").exists():
            corpus, overrides = TRAINING[recipe]
            words = [recipe, f"--data.path={self.inputs.corpus(corpus)}", *overrides.split(), f"--output={run}"]
            if recipe == "planner/small":
                words.append(f"--model.pretrained={self.inputs.chat_model}")
            command = [sys.executable, "-m", "headway.cli", "train", *words]
            subprocess.run(command, env=environment_for(self.search_path), stdout=subprocess.DEVNULL, check=True)
        return run

    def command(self, name, recipe):
        """Return Python's arguments for a command on a recipe's model, or for a chat with a model that is not tuned."""
        model = self.trained(recipe) if recipe else self.inputs.chat_model
        if name == "score":
            return ["-m", "headway.cli", "score", model, self.inputs.opening("p4g", 1)]
        return ["-m", "headway.cli", "chat", f"--agent={model}", f"--embedder={self.inputs.embedder}"]


def stock_script(inputs, name, recipe):
    """Return Python's arguments for the stock script. It loads one model, where `chat` and a blend load two."""
    model = locate(Checkout(inputs).trained(recipe)) if recipe else inputs.chat_model
    if name == "chat":
        return ["-c", STOCK_CHAT, model, MESSAGE]
    if recipe == "progression/best":
        return ["-c", STOCK_SCORE, "AutoModel", read_info(model)["fitted"]["encoders"]["embedding"], MESSAGE]
    return ["-c", STOCK_SCORE, "AutoModelForSequenceClassification", model, MESSAGE]


def measure(inputs, name, recipe, runs, stock_runs):
    """Return each side's median run. The sides take turns, so that a slow spell of the machine falls on all."""
    sides = {
        "stock": (stock_script(inputs, name, recipe), None),
        "headway": (Checkout(inputs).command(name, recipe), None),
    }
    if inputs.other and not inputs.toy:
        sides["other"] = (Checkout(inputs, inputs.other).command(name, recipe), inputs.other)
    found = {side: [] for side in sides}
    for turn in range(runs):
        for side, command in sides.items():
            if side != "stock" or turn < stock_runs:
                found[side].append(first_result(*command))
    return {side: sorted(own, key=lambda run: run.seconds)[len(own) // 2] for side, own in found.items()}


CASES = {
    "small": [("score", "progression/small"), ("chat", None)],
    "large": [("score", "progression/best"), ("chat", "planner/small")],
}


def rows(_, inputs, size):
    """The peer is the other Headway if there is one, and otherwise the stock script.

    To keep the whole table short, the large cases run once, and so does the stock script where it is not the peer.
    """
    runs = RUNS if size == "small" and not inputs.toy else 1
    for name, recipe in CASES[size]:
        found = measure(inputs, name, recipe, runs, stock_runs=1 if inputs.other else runs)
        ours = found["headway"]
        other = found.get("other")
        notes = [f"peer the other Headway; stock script {found['stock'].seconds:.1f} s" if other else "peer stock"]
        if name == "chat":
            notes.append("ready after " + " / ".join(f"{run.result.ready:.1f}" for run in (other, ours) if run) + " s")
        notes.append(f"median of {runs}" if runs > 1 else "one run")
        work = f"`{name}`, to its first result"
        yield Row(
            work, recipe or "a Hub id", 2 if other else None, other or found["stock"], None, ours, "; ".join(notes)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--other", metavar="PYTHONPATH")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds the prepared esconv and p4g")
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/benchmarks"), help="keeps the models")
    parser.add_argument("--only", choices=("score", "chat"))
    parser.add_argument("--runs", type=int, default=RUNS)
    options = parser.parse_args()
    inputs = Inputs(options.folder.resolve(), options.data.resolve(), None, 1, None, False)
    inputs.other = options.other
    for name, recipe in (case for cases in CASES.values() for case in cases if options.only in (None, case[0])):
        for side, run in measure(inputs, name, recipe, options.runs, options.runs).items():
            ready, ready_cpu, cpu = run.result
            line = f"{name}, {recipe or 'a Hub id'}, {side}: {run.seconds:.1f} s ({cpu:.1f} CPU), {run.memory:.1f} GiB"
            print(line + (f", ready after {ready:.1f} s ({ready_cpu:.1f} CPU)" if ready else ""), flush=True)


if __name__ == "__main__":
    main()
