"""The general flags that several commands share: inputs, outputs and overrides of a recipe."""

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from headway.cli.values import DistinctPaths

# This is a parser or one of its groups. Their common base class has no public name.
FlagGroup = argparse._ActionsContainer

OVERRIDES_HELP = "Any recipe setting can follow as --section.key VALUE."


def add_dialogue_file(group: FlagGroup) -> None:
    """Add the positional `file` of dialogues."""
    group.add_argument("file", type=Path, help="dialogues as JSON Lines")


def add_progression_model(group: FlagGroup) -> None:
    """Add the positional `model`, which is a progression model."""
    group.add_argument("model", help="a progression run, model folder or Hub id")


def add_corpus_flags(group: FlagGroup, required: bool = True, splits: Sequence[str] = ("validation", "test")) -> None:
    """Add `--data` and `--split`, which choose one of a prepared corpus's `splits`."""
    group.add_argument("--data", type=Path, required=required, metavar="DIR", help="a prepared corpus")
    group.add_argument("--split", choices=splits, default="test", help="default: %(default)s")


def add_ratings_flag(group: FlagGroup) -> None:
    """Add `--ratings`, for the sheets that people have filled in."""
    group.add_argument(
        "--ratings", type=Path, nargs="+", action=DistinctPaths, default=[], metavar="SHEET", help="one from each rater"
    )


def add_int8_flag(group: FlagGroup) -> None:
    """Add `--int8`, which quantises progression models and generators."""
    group.add_argument("--int8", action="store_true", help="faster on a CPU, and approximate")


def add_output_flag(group: FlagGroup, default: str) -> None:
    """Add `--output`, the folder in which a command keeps its work."""
    group.add_argument("--output", type=Path, default=Path(default), metavar="DIR", help="default: %(default)s")


def add_json_flag(group: FlagGroup) -> None:
    """Add `--json`, for a command that otherwise prints its results as text."""
    group.add_argument("--json", action="store_true", help="print every figure as JSON")


def parse_with_overrides(parser: ArgumentParser, words: list[str]) -> Namespace:
    """Parse the command's own flags, and keep all other words in `overrides`, for a recipe to check."""
    options, overrides = parser.parse_known_args(words)
    options.overrides = overrides
    return options
