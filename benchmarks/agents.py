"""Local simulation and judging, against the same requests made one `generate` call after another.

python benchmarks/agents.py CARDS [--model NAME] [--cards 16] [--turns 2] [--judged 4]
"""

import argparse
import asyncio
import time
from pathlib import Path

from headway.agents.backends.base import BackendOptions
from headway.agents.backends.local import LocalModel
from headway.agents.dycop import Agent
from headway.agents.judge import NUMBER_ALONE, rubric_prompts, score
from headway.agents.synthesis.simulation import simulate
from headway.datamodules.reading.cards import read_cards
from headway.datamodules.tasks import load_task

from agent_turn import recording
from timing import in_child


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cards", type=int, default=16)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--judged", type=int, default=4, help="dialogues")
    parser.add_argument("--every", type=int, default=1, help="time the stock way on every Nth request, and scale")
    options = parser.parse_args()
    task, backend = load_task("support"), LocalModel(options.model, BackendOptions(max_tokens=80))
    agent, cards = Agent(backend, task), read_cards(options.file)[: options.cards]
    asked = recording(backend)

    def stock(requests):
        return in_child("stock_inference.requests", model=options.model, asked=requests).seconds

    async def together(work):
        return await asyncio.gather(*work)

    dialogues, ours = timed(lambda: asyncio.run(together(simulate(agent, backend, c, options.turns) for c in cards)))
    requests = [(prompt, len(search.tokens) + search.stopped) for prompt, search in asked]
    sample = requests[:: options.every]
    theirs = stock(sample)
    theirs *= sum(length for _, length in requests) / sum(length for _, length in sample)
    print("| Work | Requests | Stock, s | Headway, s | Ratio |\n|---|---|---|---|---|")
    print(
        f"| simulation | {len(requests)}, {len(sample)} timed | {theirs:.1f} | {ours:.1f} | {theirs / ours:.1f} |",
        flush=True,
    )

    judged = dialogues[: options.judged]
    _, ours = timed(lambda: asyncio.run(together(score(backend, task, dialogue) for dialogue in judged)))
    prompts = [backend.renderer.prompt(p)[1] for d in judged for p in rubric_prompts(task, d, NUMBER_ALONE)]
    theirs = stock([(prompt, 2) for prompt in prompts])  # a digit and the stop token
    print(f"| judging | {len(prompts)} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
