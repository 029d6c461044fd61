from argparse import Namespace
from importlib import import_module

from headway.core.console import print_json
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus


def run(options: Namespace) -> None:
    if bool(options.cards) == bool(options.data):
        raise HeadwayError("Give --data to compare progression models, or --cards to compare agents.")
    if options.cards:
        return import_module("headway.cli.compare_agents").run(options)
    if options.report or options.pairs or options.judge:
        raise HeadwayError("--report, --pairs and --judge go with --cards. `headway evaluate` reports on one model.")
    Corpus(options.data)
    from headway.evaluation.progression.comparison import compare
    from headway.evaluation.reports.tables import comparison_text

    results = compare(
        list(dict.fromkeys(options.systems)),
        options.data,
        options.output,
        options.seeds,
        options.split,
        options.ratings,
        options.int8,
        options.overrides,
    )
    if options.json:
        print_json(results)
    else:
        print(comparison_text(results))
