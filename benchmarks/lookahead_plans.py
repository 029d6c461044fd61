"""Plans chosen by lookahead beside the planner's first plan, on the same contexts, by an independent scorer.

python benchmarks/lookahead_plans.py data/p4g --agent MODEL --generator G --progression P --scorer P2
"""

import argparse
import asyncio
from statistics import fmean

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.dycop import Agent
from headway.agents.generator import Generator
from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import Lookahead, Parts
from headway.agents.steering import Steering
from headway.datamodules.corpus import Corpus
from headway.datamodules.tasks import load_task
from headway.evaluation.dialogue.selfplay import choose_contexts
from headway.evaluation.reports.tables import markdown, p_value
from headway.evaluation.statistics import paired_p
from headway.models.scoring import load_scorer
from headway.models.settings import DECODINGS

PLANS, ROLLOUTS = 3, Lookahead.parse("3x2x3")  # what `chat` and `serve` use


async def propose(options, histories):
    async with Backends(BackendOptions(max_tokens=64, precision=options.precision)) as backends:
        task = load_task("persuasion").model_copy(update={"safety": False})
        agent = Agent(backends[options.agent], task, Parts(memory=False, retriever=False))

        async def replies(history):
            conversation = agent.talk_to("user")
            return [turn.content for turn in await conversation.propose(await conversation.assess(history), PLANS)]

        groups = (histories[start : start + 12] for start in range(0, len(histories), 12))
        return [found for group in groups for found in await asyncio.gather(*map(replies, group))]


def scores(steering, history, replies, seed):
    async def rank():
        state = steering.start()
        await steering.read(state, history)
        return await steering.rank(state, history, replies, seed)

    return {candidate.text: candidate.score for candidate in asyncio.run(rank())}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a prepared corpus")
    for model in ("agent", "generator", "progression", "scorer"):
        parser.add_argument(f"--{model}", required=True)
    parser.add_argument("--limit", type=int, default=48, help="contexts")
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    contexts = choose_contexts(Corpus(options.data), "test", 10, None)[0]
    histories = [context.messages for context in contexts if context.messages[-1].role == "user"][: options.limit]
    proposed = asyncio.run(propose(options, histories))
    generator = Generator(options.generator, DECODINGS["sample"])
    guides, judges = (
        {"alone": Steering(scorer), "played on": Steering(scorer, planner=RolloutPlanner(generator, scorer, ROLLOUTS))}
        for scorer in map(load_scorer, (options.progression, options.scorer))
    )
    found = {}
    for history, replies in zip(histories, proposed, strict=True):
        chosen = {name: next(iter(scores(guide, history, replies, seed=0))) for name, guide in guides.items()}
        picks = {"the first plan": replies[0], "best of 3": chosen["alone"], str(ROLLOUTS): chosen["played on"]}
        for measure, judge in judges.items():  # by other futures than those that chose
            values = scores(judge, history, list(picks.values()), seed=1)
            for way, reply in picks.items():
                found.setdefault(way, {}).setdefault(measure, []).append(values[reply])
    first = found["the first plan"]
    rows = (
        [way, *(f"{fmean(values[m]):.2f}, p {p_value(paired_p(values[m], first[m]))}" for m in judges)]
        for way, values in found.items()
    )
    print(markdown([[f"{len(histories)} contexts", "After the reply", "Three utterances later"], *rows]))


if __name__ == "__main__":
    main()
