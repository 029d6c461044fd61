"""Time and memory from ESConv's files to the end of a first planner step, at its size and at ten times its size.

python benchmarks/scaling.py ESCONV_SOURCE_FOLDER
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from timing import headway
from training import train

ONE_STEP = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.limit_test_batches=0"]
EVERYTHING = ["--data.max_eval_dialogues=null"]


def enlarge(source, target, copies):
    """Each copy's messages are marked, so that none is a duplicate and no cache can help."""
    target.mkdir()
    for name in ("train.txt", "valid.txt", "test.txt"):
        with (target / name).open("w") as file:
            for copy in range(copies):
                for line in (source / name).read_text().strip().split("\n"):
                    record = json.loads(line)
                    for message in record["dialog"]:
                        message["text"] += f" {copy}"
                    print(json.dumps(record), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], epilog="Recipe overrides may follow.")
    parser.add_argument("source", type=Path, help="a folder with ESConv's train.txt, valid.txt and test.txt")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10])
    options, overrides = parser.parse_known_args()
    print("| Size | Prepare, s | First start, s | Cached start, s | Peak GiB |\n|---|---|---|---|---|")
    for copies in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HEADWAY_CACHE"] = f"{folder}/cache"
            enlarge(options.source, Path(folder, "source"), copies)
            prepare = headway("prepare", "esconv", f"--source={folder}/source", f"--out={folder}/data")
            words = ["planner/small", f"--data.path={folder}/data", *ONE_STEP, *EVERYTHING, *overrides]
            first, cached = train(*words), train(*words)
        times = " | ".join(f"{run.seconds + run.start_up:.1f}" for run in (prepare, first, cached))
        print(f"| {copies}x | {times} | {first.memory:.2f} |", flush=True)


if __name__ == "__main__":
    main()
