"""The `headway review` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags, inputs

HELP = "write a sheet on which people check annotations, or read it back"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the dialogues, the sheet and the file for the corrected dialogues."""
    flags.add_dialogue_file(parser)
    parser.add_argument(
        "--sheet",
        type=Path,
        required=True,
        metavar="FILE",
        help="the .xlsx or .csv sheet to write or, with --out, to read back",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="read the sheet back, and write the corrected dialogues to this file"
    )


def run(options: Namespace) -> None:
    """Write the sheet or, with `--out`, apply the corrections that were made in it."""
    from headway.core.console import print_json
    from headway.core.errors import HeadwayError
    from headway.datamodules.preparation.review import read_review, write_review
    from headway.datamodules.reading.jsonl import write_dialogues

    dialogues = list(inputs.open_dialogues(options).dialogues)
    if options.out is None:
        replies = write_review(options.sheet, dialogues)
        print(
            f"{options.sheet} has {replies} replies. Correct any cell from `before` on. "
            "The verdict `end` makes a reply its dialogue's last, and `drop` removes the dialogue. "
            "Then repeat this command with --out FILE."
        )
        return
    if options.out.exists():
        raise HeadwayError(f"{options.out} already exists. Remove it or choose another name.")
    kept, counts = read_review(options.sheet, dialogues)
    write_dialogues(options.out, kept)
    print_json(counts)
