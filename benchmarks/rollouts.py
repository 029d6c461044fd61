"""One 3x3x5 decision by the paper's beam sampling, against `generate` plus scoring."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from headway.agents.settings import Lookahead
from headway.datamodules.reading.jsonl import read_dialogues
from headway.models.loading.location import locate, read_info
from headway.models.settings import DECODINGS

from timing import Row, headway, in_child

MODE, UTTERANCE_TOKENS, TURNS = "3x3x5", 24, {"small": 4, "large": 18}
SAMPLING = replace(DECODINGS["beam"], no_repeat=0, min_tokens=UTTERANCE_TOKENS, max_tokens=UTTERANCE_TOKENS)
_WHOLE_LAYER = {"models.scorers.regressor.keep_first_token": None}
_WHOLE_VOCABULARY = _WHOLE_LAYER | {"models.decoding.vocabulary._BLOCK": 10**6}
_ALL_KEYS = _WHOLE_VOCABULARY | {"models.decoding.readers.per_tree._SPARSE_SHARE": 0}
STEPS = {
    "one token tree for all candidates, rollouts and beams": _ALL_KEYS | {"models.loading.for_inference._PACKS": False},
    "weights laid out for oneDNN": _ALL_KEYS,
    "attention to ancestors alone": _WHOLE_VOCABULARY,
    "the likeliest tokens found by blocks": _WHOLE_LAYER,
    "the scorer's last layer at its first token alone": {},
}


def decide(watch, generator, progression, dialogues, int8=False):
    from headway.agents.rollouts import RolloutPlanner

    planner, (dialogue,) = (
        RolloutPlanner.load(generator, progression, MODE, SAMPLING, int8),
        read_dialogues(Path(dialogues)),
    )
    with watch:
        decision = planner.decide(dialogue.messages)
    if any(candidate.drawn > 1 for candidate in decision.candidates):
        raise SystemExit("Two candidates were identical, which would spare Headway work.")


def rows(_, inputs, size):
    generator, progression = locate(inputs.generator()), locate(inputs.progression())
    given = {"generator": generator, "progression": progression, "dialogues": inputs.opening("p4g", TURNS[size])}
    shape = {"lookahead": asdict(Lookahead.parse(MODE)), "sampling": asdict(SAMPLING)}
    peer = in_child("stock_inference.decision", **given, **shape, context_tokens=read_info(generator)["context_tokens"])
    words = [
        "reply",
        given["dialogues"],
        f"--generator={generator}",
        f"--progression={progression}",
        f"--rollouts={MODE}",
    ]
    words += ["--no-repeat=0", f"--min-new-tokens={UTTERANCE_TOKENS}", f"--max-new-tokens={UTTERANCE_TOKENS}"]
    found = []
    for int8 in (False, True):
        api, cli = in_child("rollouts.decide", **given, int8=int8), headway(*words, *["--int8"] * int8)
        cli, work = cli.of_work(json.loads(cli.result)["seconds"]), f"{MODE} decision" + ", int8" * int8
        found.append(Row(work, f"{peer.result} tokens", None if int8 else 12, peer, api, cli, "approximate" * int8))
    if size == "small" and inputs.steps:
        found[0].steps = {step: in_child("rollouts.decide", without, **given) for step, without in STEPS.items()}
        found[0].steps["int8, which is approximate"] = found[1].api
    return found
