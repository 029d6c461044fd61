"""Every feature through the Python API and the command line, beside its stock peer. docs/results.md has the method.

python benchmarks/speed.py --cards card_high_en.json [--llama-cpp FOLDER] [--only FEATURE ...]
"""

import argparse
import json
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

from headway.evaluation.reports.tables import markdown

import training
from inputs import Inputs
from timing import python

# Each feature's module has a function `rows(feature, inputs, size)`.
FEATURES = dict.fromkeys(training.ROWS, "training") | {
    "online": "online",
    "trial": "trials",
    "rollouts": "rollouts",
    "curves": "curves",
    "forecast": "forecasts",
    "prepare": "large_table",
    "search": "grid_search",
    "turn": "agent_turn",
    "serve": "serving_load",
    "start": "start_up",
}
SIZES = ["small", "large"]
TIMES = ["Work", "Input", "Peer, s", "API, s", "CLI, s", "Ratio", "Goal", "Notes"]
COSTS = ["Work", "Input", "Start-up, s", "Peak GiB", "Share"]


def machine_rate(size):
    """Measure it in a new process, since the peak memory of every later one would start from this one's."""
    code = f"import sys, torch; sys.path[0] = {json.dumps(str(Path(__file__).parent))}; import timing"
    return float(python("-c", f"{code}; print(timing.product_rate({size}, torch.float32))").result)


def time_cells(row):
    """The ratio is to the slower of Headway's two interfaces. A "~" marks what was scaled up from a sample."""
    about = "~" if row.peer and row.peer.scaled else ""
    peer, api, cli = (f"{side.seconds:.1f}" if side else "" for side in (row.peer, row.api, row.cli))
    slower = max(side.seconds for side in (row.api, row.cli) if side)
    ratio = f"{about}{row.peer.seconds / slower:.1f}" if row.peer else ""
    return [row.work, row.input, about + peer, api, cli, ratio, f"{row.goal:g}" if row.goal else "", row.agreement]


def failure_cells(feature, size, cause):
    return [feature, size, "", "", "", "failed", "", cause]


def cost_cells(row, rate):
    """Start-up and memory are the peer's and then the command's. The share is of the machine's fp32 rate."""
    sides = (row.peer, row.cli)
    start_up = " / ".join(f"{side.start_up:.0f}" if side else "-" for side in sides)
    memory = " / ".join(f"{side.memory:.1f}" if side else "-" for side in sides)
    has_share = row.api and row.api.flops and not row.work.endswith(("int8", "bf16"))
    return [row.work, row.input, start_up, memory, f"{row.api.flops / row.api.seconds / rate:.0%}" if has_share else ""]


def step_table(row):
    lines = [[f"{row.work}, {row.input}", "Seconds", "Ratio", "Peak GiB"]]
    steps = {"the peer": row.peer} | {f"+ {name}": timing for name, timing in row.steps.items()}
    for name, step in steps.items():
        lines.append([name, f"{step.seconds:.1f}", f"{row.peer.seconds / step.seconds:.1f}", f"{step.memory:.1f}"])
    return markdown(lines)


def measure(features, sizes, inputs):
    """Return the rows, and the cells of those that failed. Each is shown on standard error as it finishes."""
    rows = []
    failures = []
    for feature in features:
        started = time.perf_counter()
        for size in sizes:
            try:
                for row in import_module(FEATURES[feature]).rows(feature, inputs, size):
                    print(" | ".join(time_cells(row)), file=sys.stderr, flush=True)
                    rows.append(row)
            except KeyboardInterrupt:  # The table is still printed, as far as it has come.
                return rows, [*failures, failure_cells(feature, size, "interrupted")]
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                cause = (str(error).strip() or type(error).__name__).splitlines()[-1][:100]
                failures.append(failure_cells(feature, size, cause))
                print(" | ".join(failures[-1]), file=sys.stderr, flush=True)
        print(f"({feature} took {(time.perf_counter() - started) / 60:.1f} minutes)", file=sys.stderr, flush=True)
    return rows, failures


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, help="default: both, or small in a rehearsal")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds the prepared esconv, p4g and deal")
    parser.add_argument("--cards", type=Path, help="role cards, from which the annotated dialogues are simulated")
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/benchmarks"), help="keeps the inputs")
    parser.add_argument("--seed", type=int, default=1, help="draws the inputs")
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER", help="its source folder, built for this processor")
    parser.add_argument("--other", metavar="PYTHONPATH", help="an earlier Headway, whose start-up is compared")
    parser.add_argument("--peer-tokens", type=int, metavar="N", help="time TRL's large planner on a sample, and scale")
    parser.add_argument("--steps", action="store_true", help="add the tables of one optimisation a row")
    parser.add_argument("--rehearse", action="store_true", help="check this script on tiny models, with no download")
    return parser.parse_args()


def main():
    options = parse_options()
    inputs = Inputs(
        options.folder.resolve(),
        options.data.resolve(),
        options.cards,
        options.seed,
        options.peer_tokens,
        options.steps,
        llama_cpp=options.llama_cpp,
        other=options.other,
    )
    if options.rehearse:
        inputs = inputs.toys()
    rate = machine_rate(256 if options.rehearse else 2048)
    rows, failures = measure(options.only, options.sizes or (["small"] if options.rehearse else SIZES), inputs)

    if options.rehearse:
        print("The models are tiny and the inputs cut short, so the figures mean nothing.", end="\n\n")
    print(f"This machine multiplies large fp32 matrices at {rate / 1e9:.0f} GFLOP/s.", end="\n\n")
    times = markdown([TIMES, *map(time_cells, rows), *failures])
    costs = markdown([COSTS, *(cost_cells(row, rate) for row in rows)])
    print(times, costs, *(step_table(row) for row in rows if row.steps), sep="\n\n")
    if failures:
        sys.exit(f"These failed: {', '.join(f'{feature} ({size})' for feature, size, *_ in failures)}.")


if __name__ == "__main__":
    main()
