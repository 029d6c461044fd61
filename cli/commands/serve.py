"""The `headway serve` command."""

from argparse import ArgumentParser, Namespace

from headway.cli import flags, serving

HELP = "serve an agent through an OpenAI-compatible API, or forecasts alone"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the assistant and its address."""
    serving.add_assistant_flags(parser)
    flags.add_false_alarms_flag(parser)


def run(options: Namespace) -> None:
    """Serve the API until Ctrl-C."""
    serving.serve_assistant(options, with_page=False)
