"""The entry point, which parses the command line and runs the chosen command."""

import sys
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from headway.cli.commands import COMMANDS


class _PrintVersion(Action):
    """Looks the version up only when it is asked for, because that is slower than all the parsing."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: object, flag: str | None = None) -> None:
        from importlib.metadata import version

        print(f"headway {version('headway')}")
        parser.exit()


def _load_command(name: str) -> ModuleType:
    return import_module(f"headway.cli.commands.{name}")


def build_parser(names: Sequence[str] = COMMANDS) -> ArgumentParser:
    """Build the parser for these commands. Only their files are imported."""
    parser = ArgumentParser(prog="headway", description="Train dialogue agents to reach a goal.")
    parser.add_argument(
        "--version", action=_PrintVersion, nargs=0, default=SUPPRESS, help="print Headway's version and exit"
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in names:
        command = _load_command(name)
        description = f"{command.HELP[0].upper()}{command.HELP[1:]}."
        subparser = subparsers.add_parser(name, help=command.HELP, description=description, allow_abbrev=False)
        command.add_arguments(subparser)
    return parser


def parse_command_line(words: list[str]) -> Namespace:
    """Parse the words that follow `headway`. On `--help` or a mistake, this prints a message and exits."""
    if not words or words[0] not in COMMANDS:
        # The help, and the message for an unknown command, list every command.
        return build_parser().parse_args(words or ["--help"])
    command = _load_command(words[0])
    parser = build_parser([words[0]])
    if hasattr(command, "parse"):
        return command.parse(parser, words)
    return parser.parse_args(words)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that `arguments` name, which by default are the process's own."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    options = parse_command_line(words)

    from headway.core.console import run_command
    from headway.core.start_up import shorten_start_and_exit

    if arguments is None:
        shorten_start_and_exit()
    run_command(lambda: _load_command(options.command).run(options))
