from argparse import Namespace

from headway.core.console import print_json
from headway.core.errors import HeadwayError
from headway.datamodules.preparation.review import read_review, write_review
from headway.datamodules.reading.jsonl import read_dialogues, write_dialogues


def run(options: Namespace) -> None:
    dialogues = list(read_dialogues(options.file))
    if options.out is None:
        print(
            f"{options.sheet} has {write_review(options.sheet, dialogues)} replies. Correct any cell from `reply` on. "
            "The verdict `end` makes a reply its dialogue's last, and `drop` removes the dialogue. "
            "Then repeat this command with --out FILE."
        )
        return
    if options.out.exists():
        raise HeadwayError(f"{options.out} already exists. Remove it or choose another name.")
    kept, counts = read_review(options.sheet, dialogues)
    write_dialogues(options.out, kept)
    print_json(counts)
