"""Deal or No Deal: how well the frozen model states people's shares, and how generators do against a partner.

python benchmarks/deal.py data/deal [--generator G [G ...]] [--partner G2] [--rollouts 10x5xend] [--split validation]
"""

import argparse
import asyncio
import time
from collections import Counter
from statistics import fmean

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.environments.loop import Start
from headway.agents.environments.opening import open_environment
from headway.agents.environments.speakers import PlanningSpeaker
from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import EnvironmentSettings, Lookahead
from headway.datamodules.corpora.deal import SELECTION, settle
from headway.datamodules.schema import OTHER_SIDE, SIDES, Message
from headway.evaluation.reports.tables import markdown
from headway.models.negotiation.reader import Talk, stakes_in
from headway.models.negotiation.shares import recorded_statements

REFUSALS = ("no", "no deal", "i can't do that", "sorry , that doesn't work for me")


def share(flags):
    return f"{fmean(flags):.1%}"


def commonest_statements(training):
    """The baseline: whatever people with the same brief stated most often, without reading the talk."""
    seen = {}
    for dialogue in training:
        for side, stated in recorded_statements(dialogue).items():
            seen.setdefault(stakes_in(dialogue, side), Counter())[stated] += 1
    return lambda talks: [seen[talk.stakes].most_common(1)[0][0] if talk.stakes in seen else None for talk in talks]


def statement_row(name, state, dialogues):
    same_statement, agreed, same_points = [], [], []
    for dialogue in dialogues:
        talks = [Talk.of(dialogue.messages, side, stakes_in(dialogue, side)) for side in SIDES]
        stated = dict(zip(SIDES, state(talks), strict=True))
        same_statement += [stated[side] == recorded for side, recorded in recorded_statements(dialogue).items()]
        result = settle(*(talk.stakes for talk in talks), *stated.values())
        agreed.append((result.agreed, bool(dialogue.attributes["agreed"])))
        same_points.append(all(dialogue.attributes[name] == value for name, value in result._asdict().items()))
    return [
        name,
        share(same_statement),
        share(ours == theirs for ours, theirs in agreed),
        share(ours for ours, theirs in agreed if theirs),
        share(ours for ours, theirs in agreed if not theirs),
        share(same_points),
    ]


def deals_after_refusal(environment, dialogues):
    """People's first messages, each followed by a scripted refusal, after which the first side selects."""
    negotiations = []
    for number, dialogue in enumerate(dialogues):
        first = dialogue.messages[0]
        refusal = Message(role=OTHER_SIDE[first.role], content=REFUSALS[number % len(REFUSALS)])
        negotiations.append((dialogue.briefs, [first, refusal, Message(role=first.role, content=SELECTION)]))
    return share(result.agreed for result in environment.results(negotiations))


def report_statements(environment, split):
    dialogues = environment.real_dialogues(split)
    baseline = commonest_statements(environment.real_dialogues("train"))
    header = ["Same statement", "Same verdict", "A deal where people had one", "Where they had none", "Same points"]
    rows = [
        [f"{len(dialogues)} dialogues", *header],
        statement_row("the model", environment.shares.statements, dialogues),
        statement_row("the brief's commonest statement", baseline, dialogues),
    ]
    print(markdown(rows))
    people = share(dialogue.attributes["agreed"] for dialogue in dialogues)
    refused = deals_after_refusal(environment, dialogues)
    print(f"\nPeople agreed in {people}. A refused first message is a deal in {refused}.")


def play_row(environment, name, assistant, user, starts):
    started = time.process_time()
    played = asyncio.run(environment.play(assistant, starts, user))
    seconds = time.process_time() - started
    outcomes = [dialogue.outcome for dialogue in played]
    return [
        name,
        f"{fmean(o.value for o in outcomes):.2f} v {fmean(o.user for o in outcomes):.2f}",
        share(outcome.facts["agreed"] for outcome in outcomes),
        f"{fmean(len(dialogue.turns) for dialogue in played):.1f}",
        f"{len(played) / seconds:.1f}",
    ]


def report_play(environment, options):
    starts = [Start(scenario) for scenario in environment.scenarios(options.split)[: options.limit]]
    rows = [[f"{len(starts)} scenarios", "Points", "Agreed", "Turns", "Dialogues a CPU second"]]
    for model in options.generator:
        user = environment.speaker(options.partner or model)
        rows.append(play_row(environment, model, environment.speaker(model), user, starts))
        for mode in options.rollouts:
            planner = RolloutPlanner(environment.generator(model), environment.guide, Lookahead.parse(mode))
            rows.append(play_row(environment, f"with {mode}", PlanningSpeaker(planner), user, starts))
    print(markdown(rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="the prepared corpus")
    parser.add_argument("--generator", nargs="+", default=[], help="without any, the statements are measured")
    parser.add_argument("--partner", help="plays the user; by default each generator plays itself")
    parser.add_argument("--rollouts", nargs="+", default=[], metavar="MODE")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--limit", type=int, help="scenarios")
    options = parser.parse_args()
    with open_environment(EnvironmentSettings(path=options.data), Backends(BackendOptions())) as environment:
        environment.shares  # noqa: B018 (it is trained or loaded here, so that no timing includes it)
        if options.generator:
            report_play(environment, options)
        else:
            report_statements(environment, options.split)


if __name__ == "__main__":
    main()
