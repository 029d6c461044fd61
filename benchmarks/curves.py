"""Progression curves, against a transformers loop over each dialogue's prefixes."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from headway.core.wording import counted
from headway.datamodules.reading.jsonl import read_dialogues
from headway.models.loading.location import locate

from timing import Row, beyond_idle, headway, in_child

DIALOGUES = {"small": 3, "large": 9}


def score(watch, model, dialogues, int8):
    """Time a loaded scorer. `api.score` would load the model for each call, which the peer's time leaves out."""
    from headway.models.scoring import load_scorer

    scorer = load_scorer(model, int8)
    histories = [dialogue.messages for dialogue in read_dialogues(Path(dialogues))]
    with watch:
        scorer.curves(histories)


@cache
def _command(model, file, int8):
    return headway("score", model, file, *(["--int8"] if int8 else []))


def rows(_, inputs, size):
    model = locate(inputs.progression())
    dialogues = inputs.drawn("p4g", DIALOGUES[size]) / "train.jsonl"
    given = counted(DIALOGUES[size], "dialogue")
    peer = in_child("stock_inference.curves", model=model, dialogues=dialogues)
    for int8 in (False, True) if size == "large" else (False,):
        cli = beyond_idle(_command(model, dialogues, int8), _command(model, inputs.opening("p4g", 1), int8))
        api = in_child("curves.score", model=model, dialogues=dialogues, int8=int8)
        values = [value for line in cli.result.splitlines() for value in json.loads(line)["curve"]]
        error = np.abs(np.subtract(values, peer.result)).max()
        if int8:
            yield Row("curves, int8", given, 2, peer, api, cli, f"approximate: within {error:.1g}")
        elif error < 1e-4:
            yield Row("curves", given, 2, peer, api, cli, f"within {error:.1g}")
        else:
            raise RuntimeError(f"The curves differ by {error}.")
