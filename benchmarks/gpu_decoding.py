"""The decoding rows of the GPU benchmark. Each side warms up on some dialogues, and is then timed on others."""

import asyncio
import time
from dataclasses import asdict, replace

import torch

from headway.agents.backend import BackendOptions, Backends
from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import Lookahead
from headway.datamodules.schema import Dialogue, spoken_turns
from headway.datamodules.text.prompts import PlainPrompt
from headway.models.loading.location import locate, read_info
from headway.models.settings import DECODINGS

import stock_inference
from gpu_inputs import DEVICE, release_memory
from rollouts import MODE, UTTERANCE_TOKENS

OPENING_TURNS = 12
PROMPT_TOKENS = 600
REPLY_TOKENS = 48
_TOY_TOKENS = 4
_TOY_DIALOGUES = 3


def _after_warm_up(work, batches):
    """Return the seconds that the work takes on the last batch."""
    for batch in batches:
        started = time.perf_counter()
        work(batch)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
    return time.perf_counter() - started


def _openings(dialogues, turns, count):
    """Return two batches of histories, from the end of the corpus, which training did not reach."""
    histories = []
    for dialogue in reversed(dialogues):
        opening = spoken_turns(dialogue.messages)[:turns]
        histories.append(opening if opening[-1].role == "user" else opening[:-1])
        if len(histories) == 2 * count:
            break
    return histories[:count], histories[count:]


def decision(inputs, decoding, count):
    """Return the seconds of Headway and of `generate` with scoring, for a 3x3x5 decision in each of some dialogues."""
    generator = locate(inputs.run_folder("generator/dialogpt-large"))
    progression = locate(inputs.run_folder("progression/roberta-large"))
    length = _TOY_TOKENS if inputs.toy else UTTERANCE_TOKENS
    sampling = replace(DECODINGS[decoding], no_repeat=0, min_tokens=length, max_tokens=length)
    batches = _openings(inputs.dialogues["p4g"], OPENING_TURNS, min(count, _TOY_DIALOGUES) if inputs.toy else count)

    release_memory()
    planner = RolloutPlanner.load(generator, progression, MODE, sampling)
    ours = _after_warm_up(lambda batch: list(planner.decide_all(Dialogue(messages=h) for h in batch)), batches)

    context_tokens = read_info(generator)["context_tokens"]
    stock = stock_inference.StockPlanner(generator, progression, context_tokens, asdict(sampling), DEVICE, inputs.dtype)
    return ours, _after_warm_up(lambda batch: stock.decide(batch, asdict(Lookahead.parse(MODE))), batches)


def chat(inputs, counts):
    """Return the seconds of Headway and of `generate` for a reply in each of so many dialogues, by their number."""
    model = str(inputs.model("qwen2"))
    length = _TOY_TOKENS if inputs.toy else REPLY_TOKENS
    release_memory()
    backend = Backends(BackendOptions(max_tokens=length))[model]
    backend.renderer.context_tokens = PROMPT_TOKENS
    backend._sampling = replace(backend._sampling, min_tokens=length)  # Both sides write the same number of tokens.
    stock = stock_inference.StockChat(model, DEVICE, inputs.dtype)

    async def reply_to(prompts):
        await asyncio.gather(*(backend.text(prompt) for prompt in prompts))

    seconds = {}
    for count in counts:
        histories = _openings(inputs.dialogues["esconv"], 60, count)
        prompts = [[PlainPrompt("Comfort the user.", history) for history in batch] for batch in histories]
        ours = _after_warm_up(lambda batch: asyncio.run(reply_to(batch)), prompts)
        # Headway's time includes rendering its prompts, and the peer is handed them as token ids.
        rows = [[backend.renderer.prompt(prompt)[1] for prompt in batch] for batch in prompts]
        seconds[count] = ours, _after_warm_up(lambda batch: stock.reply(batch, length), rows)
    return seconds
