"""`headway score` against a plain transformers loop over each dialogue's prefixes. Loading is left out.

python benchmarks/curves.py MODEL FILE [--dialogues 100]
python benchmarks/curves.py MODEL FILE --memory 1000 10000
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import transformers

from headway.cli.score import GROUP
from headway.datamodules.jsonl import read_dialogues
from headway.datamodules.rendering import SPEAKER_NAMES
from headway.models.location import locate
from headway.models.scoring import load_scorer


def plain_loop(model):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(locate(model))
    tokenizer = transformers.AutoTokenizer.from_pretrained(locate(model))

    @torch.inference_mode()
    def curve(history):
        lines = [f"{SPEAKER_NAMES[message.role]}: {' '.join(message.content.split())}" for message in history]
        prefixes = ("\n".join(lines[: end + 1]) for end in range(len(lines)))
        return [network(**tokenizer(text, truncation=True, return_tensors="pt")).logits.item() for text in prefixes]

    return lambda histories: list(map(curve, histories))


def speed(model, histories):
    ways = {"transformers loop": plain_loop(model), "exact": load_scorer(model).curves}
    ways["int8"] = load_scorer(model, int8=True).curves
    seconds, values = dict.fromkeys(ways, 0.0), {name: [] for name in ways}
    for start in range(0, len(histories), GROUP):  # in turns, so that a slow minute costs each alike
        for name, curves in ways.items():
            started = time.perf_counter()
            values[name] += [value for curve in curves(histories[start : start + GROUP]) for value in curve]
            seconds[name] += time.perf_counter() - started
    print("| | Seconds | Times as fast | Largest difference | r |\n|---|---|---|---|---|")
    plain = np.array(values["transformers loop"])
    for name in ways:
        agreement = f"{np.abs(plain - values[name]).max():.1g} | {np.corrcoef(plain, values[name])[0, 1]:.4f}"
        print(f"| {name} | {seconds[name]:.1f} | {seconds['transformers loop'] / seconds[name]:.1f} | {agreement} |")


def memory(model, histories, counts):
    print("| Dialogues | Seconds | Peak MiB |\n|---|---|---|")
    for count in counts:
        with tempfile.NamedTemporaryFile("w") as file:
            for index in range(count):  # numbered, so that no cache helps
                said = histories[index % len(histories)][:4]
                messages = [{"role": message.role, "content": f"{message.content} {index}"} for message in said]
                print(json.dumps({"messages": messages}), file=file, flush=True)
            started = time.perf_counter()
            command = [sys.executable, "-m", "headway.cli", "score", model, file.name]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        print(f"| {count:,} | {time.perf_counter() - started:.1f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--dialogues", type=int, default=100)
    parser.add_argument(
        "--memory", type=int, nargs="+", metavar="N", help="instead, the command's peak on N short ones"
    )
    options = parser.parse_args()
    chosen = [dialogue.messages for dialogue in islice(read_dialogues(options.file), options.dialogues)]
    memory(options.model, chosen, options.memory) if options.memory else speed(options.model, chosen)
