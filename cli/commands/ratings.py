"""The `headway ratings` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags
from headway.cli.values import positive_number

HELP = "write a sheet on which people rate each sentence's progression"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the sheet, and the dialogues to draw for it."""
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="the sheet to write, as a new .xlsx or .csv file"
    )
    parser.add_argument(
        "--dialogues",
        type=positive_number,
        default=12,
        metavar="N",
        help="how many dialogues the sheet holds (default: 12)",
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the seed with which the dialogues are drawn (default: 0)"
    )
    flags.add_corpus_flags(parser)


def run(options: Namespace) -> None:
    """Write the sheet, and say how to fill it in."""
    from headway.core.errors import HeadwayError
    from headway.datamodules.corpus import Corpus
    from headway.datamodules.preparation.acceptability import with_acceptability
    from headway.evaluation.progression.ratings import write_sheet

    corpus = Corpus(options.data)
    splits = corpus.read()
    # `evaluate` scores only dialogues with an acceptability, so those are preferred.
    dialogues = with_acceptability(splits)[options.split] or splits[options.split]
    if not dialogues:
        raise HeadwayError(f"{corpus.file(options.split)} holds no dialogue.")
    sentences = write_sheet(options.out, dialogues, options.dialogues, options.seed)
    print(
        f"{options.out} has {sentences} sentences. Give each rater a copy, in which to rate every sentence: "
        "1 if it moves toward the goal, -1 if away from it, and 0 if neither."
    )
