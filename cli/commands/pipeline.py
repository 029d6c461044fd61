"""The `headway pipeline` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import flags

HELP = "prepare, train, evaluate and run a trial from one YAML file, skipping what has not changed"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the pipeline's file, its output, and whether to delete old stages."""
    parser.add_argument("file", type=Path, help="the pipeline's YAML file")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="the folder for the stages (default: the file's `output`, or else checkpoints/NAME)",
    )
    parser.add_argument("--prune", action="store_true", help="afterwards, delete the stages that are no longer used")
    flags.add_json_flag(parser)


def run(options: Namespace) -> None:
    """Run the stages, and print each one's test scores."""
    import logging

    from headway.apps.pipeline import Pipeline
    from headway.apps.stages.scores import score_lines
    from headway.cli.jobs import require_no_failure
    from headway.core.console import print_json

    pipeline = Pipeline(options.file, options.output)
    results = pipeline.run(options.prune)
    if options.json:
        print_json(results)
    else:
        print(score_lines(results))
    if pipeline.has_agent:
        logging.getLogger(__name__).info("Talk to it: headway chat %s", pipeline.folder)
    if pipeline.trial:
        require_no_failure(results["trial"]["failed_scenarios"])
