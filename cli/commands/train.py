"""The `headway train` command.

Its words and its help are those of `accelerate launch -m headway.train`, so `headway.train.command` reads them.
"""

from argparse import ArgumentParser, Namespace

from headway.cli import flags

HELP = "train a model by a recipe, or resume a run that was stopped"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the recipe, for the manual's reference. The flags are the settings of whichever recipe is named."""
    parser.epilog = flags.OVERRIDES_HELP
    parser.add_argument("recipe", help="a shipped recipe or a YAML file; it must come before the flags")


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """Keep the words as they were typed, `--help` included."""
    return Namespace(command=words[0], words=words[1:])


def run(options: Namespace) -> None:
    """Train the recipe, and print the run's summary."""
    from headway.train.command import train_command

    train_command(options.words)
