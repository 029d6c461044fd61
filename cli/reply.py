from argparse import Namespace
from dataclasses import asdict

from headway.agents.settings import Lookahead
from headway.cli.decoding import sampling_of
from headway.core.console import print_json
from headway.datamodules.reading.jsonl import count_dialogues, read_dialogues
from headway.models.loading.location import require_family
from headway.models.scoring import require_scorer


def run(options: Namespace) -> None:
    sampling, total = sampling_of(options, Lookahead.parse(options.rollouts).decoding), count_dialogues(options.file)
    require_family(options.generator, "generator")
    require_scorer(options.progression)
    from headway.agents.rollouts import RolloutPlanner
    from headway.core.progress_bars import progress_bar

    planner = RolloutPlanner.load(options.generator, options.progression, options.rollouts, sampling, options.int8)
    decisions = planner.decide_all(read_dialogues(options.file), options.seed, together=total is not None)
    for dialogue, decision in progress_bar(decisions, total=total, unit="dialogue"):
        print_json({"id": dialogue.id, **asdict(decision)}, indent=None)
