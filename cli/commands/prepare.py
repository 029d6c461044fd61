"""The `headway prepare` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags
from headway.cli.values import comma_separated

HELP = "turn a corpus into training, validation and test files"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare `--out` and `--dry-run`. The other flags are the fields of `PrepareOptions`."""
    parser.add_argument(
        "corpus", help="table, hub or dialogues for your own; p4g, esconv, extes, augesc, casino, deal, books or sample"
    )
    parser.add_argument(
        "--source", type=Path, metavar="PATH", help="the corpus's files; without it they are downloaded"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="the folder to write")
    parser.add_argument("--dry-run", action="store_true", help="only show what is understood of the source")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="seed of the split (default: 0)")
    parser.add_argument(
        "--split-by",
        choices=("dialogue", "participant"),
        default="dialogue",
        help="`participant` keeps each person's dialogues in one split",
    )
    parser.add_argument("--keep-broken-pledges", action="store_true", help="turn off p4g's pledge filter")
    flags.add_layout_flags(parser)
    _add_outcome_flags(parser)
    _add_privacy_flags(parser)


def _add_outcome_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("outcome")
    group.add_argument(
        "--outcome", metavar="NAME", help="the primary attribute of acceptability; a.b is a nested field"
    )
    group.add_argument("--outcomes", type=Path, metavar="FILE", help="a second table, with one row a dialogue")
    group.add_argument("--outcomes-id-column", metavar="NAME", help="its column that holds the dialogues' ids")
    group.add_argument("--values", metavar="WORD=N,…", help="the numbers that its words stand for, as in good=1,bad=0")
    group.add_argument("--decimal-mark", choices=(".", ","), metavar="MARK", help="`.` or `,`, if 1.200 is ambiguous")
    group.add_argument("--attributes", type=comma_separated, metavar="A,B", help="its other attributes; '' for none")
    group.add_argument("--sentiment-model", metavar="NAME", help="the classifier that adds the attribute `sentiment`")
    group.add_argument(
        "--sentiment-labels",
        type=comma_separated,
        metavar="A,B",
        help="its classes in order, if it has no names for them",
    )


def _add_privacy_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("personal details", "In your own chats, they are masked.")
    group.add_argument("--keep-personal-details", action="store_true", help="mask nothing")
    group.add_argument(
        "--mask-names", nargs="?", const=True, default=False, metavar="MODEL", help="mask names too, by a NER model"
    )


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """Require `--out`, unless nothing is to be written."""
    options = parser.parse_args(words)
    if not (options.out or options.dry_run):
        parser.error("the following arguments are required: --out (or --dry-run)")
    return options


def run(options: Namespace) -> None:
    """Write the prepared corpus, and print a short form of its manifest."""
    from headway.apps import api
    from headway.apps.preparing import short_manifest
    from headway.core.console import print_json

    settings = {name: value for name, value in vars(options).items() if name not in ("command", "out", "dry_run")}
    if options.dry_run:
        api.dry_run(**settings)
    else:
        print_json(short_manifest(api.prepare(out=options.out, **settings).manifest))
