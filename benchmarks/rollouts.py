"""One 3x3x5 decision by the paper's beam sampling, against `generate` plus scoring."""

import json
from collections import ChainMap
from dataclasses import asdict, replace
from pathlib import Path

from headway.agents.settings import Lookahead
from headway.datamodules.reading.jsonl import read_dialogues
from headway.models.loading.location import locate, read_info
from headway.models.settings import DECODINGS

from timing import Row, headway, in_child

MODE = "3x3x5"
GOAL = 12
UTTERANCE_TOKENS = 24
TURNS = {"small": 4, "large": 18}
SAMPLING = replace(DECODINGS["beam"], no_repeat=0, min_tokens=UTTERANCE_TOKENS, max_tokens=UTTERANCE_TOKENS)
# Each optimisation, in the order in which they are added, with the values that switch it off.
_SWITCHES = {
    "weights laid out for oneDNN": {"models.loading.for_inference._PACKS": False},
    "attention to ancestors alone": {
        "models.decoding.readers.per_tree._SPARSE_SHARE": 0,
        "models.decoding.readers.per_tree._SPARSE_ROWS": 0,
    },
    "the likeliest tokens found by blocks": {"models.decoding.vocabulary._BLOCK": 10**6},
    "layers computed without their modules": {"models.decoding.readers.direct._KNOWN_LAYERS": []},
    "freed memory kept for the next pass": {"models.decoding.readers.per_tree.keep_freed_blocks": None},
    "the scorer's last layer at its first token alone": {"models.scorers.regressor.keep_first_token": None},
}


def decide(watch, generator, progression, dialogues, int8=False):
    """Time one decision through the Python API."""
    from headway.agents.rollouts import RolloutPlanner

    planner = RolloutPlanner.load(generator, progression, MODE, SAMPLING, int8)
    (dialogue,) = read_dialogues(Path(dialogues))
    with watch:
        decision = planner.decide(dialogue.messages)
    if any(candidate.drawn > 1 for candidate in decision.candidates):
        raise RuntimeError("Two candidates were identical, which would spare Headway work.")


def _by_command(generator, progression, dialogues, int8=False):
    """Time one decision through `headway reply`."""
    words = ["reply", dialogues, f"--generator={generator}", f"--progression={progression}", f"--rollouts={MODE}"]
    words += ["--no-repeat=0", f"--min-new-tokens={UTTERANCE_TOKENS}", f"--max-new-tokens={UTTERANCE_TOKENS}"]
    if int8:
        words.append("--int8")
    run = headway(*words)
    return run.of_work(json.loads(run.result)["seconds"])


def _steps(given):
    """Time the decision with one more optimisation each time."""
    names = ["one token tree for all candidates, rollouts and beams", *_SWITCHES]
    switches = list(_SWITCHES.values())
    return {
        name: in_child("rollouts.decide", dict(ChainMap(*switches[count:])), **given)
        for count, name in enumerate(names)
    }


def rows(_, inputs, size):
    generator = locate(inputs.generator())
    progression = locate(inputs.progression())
    given = {"generator": generator, "progression": progression, "dialogues": inputs.opening("p4g", TURNS[size])}
    shape = {"lookahead": asdict(Lookahead.parse(MODE)), "sampling": asdict(SAMPLING)}
    peer = in_child("stock_inference.decision", **given, **shape, context_tokens=read_info(generator)["context_tokens"])
    context = f"{peer.result} tokens"

    exact = Row(f"{MODE} decision", context, GOAL, peer, in_child("rollouts.decide", **given), _by_command(**given))
    if size != "small":
        return [exact]
    api = in_child("rollouts.decide", **given, int8=True)
    approximate = Row(
        f"{MODE} decision, int8", context, None, peer, api, _by_command(**given, int8=True), "approximate"
    )
    if inputs.steps:
        exact.steps = _steps(given) | {"int8, which is approximate": api}
    return [exact, approximate]
