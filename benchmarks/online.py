"""A few steps of online training in Deal or No Deal, against TRL's GRPOTrainer. `reinforce.py` compares whole runs."""

import csv
import tempfile
import time
from pathlib import Path
from statistics import fmean

from trials import compare_means

from headway.core.wording import counted
from headway.train.config.recipe import load_recipe

from timing import Row, in_child
from training import flags_of, train, train_by_api

RECIPE = "reinforce/deal"
STEPS = {"small": 3, "large": 9}
_TOY_STEPS = 2


def train_in_python(watch, settings):
    """Time `api.train`, and return how many dialogues it played and their mean outcome."""
    with tempfile.TemporaryDirectory() as folder:
        train_by_api(watch, RECIPE, settings, folder)
        with Path(folder, "curves.csv").open() as file:
            points = [point for point in csv.DictReader(file) if point["split"] == "train"]

    def curve(metric):
        return [float(point["value"]) for point in points if point["metric"] == metric]

    return {"dialogues": int(curve("dialogues_played")[-1]), "outcome": fmean(curve("outcome"))}


def train_by_trl(watch, settings):
    """Time GRPOTrainer's steps, and return the outcome of each dialogue."""
    from reinforce import run_trl

    run = run_trl(RECIPE, flags_of(settings), time.perf_counter, {})
    watch.seconds = sum(seconds for seconds, _ in run["steps"])
    return run["outcomes"]


def rows(_, inputs, size):
    settings = {
        "seed": inputs.seed,
        "model.pretrained": inputs.dealer(),
        "env.path": inputs.corpus("deal"),
        "method.credit_by_turn": False,  # Like GRPO, Headway then plays every dialogue whole.
        "trainer.max_steps": _TOY_STEPS if inputs.toy else STEPS[size],
        "trainer.limit_val_batches": 0,
        "trainer.limit_test_batches": 0,
    }
    api = in_child("online.train_in_python", settings=settings)
    cli = train(RECIPE, *flags_of(settings))
    peer = in_child("online.train_by_trl", settings=settings)

    outcomes = peer.result
    if api.result["dialogues"] != len(outcomes):
        raise RuntimeError(f"Headway played {api.result['dialogues']} dialogues, and TRL {len(outcomes)}.")
    # The dialogues of a group share their scenario, so only the groups' means are independent.
    group = load_recipe(RECIPE, flags_of(settings)).method.group_size
    means = [fmean(outcomes[start : start + group]) for start in range(0, len(outcomes), group)]
    notes = compare_means("points", means, api.result["outcome"])
    return [Row("online training", counted(len(outcomes), "dialogue"), 2, peer, api, cli, notes)]
