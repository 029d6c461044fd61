"""The general flags that several commands share: inputs, outputs and overrides of a recipe."""

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from headway.cli.values import DistinctPaths, comma_separated, share

# This is a parser or one of its groups. Their common base class has no public name.
FlagGroup = argparse._ActionsContainer

OVERRIDES_HELP = "Any recipe setting can follow, as in `--optimizer.lr 1e-4`."


def add_dialogue_file(parser: ArgumentParser) -> None:
    """Add the positional `file` of dialogues, and the flags that say how to read it. `cli.inputs` opens it."""
    parser.add_argument(
        "file", type=Path, help="the dialogues: a dialogue file, any other chat log, or a folder of them"
    )
    add_layout_flags(parser)


def add_layout_flags(parser: ArgumentParser) -> None:
    """Add the flags that describe a chat log. Each is a field of `TableLayout`."""
    group = parser.add_argument_group(
        "chat log", "Columns and speakers with usual names are found without these flags."
    )
    group.add_argument(
        "--id-column",
        metavar="NAME",
        help="the column that says which dialogue a message belongs to; give several as in `sheet,ticket`, or "
        "`none` if each record is a whole dialogue",
    )
    group.add_argument("--speaker-column", metavar="NAME", help="the column that says who wrote a message")
    group.add_argument("--text-column", metavar="NAME", help="the column that holds a message's text")
    group.add_argument(
        "--messages-column",
        metavar="NAME",
        help="the column that holds a whole conversation, as a list of messages or as a transcript",
    )
    group.add_argument(
        "--opening-column",
        metavar="NAME",
        help="the column that holds the user's first message, if the log keeps it apart; `none` looks for no "
        "such column",
    )
    group.add_argument(
        "--order-column",
        metavar="NAME",
        help="the column of turn numbers or times to sort by; `none` keeps the file's order",
    )
    group.add_argument(
        "--private-column",
        metavar="NAME[=VALUE]",
        help="the column that marks private notes, which are left out; add `=VALUE` to say which value is "
        "private, or give `none` to look for no such column",
    )
    group.add_argument(
        "--act-column",
        metavar="NAME",
        help="the column of dialogue acts, which become plans; `none` looks for no such column",
    )
    group.add_argument(
        "--acts",
        metavar="LABEL=ACT,…",
        help="rename or merge the labels in the column of acts, as in `probing=ask,focus=ask`",
    )
    group.add_argument(
        "--assistant",
        type=comma_separated,
        metavar="A,B",
        help="the speakers on the assistant's side, which has the goal",
    )
    group.add_argument("--user", type=comma_separated, metavar="A,B", help="the speakers on the user's side")


def add_progression_model(group: FlagGroup) -> None:
    """Add the positional `model`, which is a progression model."""
    group.add_argument("model", help="the progression model: a run, a model folder or a Hub id")


def add_corpus_flags(group: FlagGroup, required: bool = True, splits: Sequence[str] = ("validation", "test")) -> None:
    """Add `--data` and `--split`, which choose one of a prepared corpus's `splits`."""
    group.add_argument("--data", type=Path, required=required, metavar="DIR", help="the folder of a prepared corpus")
    group.add_argument(
        "--split", choices=splits, default="test", help="the split of the corpus to use (default: %(default)s)"
    )


def add_ratings_flag(group: FlagGroup) -> None:
    """Add `--ratings`, for the sheets that people have filled in."""
    group.add_argument(
        "--ratings",
        type=Path,
        nargs="+",
        action=DistinctPaths,
        default=[],
        metavar="SHEET",
        help="the sheets that people have filled in, one from each rater",
    )


def add_int8_flag(group: FlagGroup) -> None:
    """Add `--int8`, which quantises progression models and generators."""
    group.add_argument(
        "--int8",
        action="store_true",
        help="run the models with 8-bit weights, which is faster on a CPU and approximate",
    )


def add_false_alarms_flag(group: FlagGroup) -> None:
    """Add `--false-alarms`, which chooses the forecast below which an alert stands."""
    group.add_argument(
        "--false-alarms",
        type=share,
        metavar="RATE",
        help="the share of chats that end well in which an alert may be raised (default: 0.1)",
    )


def add_output_flag(group: FlagGroup, default: str) -> None:
    """Add `--output`, the folder in which a command keeps its work."""
    group.add_argument(
        "--output",
        type=Path,
        default=Path(default),
        metavar="DIR",
        help="the folder that keeps the work, so that the same command resumes it (default: %(default)s)",
    )


def add_json_flag(group: FlagGroup) -> None:
    """Add `--json`, for a command that otherwise prints its results as text."""
    group.add_argument("--json", action="store_true", help="print every figure as JSON")


def parse_with_overrides(parser: ArgumentParser, words: list[str]) -> Namespace:
    """Parse the command's own flags, and keep all other words in `overrides`, for a recipe to check."""
    options, overrides = parser.parse_known_args(words)
    options.overrides = overrides
    return options


def typed_flags(words: list[str], add_flags: Callable[[FlagGroup], None]) -> list[str]:
    """Return the flags among `words` that `add_flags` declares.

    The parsed options cannot tell, because a flag that is typed with its default value looks like one left out.
    """
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    add_flags(parser)
    _, unknown_words = parser.parse_known_args(words)
    known_words = [word for word in words if word not in unknown_words]
    return [word.partition("=")[0] for word in known_words if word.startswith("--")]
