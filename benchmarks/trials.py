"""A trial of the Deal or No Deal generator against itself, and the same scenarios played by batched `generate`."""

import json
import math
import tempfile
import time
from functools import cache
from pathlib import Path
from statistics import fmean, stdev

from headway.core.wording import counted
from headway.datamodules.reading.jsonl import read_dialogues

from timing import Row, beyond_idle, headway, in_child

SCENARIOS = 500
SEEDS = {"small": 1, "large": 4}  # Each scenario is played so many times.
_TOY_SCENARIOS = 20
_PEER_BATCHES = (64, 256)


def compare_means(what, theirs, our_mean):
    """Check that Headway's mean could come from the peer's distribution, of which `theirs` are independent draws."""
    if abs(fmean(theirs) - our_mean) > 4 * stdev(theirs) * math.sqrt(2 / len(theirs)) + 1e-6:
        raise RuntimeError(f"The mean {what} is {our_mean:.2f}, and the peer's {fmean(theirs):.2f}: they play unlike.")
    return f"{what} {fmean(theirs):.1f} / {our_mean:.1f}"


def _words(messages):
    return sum(len(message.content.split()) for message in messages)


def play_by_generate(watch, model, env, limit, seeds, seed):
    """Time the peer at the faster of its batch sizes, and return each dialogue's points and words."""
    import torch
    from stock_play import StockPlay

    from headway.agents.backend import Backends
    from headway.agents.backends.base import BackendOptions
    from headway.agents.environments.opening import open_environment
    from headway.agents.settings import EnvironmentSettings

    with open_environment(EnvironmentSettings(path=env, user=model), Backends(BackendOptions())) as environment:
        stock = StockPlay(environment, model)
        scenarios = environment.scenarios("test")[:limit] * seeds

        def play(chosen, batch_size):
            batches = (chosen[start : start + batch_size] for start in range(0, len(chosen), batch_size))
            return [dialogue for batch in batches for dialogue in stock.play(stock.user, batch)]

        def trial_seconds(batch_size):
            started = time.perf_counter()
            play(scenarios[: max(_PEER_BATCHES)], batch_size)
            return time.perf_counter() - started

        torch.manual_seed(seed)
        play(scenarios[:8], 8)  # This loads the model that states the shares.
        batch_size = min(_PEER_BATCHES, key=trial_seconds)
        with watch:
            dialogues = play(scenarios, batch_size)
    words = [_words(turn.message for turn in dialogue.turns if turn.message) for dialogue in dialogues]
    return {"points": [dialogue.outcome for dialogue in dialogues], "words": words, "batch_size": batch_size}


def trial(watch, model, env, limit, seeds, seed):
    """Time `api.trial`, beyond a trial of one scenario. Return its mean points and words."""
    from headway.apps import api

    with tempfile.TemporaryDirectory() as folder:

        def run(**options):
            return api.trial([model], env, tempfile.mkdtemp(dir=folder), env_settings={"user": model}, **options)

        results = watch.beyond_idle(lambda: run(limit=limit, seeds=seeds, seed=seed), idle=lambda: run(limit=1))
        (system,) = results.figures["systems"]
        words = [_words(dialogue.messages) for dialogue in read_dialogues(Path(system["file"]))]
    return {"points": system["outcome"]["mean"], "words": fmean(words), "dialogues": len(words)}


def _command(model, env, *flags):
    with tempfile.TemporaryDirectory() as folder:
        return headway("trial", model, f"--env={env}", f"--env.user={model}", f"--output={folder}", "--json", *flags)


@cache
def _idle(model, env):
    return _command(model, env, "--limit=1")


def rows(_, inputs, size):
    model = str(inputs.dealer())
    env = str(inputs.corpus("deal"))
    shape = {"limit": _TOY_SCENARIOS if inputs.toy else SCENARIOS, "seeds": SEEDS[size], "seed": inputs.seed}
    api = in_child("trials.trial", model=model, env=env, **shape)
    cli = beyond_idle(_command(model, env, *(f"--{name}={value}" for name, value in shape.items())), _idle(model, env))
    peer = in_child("trials.play_by_generate", model=model, env=env, **shape)

    count = len(peer.result["points"])
    if api.result["dialogues"] != count:
        raise RuntimeError(f"Headway played {api.result['dialogues']} dialogues, and the peer {count}.")
    compare_means("points", peer.result["points"], json.loads(cli.result)["systems"][0]["outcome"]["mean"])
    notes = [f"peer in {peer.result['batch_size']}s"]
    notes += [compare_means(what, peer.result[what], api.result[what]) for what in ("points", "words")]
    return [Row("trial", counted(count, "dialogue"), 2, peer, api, cli, "; ".join(notes))]
