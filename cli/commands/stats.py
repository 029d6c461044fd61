"""The `headway stats` command."""

from argparse import ArgumentParser, Namespace
from itertools import chain
from pathlib import Path

from headway.cli import flags

HELP = "count the turns, annotations and acts of a corpus or a dialogue file"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the dialogues and the form of the result."""
    parser.add_argument("source", type=Path, help="a prepared corpus or a dialogue file")
    flags.add_json_flag(parser)


def run(options: Namespace) -> None:
    """Print the statistics of a file, or of all a corpus's splits together."""
    from headway.core.console import print_json
    from headway.datamodules.corpus import Corpus
    from headway.datamodules.reading.jsonl import read_dialogues
    from headway.evaluation.dialogue.dataset_statistics import dataset_statistics, statistics_tables
    from headway.evaluation.reports.tables import markdown

    if options.source.is_dir():
        splits = Corpus(options.source).read()
        dialogues = list(chain.from_iterable(splits.values()))
    else:
        dialogues = list(read_dialogues(options.source))
    statistics = dataset_statistics(dialogues)
    if options.json:
        print_json(statistics)
    else:
        print("\n\n".join(markdown(rows) for rows in statistics_tables(statistics)))
