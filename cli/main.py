"""The entry point. Each command's work is in the module of its name, imported only when it runs."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from headway.cli.grammar import build_parser


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = build_parser()
    if words[:1] == ["train"]:  # shares its grammar with `accelerate launch -m headway.train`
        options = argparse.Namespace(command="train", words=words[1:])
    elif words[:1] in (["preview"], ["compare"]):
        options, overrides = parser.parse_known_args(words)
        options.overrides = overrides
    else:
        options = parser.parse_args(words or ["--help"])
    from headway.core.console import run_command

    run_command(lambda: import_module(f"headway.cli.{options.command}").run(options))
