"""The `headway demo` command."""

from argparse import ArgumentParser, Namespace

from headway.cli import flags

HELP = "turn scripted chat logs into a forecast and a better agent, in a few minutes"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the folder for the models."""
    flags.add_output_flag(parser, default="checkpoints/demo")


def run(options: Namespace) -> None:
    """Run the demo, which trains only what the folder still lacks."""
    from headway.apps.demo import demo

    demo(options.output)
