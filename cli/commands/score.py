"""The `headway score` command."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags
from headway.cli.calling import keywords_of

HELP = "forecast each dialogue's outcome at every message, with alerts and reasons"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the model, the dialogues and the forms of the result."""
    flags.add_progression_model(parser)
    flags.add_dialogue_file(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the log's own rows with their forecasts, as .xlsx, .csv or .jsonl",
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="write the chats, ordered by risk, as one HTML page"
    )
    flags.add_false_alarms_flag(parser)
    flags.add_int8_flag(parser)


def run(options: Namespace) -> None:
    """Print one JSON line for each dialogue, and write the files that were asked for."""
    from headway.apps import api
    from headway.core.console import print_json

    # Someone who asks for a file has no use for a terminal full of JSON.
    is_quiet = (options.out or options.report) and sys.stdout.isatty()
    given = keywords_of(options)
    for line in api.stream_scores(dialogues=given.pop("file"), **given):
        if not is_quiet:
            print_json(line, indent=None)
    if options.out:
        logging.getLogger(__name__).info("The scored rows are in %s.", options.out)
