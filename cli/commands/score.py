"""The `headway score` command."""

from argparse import ArgumentParser, Namespace
from itertools import islice

from headway.cli import flags, inputs

HELP = "print each dialogue's progression curve"
BATCH_SIZE = 16  # This many dialogues of a file are scored together.


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the model and the dialogues."""
    flags.add_progression_model(parser)
    flags.add_dialogue_file(parser)
    flags.add_int8_flag(parser)


def run(options: Namespace) -> None:
    """Print one JSON line for each dialogue, with one value a message."""
    from headway.core.console import print_json

    source = inputs.open_dialogues(options, options.model)

    from headway.core.progress_bars import progress_bar
    from headway.models.scoring import load_scorer

    scorer = load_scorer(options.model, options.int8)
    dialogues = iter(progress_bar(source.dialogues, total=source.total, unit="dialogue"))
    # A pipe has no total, and gets each answer before it sends more.
    batch_size = BATCH_SIZE if source.total else 1
    while batch := list(islice(dialogues, batch_size)):
        curves = scorer.curves([dialogue.messages for dialogue in batch])
        for dialogue, curve in zip(batch, curves, strict=True):
            print_json({"id": dialogue.id, "curve": curve}, indent=None)
