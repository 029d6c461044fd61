"""Progression curves, against a transformers loop over each dialogue's prefixes."""

import json
from pathlib import Path

import numpy as np

from headway.datamodules.reading.jsonl import read_dialogues
from headway.models.loading.location import locate

from timing import Row, headway, in_child

DIALOGUES = {"small": 3, "large": 12}


def score(watch, model, dialogues, int8):
    from headway.models.scoring import load_scorer

    scorer, histories = load_scorer(model, int8), [dialogue.messages for dialogue in read_dialogues(Path(dialogues))]
    with watch:
        scorer.curves(histories)


def rows(_, inputs, size):
    given = {"model": locate(inputs.progression()), "dialogues": inputs.drawn("p4g", DIALOGUES[size]) / "train.jsonl"}
    peer, found = in_child("stock_inference.curves", **given), []
    for int8 in (False, True):
        idle, cli = (
            headway("score", given["model"], file, *["--int8"] * int8)
            for file in (inputs.opening("p4g", 1), given["dialogues"])
        )
        values = [value for line in cli.result.splitlines() for value in json.loads(line)["curve"]]
        if (error := np.abs(np.subtract(values, peer.result)).max()) > 1e-4 and not int8:
            raise SystemExit(f"The curves differ by {error}.")
        agreement = f"within {error:.1g}" + f", r {np.corrcoef(values, peer.result)[0, 1]:.3f}" * int8
        api, cli = in_child("curves.score", **given, int8=int8), cli.of_work(cli.seconds - idle.seconds)
        found.append(
            Row("curves" + ", int8" * int8, f"{DIALOGUES[size]} dialogues", 1 + int8, peer, api, cli, agreement)
        )
    return found
