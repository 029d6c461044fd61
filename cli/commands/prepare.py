"""The `headway prepare` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags
from headway.cli.values import comma_separated

HELP = "turn chat logs or a published corpus into training, validation and test files"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare `--out` and `--dry-run`. The other flags are the fields of `PrepareOptions`."""
    parser.add_argument(
        "corpus",
        help="what to read: table (your chat logs), dialogues (Headway's format), hub (a Hub data set), or one "
        "of the corpora p4g, esconv, extes, augesc, casino, deal, books and sample",
    )
    parser.add_argument(
        "--source",
        type=Path,
        metavar="PATH",
        help="the file or folder to read, or a Hub data set's name; without it, a published corpus is downloaded",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="the folder to write, which must be new or empty")
    parser.add_argument(
        "--dry-run", action="store_true", help="show what is understood of the source, and write nothing"
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the seed of the split into training, validation and test dialogues (default: 0)",
    )
    parser.add_argument(
        "--split-by",
        choices=("dialogue", "participant"),
        default="dialogue",
        help="with `participant`, all of a person's dialogues stay in one split (default: dialogue)",
    )
    parser.add_argument(
        "--keep-broken-pledges",
        action="store_true",
        help="for p4g, keep the dialogues in which someone pledged a donation and gave nothing",
    )
    flags.add_layout_flags(parser)
    _add_outcome_flags(parser)
    _add_privacy_flags(parser)


def _add_outcome_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("outcome")
    group.add_argument(
        "--outcome", metavar="NAME", help="the column that says how each dialogue ended; `a.b` names a nested field"
    )
    group.add_argument(
        "--outcomes",
        type=Path,
        metavar="FILE",
        help="a second table that holds the outcomes, with one row for each dialogue",
    )
    group.add_argument(
        "--outcomes-id-column", metavar="NAME", help="the column of that second table that holds the dialogues' ids"
    )
    group.add_argument(
        "--values", metavar="WORD=N,…", help="the numbers that the outcome's words stand for, as in `good=1,bad=0`"
    )
    group.add_argument(
        "--decimal-mark",
        choices=(".", ","),
        metavar="MARK",
        help="the decimal mark, `.` or `,`, where a number such as 1.200 could be read in two ways",
    )
    group.add_argument(
        "--attributes",
        type=comma_separated,
        metavar="A,B",
        help="the other attributes that count toward acceptability, beside the outcome; '' names none",
    )
    group.add_argument(
        "--sentiment-model",
        metavar="NAME",
        help="a sentiment classifier, whose mean score over a dialogue becomes the attribute `sentiment`",
    )
    group.add_argument(
        "--sentiment-labels",
        type=comma_separated,
        metavar="A,B",
        help="the sentiment classifier's classes in order, if it has no names for them",
    )


def _add_privacy_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("personal details", "Personal details in your own chats are masked by default.")
    group.add_argument(
        "--keep-personal-details",
        action="store_true",
        help="do not mask emails, phone numbers and other personal details",
    )
    group.add_argument(
        "--mask-names",
        nargs="?",
        const=True,
        default=False,
        metavar="MODEL",
        help="mask people's names too, with a named-entity model (default model: dslim/bert-base-NER)",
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
