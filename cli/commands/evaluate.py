"""The `headway evaluate` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags

HELP = "score a progression model beside two baselines"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the model, what it is scored on, and the forms of the result."""
    flags.add_progression_model(parser)
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the map, curves and transcripts as HTML")
    flags.add_json_flag(parser)
    flags.add_corpus_flags(parser)
    flags.add_ratings_flag(parser)
    flags.add_int8_flag(parser)


def run(options: Namespace) -> None:
    """Score the model on the split, and print its figures."""
    from headway.core.console import print_json
    from headway.datamodules.corpus import Corpus
    from headway.models.loading.location import locate

    locate(options.model)
    Corpus(options.data)

    from headway.evaluation.progression.evaluate import evaluate
    from headway.evaluation.reports.tables import markdown, score_rows

    results, caption = evaluate(
        options.model, options.data, options.split, options.ratings, options.int8, options.report
    )
    if options.json:
        print_json(results)
    else:
        table = markdown(score_rows(options.model, results))
        print(f"{table}\n\n{caption}")
