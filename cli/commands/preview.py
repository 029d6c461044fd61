"""The `headway preview` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags
from headway.cli.values import whole_number

HELP = "show a recipe's examples, steps and memory without training"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the recipe, what to show of it, and the launch to estimate for."""
    parser.epilog = flags.OVERRIDES_HELP
    parser.add_argument("recipe", help="a shipped recipe or a YAML file; it must come before the flags")
    parser.add_argument(
        "--examples", type=whole_number, default=2, metavar="N", help="how many training examples to show (default: 2)"
    )
    parser.add_argument(
        "--dump", type=Path, metavar="FILE", help="write a chat model's training examples to this file, in TRL's format"
    )
    parser.add_argument(
        "--launch", type=Path, metavar="FILE", help="estimate the memory for the launch in this Accelerate config file"
    )
    parser.add_argument(
        "--processes", type=whole_number, metavar="N", help="estimate the memory for this many processes"
    )


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """Take every word that is not one of the flags as an override of the recipe."""
    return flags.parse_with_overrides(parser, words)


def run(options: Namespace) -> None:
    """Print what the recipe would train on."""
    from headway.apps.previewing import preview_recipe

    preview_recipe(
        options.recipe,
        options.overrides,
        examples=options.examples,
        dump=options.dump,
        launch_file=options.launch,
        processes=options.processes,
    )
