"""How often an untuned agent copies an earlier reply or recites its notes, and how often if asked as a tuned planner.

python benchmarks/recitals.py MODEL DIALOGUE_FILE [DIALOGUES]

The agent is sent each dialogue's first three user turns of five words or more. Both counts go by wording alone, so the
replies are printed too.
"""

import asyncio
import re
import sys
from itertools import islice
from pathlib import Path

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.dycop import Agent
from headway.agents.memory_store import MemoryStore
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import said_by, turns
from headway.datamodules.tasks import load_task

TURNS = 3
RUN = 6  # So many words in a row count as copied.
# A reply to a person has no cause to hold JSON or an act's name, to announce a plan, or to speak of "the user".
RECITAL = re.compile(
    r'\{"|json|\w_\w|\b(the|a|my) plan(:| is| for)|\bplan:|written (a|the) plan'
    r"|\buser\b|agenda|profile|my notes|analysis",
    re.IGNORECASE,
)


def runs_of(text):
    words = re.findall(r"\w+", text.lower())
    return [tuple(words[start : start + RUN]) for start in range(len(words) - RUN + 1)]


def is_copy(reply, earlier):
    """Say whether half of a reply's words are in runs that an earlier reply has too."""
    known = {run for text in earlier for run in runs_of(text)}
    runs = runs_of(reply)
    copied = {start + offset for start, run in enumerate(runs) if run in known for offset in range(RUN)}
    return 2 * len(copied) >= len(runs) + RUN - 1


def scripts_of(file):
    for dialogue in read_dialogues(Path(file)):
        texts = [turn.content for turn in said_by("user", turns(dialogue.messages))]
        script = [" ".join(text.split()) for text in texts if len(text.split()) >= 5][:TURNS]
        if len(script) == TURNS:
            yield script


async def replies_to(agent, script):
    conversation = agent.with_store(MemoryStore()).talk_to("user")
    return [(await conversation.reply(text, remember=number < TURNS)).content for number, text in enumerate(script, 1)]


async def main(model, file, count=8):
    scripts = list(islice(scripts_of(file), int(count)))
    rows = []
    async with Backends(BackendOptions(precision="bf16", max_tokens=80)) as backends:
        agent = Agent(backends[model], load_task("support").model_copy(update={"safety": False}))
        for name, is_tuned in {"untuned": False, "as a tuned planner": True}.items():
            agent.backend.is_tuned_planner = is_tuned
            copies = recitals = 0
            for replies in await asyncio.gather(*(replies_to(agent, script) for script in scripts)):
                print(name, *map(repr, replies), sep="\n  ", flush=True)
                copies += sum(is_copy(reply, replies[:number]) for number, reply in enumerate(replies))
                recitals += sum(RECITAL.search(reply) is not None for reply in replies)
            rows.append(f"| {name} | {len(scripts) * TURNS} | {copies} | {recitals} |")
    print("| Asked | Replies | Copies | Recitals |", "|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
