"""The `headway train` command.

Its words and its help are those of `accelerate launch -m headway.train`, so `headway.train.command` reads them.
"""

from argparse import ArgumentParser, Namespace

HELP = "train or resume a recipe"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare nothing, because the flags are the settings of whichever recipe is named."""


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """Keep the words as they were typed, `--help` included."""
    return Namespace(command=words[0], words=words[1:])


def run(options: Namespace) -> None:
    """Train the recipe, and print the run's summary."""
    from headway.train.command import train_command

    train_command(options.words)
