"""`headway preview`'s memory estimate beside the measured peak of a few steps. Needs the three corpora in data/.

python benchmarks/memory_estimate.py
"""

import re

from timing import headway
from training import train

BRIEF = [
    "--trainer.max_epochs=1",
    "--trainer.limit_val_batches=0",
    "--trainer.limit_test_batches=0",
    "--data.max_eval_dialogues=1",
]
CASES = [
    ("adapt/small", "--data.max_dialogues=16"),
    ("progression/small", "--data.max_dialogues=32"),
    ("generator/small", "--data.max_dialogues=16"),
    ("planner/small", "--data.max_dialogues=8"),
    ("planner/small", "--data.max_dialogues=4", "--model.activation_checkpointing=true"),
    ("planner/small", "--data.max_dialogues=4", "--trainer.precision=bf16-mixed"),
]

if __name__ == "__main__":
    print("| Recipe | Estimated GiB | Measured GiB |\n|---|---|---|")
    for name, *overrides in CASES:
        estimate = re.search(r"about ([\d.]+) GiB", headway("preview", name, *BRIEF, *overrides).result)[1]
        measured = train(name, *BRIEF, *overrides).memory
        print(f"| {' '.join([name, *overrides[1:]])} | {estimate} | {measured:.1f} |", flush=True)
