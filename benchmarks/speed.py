"""Every feature through the Python API and the command line, beside its stock peer. docs/benchmarks.md has the method.

python benchmarks/speed.py --cards card_high_en.json
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

from headway.evaluation.reports.tables import markdown

import agent_turn
import curves
import grid_search
import rollouts
import training
from inputs import Inputs
from timing import python

FEATURES = dict.fromkeys(training.ROWS, training.rows) | {
    "bf16": lambda _, inputs, size: training.rows("planner", inputs, size, "bf16-mixed") if size == "small" else [],
    "rollouts": rollouts.rows,
    "curves": curves.rows,
    "search": grid_search.rows,
    "turn": agent_turn.rows,
}
HEADER = ["Work", "Input", "Peer, s", "API, s", "CLI, s", "Ratio", "Goal", "Start-up, s", "Peak GiB", "Share", "Notes"]


def machine_rate():
    """In a child: a process's peak memory starts from its parent's."""
    code = f"import sys, torch; sys.path[0] = {json.dumps(str(Path(__file__).parent))}; import timing"
    return float(python("-c", f"{code}; print(timing.product_rate(2048, torch.float32))").result)


def cells(rate, row):
    """The ratio is to the slower of Headway's two interfaces."""
    peer, api, cli, about = row.peer, row.api, row.cli, "~" * row.peer.scaled
    share = api.flops / api.seconds / rate if not row.work.endswith(("int8", "bf16")) else 0
    times = [f"{about}{peer.seconds:.1f}", f"{api.seconds:.1f}", f"{cli.seconds:.1f}"]
    ratio = [f"{about}{peer.seconds / max(api.seconds, cli.seconds):.1f}", f"{row.goal:g}" if row.goal else ""]
    costs = [f"{peer.start_up:.0f} / {cli.start_up:.0f}", f"{peer.memory:.1f} / {cli.memory:.1f}"]
    return [row.work, row.input, *times, *ratio, *costs, f"{share:.0%}" if share else "", row.agreement]


def step_table(row):
    steps = {"the peer": row.peer} | {f"+ {name}": timing for name, timing in row.steps.items()}
    lines = (
        [n, f"{t.seconds:.1f}", f"{row.peer.seconds / t.seconds:.1f}", f"{t.memory:.1f}"] for n, t in steps.items()
    )
    return markdown([[f"{row.work}, {row.input}", "Seconds", "Ratio", "Peak GiB"], *lines])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--sizes", nargs="+", choices=("small", "large"), default=["small", "large"])
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds the prepared esconv and p4g")
    parser.add_argument("--cards", type=Path, help="role cards, from which the annotated dialogues are simulated")
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/benchmarks"), help="keeps the inputs")
    parser.add_argument("--seed", type=int, default=1, help="draws the inputs")
    parser.add_argument("--peer-tokens", type=int, metavar="N", help="time TRL's planner on a sample, and scale")
    parser.add_argument("--no-steps", action="store_true", help="leave out the tables of optimisations")
    parser.add_argument(
        "--llama-cpp", type=Path, metavar="FOLDER", help="holds bin/llama-server, for the rows against it"
    )
    options = parser.parse_args()
    inputs = Inputs(
        options.folder.resolve(), options.data, options.cards, options.seed, options.peer_tokens, not options.no_steps
    )
    inputs.llama_cpp = options.llama_cpp
    rows, as_cells = [], partial(cells, rate := machine_rate())
    for name, size in ((name, size) for name in options.only for size in options.sizes):
        for row in FEATURES[name](name, inputs, size):
            rows.append(row)
            print(
                " | ".join(as_cells(row)), *[step_table(row)] * bool(row.steps), sep="\n", file=sys.stderr, flush=True
            )
    print(f"This machine multiplies large fp32 matrices at {rate / 1e9:.0f} GFLOP/s.", end="\n\n")
    print(markdown([HEADER, *map(as_cells, rows)]), *(step_table(row) for row in rows if row.steps), sep="\n\n")


if __name__ == "__main__":
    main()
