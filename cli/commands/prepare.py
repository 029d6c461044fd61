"""The `headway prepare` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli.values import comma_separated

HELP = "turn a corpus into training, validation and test files"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the source, the split and the outcome. Each flag but `--out` is a field of `PrepareOptions`."""
    parser.add_argument(
        "corpus", help="table, hub or dialogues for your own; p4g, esconv, extes, augesc, casino, books or sample"
    )
    parser.add_argument(
        "--source", type=Path, metavar="PATH", help="the corpus's files; without it they are downloaded"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="seed of the split (default: 0)")
    parser.add_argument(
        "--split-by",
        choices=("dialogue", "participant"),
        default="dialogue",
        help="`participant` keeps each person's dialogues in one split",
    )
    _add_table_flags(parser)
    parser.add_argument("--keep-broken-pledges", action="store_true", help="turn off p4g's pledge filter")
    parser.add_argument("--outcome", metavar="NAME", help="the primary attribute of acceptability")
    parser.add_argument("--attributes", type=comma_separated, metavar="A,B", help="its other attributes; '' for none")
    parser.add_argument("--sentiment-model", metavar="NAME", help="the classifier that adds the attribute `sentiment`")
    parser.add_argument(
        "--sentiment-labels",
        type=comma_separated,
        metavar="A,B",
        help="its classes in order, if it has no names for them",
    )


def _add_table_flags(parser: ArgumentParser) -> None:
    table = parser.add_argument_group("table", "Usual names are found without these.")
    table.add_argument("--outcomes", type=Path, metavar="FILE", help="a second table, with one row a dialogue")
    table.add_argument("--id-column", metavar="NAME")
    table.add_argument("--speaker-column", metavar="NAME")
    table.add_argument("--text-column", metavar="NAME")
    table.add_argument("--order-column", metavar="NAME", help="a turn number or a time; `none` keeps the file's order")
    table.add_argument("--assistant", type=comma_separated, metavar="A,B", help="the speakers who have the goal")
    table.add_argument("--user", type=comma_separated, metavar="A,B", help="the other speakers")


def run(options: Namespace) -> None:
    """Write the prepared corpus, and print a short form of its manifest."""
    from headway.apps.preparing import prepare_corpus, short_manifest
    from headway.core.console import print_json

    settings = {name: value for name, value in vars(options).items() if name != "command"}
    manifest = prepare_corpus(**settings)
    print_json(short_manifest(manifest))
