"""One rollout decision against transformers' `generate` plus scoring. Each side runs in its own process.

python benchmarks/rollouts.py GENERATOR PROGRESSION FILE [--cases 3x3x5:beam:200 ...]
"""

import argparse
import json
import resource
import time
from dataclasses import replace
from pathlib import Path

import torch
import transformers

from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import Lookahead
from headway.datamodules.jsonl import read_dialogues
from headway.datamodules.rendering import SpeakerRenderer, TranscriptRenderer
from headway.datamodules.schema import Message, spoken_turns
from headway.models.location import locate, read_info
from headway.models.settings import DECODINGS

from contest import python

CASES = ["3x3x5:beam:200", "2x2x3:beam:200", "3x3x5:sample:200", "2x2x3:beam:40", "2x2x3:beam:780"]
UTTERANCE_TOKENS = 24
STOCK = ("one by one", "batched")


def context(file, renderer, tokens):
    """The file's turns, run together, until the user's turn that brings them to `tokens`."""
    history = []
    for turn in (turn for dialogue in read_dialogues(file) for turn in spoken_turns(dialogue.messages)):
        history.append(turn)
        if turn.role == "user" and sum(len(renderer.target(said.content)) + 1 for said in history) >= tokens:
            return history
    raise SystemExit(f"{file} has fewer than {tokens} tokens.")


def stock_decision(options, renderer, lookahead, sampling, batched):
    generator = transformers.AutoModelForCausalLM.from_pretrained(locate(options.generator))
    scorer = transformers.AutoModelForSequenceClassification.from_pretrained(locate(options.progression))
    reader, tokenizer = transformers.AutoTokenizer.from_pretrained(locate(options.progression)), renderer.tokenizer
    transcript = TranscriptRenderer(reader, reader.model_max_length).transcript

    def speak(histories, role):
        prompts = [renderer.prompt(history, role) for history in histories]
        inputs = tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        output = generator.generate(
            **inputs,
            do_sample=True,
            num_beams=sampling.beams,
            temperature=sampling.temperature + sampling.warming * len(prompts[0]),
            top_k=sampling.top_k,
            top_p=sampling.top_p,
            min_new_tokens=UTTERANCE_TOKENS,
            max_new_tokens=UTTERANCE_TOKENS,
        )
        texts = tokenizer.batch_decode(output[:, -UTTERANCE_TOKENS:], skip_special_tokens=True)
        return [[*history, Message(role=role, content=text)] for history, text in zip(histories, texts, strict=True)]

    def score(histories):
        inputs = reader(list(map(transcript, histories)), truncation=True, padding=True, return_tensors="pt")
        return scorer(**inputs).logits[:, 0].tolist()

    def each(work, histories, *more):
        return work(histories, *more) if batched else [work([history], *more)[0] for history in histories]

    @torch.inference_mode()
    def decide(history):
        candidates = each(speak, [history] * lookahead.candidates, "assistant")
        rollouts = [candidate for candidate in candidates for _ in range(lookahead.rollouts)]
        for level in range(lookahead.depth):
            rollouts = each(speak, rollouts, "assistant" if level % 2 else "user")
        return torch.tensor(each(score, rollouts)).view(len(candidates), -1).mean(1).argmax()

    return decide


def measure(options):
    mode, decoding, tokens = options.cases[0].split(":")
    sampling = replace(DECODINGS[decoding], no_repeat=0, min_tokens=UTTERANCE_TOKENS, max_tokens=UTTERANCE_TOKENS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(locate(options.generator))
    renderer = SpeakerRenderer(tokenizer, read_info(locate(options.generator))["context_tokens"])
    history = context(options.file, renderer, int(tokens))
    if options.side in STOCK:
        decide = stock_decision(options, renderer, Lookahead.parse(mode), sampling, options.side == "batched")
    else:
        decide = RolloutPlanner.load(
            options.generator, options.progression, mode, sampling, options.side == "int8"
        ).decide
    started = time.perf_counter()
    decision = decide(history)
    seconds = time.perf_counter() - started
    if options.side not in STOCK and any(candidate.drawn > 1 for candidate in decision.candidates):
        raise SystemExit("Two candidates were identical, which would spare Headway work. Use another file.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps({"seconds": seconds, "memory": peak, "context": len(renderer.prompt(history, "assistant"))}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("generator")
    parser.add_argument("progression", help="a fine-tuned encoder, which transformers can load")
    parser.add_argument("file", type=Path, help="dialogues, for the context")
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="MODE:DECODING:CONTEXT_TOKENS")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return measure(options)
    sides = (*STOCK, "Headway", "int8")
    print(f"| Mode | Decoding | Context | {' | '.join(sides)} | Ratio | Ratio, int8 |\n{'|---' * 9}|")
    for case in options.cases:
        words = [__file__, options.generator, options.progression, options.file, "--cases", case, "--side"]
        found = [json.loads(python(*words, side)) for side in sides]
        stock = min(result["seconds"] for result in found[:2])
        cells = [*case.split(":")[:2], str(found[0]["context"])]
        cells += [f"{result['seconds']:.1f} s, {result['memory']:.1f} GiB" for result in found]
        cells += [f"{stock / ours['seconds']:.1f}" for ours in found[2:]]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
