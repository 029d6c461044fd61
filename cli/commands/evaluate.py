"""The `headway evaluate` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags
from headway.cli.values import whole_number

HELP = "say whether a progression model's forecasts beat two baselines"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the model, what it is scored on, and the forms of the result."""
    flags.add_progression_model(parser)
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the map, curves and transcripts as HTML")
    flags.add_json_flag(parser)
    flags.add_corpus_flags(parser)
    flags.add_false_alarms_flag(parser)
    parser.add_argument(
        "--folds",
        type=whole_number,
        metavar="K",
        help="cross-validate the forecast; 0 never does (default: 5 for a small test split, if that is quick)",
    )
    flags.add_ratings_flag(parser)
    flags.add_int8_flag(parser)


def run(options: Namespace) -> None:
    """Score the model on the split, and print the verdict and the figures."""
    from headway.core.console import print_json
    from headway.datamodules.corpus import Corpus
    from headway.models.loading.location import locate

    locate(options.model)
    Corpus(options.data)

    from headway.evaluation.progression.evaluate import evaluate

    results, summary = evaluate(
        options.model,
        options.data,
        options.split,
        options.ratings,
        options.int8,
        options.report,
        options.false_alarms,
        options.folds,
    )
    if options.json:
        print_json(results)
    else:
        print(summary.text())
