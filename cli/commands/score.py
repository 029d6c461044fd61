"""The `headway score` command."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags, inputs

HELP = "forecast each dialogue's outcome at every message, with alerts and reasons"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the model, the dialogues and the forms of the result."""
    flags.add_progression_model(parser)
    flags.add_dialogue_file(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write your own rows with their forecasts: .xlsx, .csv or .jsonl"
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the chats by risk as one HTML page")
    flags.add_false_alarms_flag(parser)
    flags.add_int8_flag(parser)


def run(options: Namespace) -> None:
    """Print one JSON line for each dialogue, and write the files that were asked for."""
    from headway.models.loading.location import locate

    locate(options.model)  # A mistyped model is refused before the slow imports.

    from headway.apps.scoring.log_file import ScoreJob
    from headway.core.console import print_json

    job = ScoreJob(options.model, options.file, options.out, options.report, options.false_alarms, options.int8)
    source = inputs.open_dialogues(options, options.model)
    # Someone who asks for a file has no use for a terminal full of JSON.
    is_quiet = (options.out or options.report) and sys.stdout.isatty()
    for dialogue, outlook in job.run(source):
        if not is_quiet:
            print_json({"id": dialogue.id} | outlook.as_json(), indent=None)
