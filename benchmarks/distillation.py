"""What a distilled generator keeps of the lookahead's gain. The first generator still plays the user.

python benchmarks/distillation.py SELFPLAY_FOLDER data/p4g --generator G --distilled D --scorer P2
"""

import argparse
import asyncio
import math
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import torch

from headway.agents.environments.loop import Start, play_many
from headway.agents.environments.speakers import GeneratorSpeaker
from headway.agents.generator import Generator
from headway.agents.settings import Rules
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import Dialogue, said_by, spoken_turns, text_seed
from headway.evaluation.dialogue.selfplay import scenario_of
from headway.evaluation.reports.tables import markdown, p_value
from headway.evaluation.statistics import paired_p
from headway.models.scoring import load_scorer
from headway.models.settings import DECODINGS

CONTEXT, UTTERANCES, AT_ONCE = 10, 10, 48


def play(assistant, user, contexts):
    histories = {}

    async def keep(index, played):
        histories[index] = played.messages

    starts = [Start(scenario_of(Dialogue(messages=context))) for context in contexts]
    speakers = GeneratorSpeaker(assistant), GeneratorSpeaker(user)
    options = {"at_once": AT_ONCE, "seeding": lambda start, side, messages: (0, text_seed(messages))}
    asyncio.run(play_many(starts, *speakers, Rules(UTTERANCES), keep, **options))
    return [histories[index] for index in range(len(contexts))]


@torch.inference_mode()
def perplexity(generator, dialogues):
    """Of the real assistants' turns."""
    losses = []
    for *history, last in (spoken_turns(dialogue.messages) for dialogue in dialogues):
        tokens = torch.tensor([generator.prompt(history, last.role) + generator.renderer.target(last.content)])[
            :, :1024
        ]
        ids = generator.renderer.tokenizer.convert_tokens_to_ids(["<|user|>", "<|assistant|>"])
        marks = torch.isin(tokens[0], torch.tensor(ids))
        speaking = tokens[0, marks][marks.cumsum(0) - 1] == ids[1]
        each = torch.nn.functional.cross_entropy(
            generator.decoder.network(tokens).logits[0, :-1], tokens[0, 1:], reduction="none"
        )
        losses += each[(speaking & ~marks)[1:]].tolist()
    return math.exp(fmean(losses))


def variety(histories):
    """The share of distinct word pairs among the first 3,000, and the words in a reply."""
    replies = [
        said.content.lower().split() for history in histories for said in said_by("assistant", history[CONTEXT:])
    ]
    pairs = [pair for words in replies for pair in pairwise(words)][:3000]
    return [f"{len(set(pairs)) / len(pairs):.2f}", f"{fmean(map(len, replies)):.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("played", type=Path, help="a self-play with the modes none and 2x2x3, by plain sampling")
    parser.add_argument("data", help="a prepared corpus, on whose test split perplexity is measured")
    for model in ("generator", "distilled", "scorer"):
        parser.add_argument(f"--{model}", required=True)
    options = parser.parse_args()
    found = {"none": {}, "2x2x3": {}}
    for dialogue in (d for file in sorted(options.played.glob("dialogues-*.jsonl")) for d in read_dialogues(file)):
        found.get(dialogue.selfplay["mode"], {})[dialogue.selfplay["context"]] = dialogue.messages
    played = {mode: [by_context[context] for context in found["none"]] for mode, by_context in found.items()}
    first, distilled = (Generator(model, DECODINGS["sample"]) for model in (options.generator, options.distilled))
    contexts = [history[:CONTEXT] for history in played["none"]]
    played["distilled"] = play(distilled, first, contexts)
    scorer, real = load_scorer(options.scorer), Corpus(options.data).read()["test"][:40]
    scores = {mode: scorer.final_values(histories) for mode, histories in played.items()}
    fluency = {"none": f"{perplexity(first, real):.1f}", "distilled": f"{perplexity(distilled, real):.1f}"}
    rows = (
        [
            mode,
            f"{fmean(values):.2f}",
            p_value(paired_p(values, scores["none"])),
            fluency.get(mode, ""),
            *variety(played[mode]),
        ]
        for mode, values in scores.items()
    )
    header = [f"{len(contexts)} contexts", "Independent score", "p", "Perplexity", "Distinct pairs", "Words a reply"]
    print(markdown([header, *rows]))


if __name__ == "__main__":
    main()
