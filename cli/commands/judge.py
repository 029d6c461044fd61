"""The `headway judge` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import chat_models, flags, jobs

HELP = "score dialogues on a task's metrics"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the dialogues, the judge and the forms of the result."""
    flags.add_dialogue_file(parser)
    chat_models.add_chat_model_flag(parser, "--judge")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the file for each dialogue's scores (default: a file in checkpoints/judge)",
    )
    parser.add_argument(
        "--against",
        metavar="ATTRIBUTE",
        help="correlate the scores with this attribute of the dialogues, such as people's ratings",
    )
    jobs.add_job_flags(parser)
    flags.add_json_flag(parser)


def run(options: Namespace) -> None:
    """Judge the dialogues that have no scores yet, and print the means over all of them."""
    from headway.core.console import print_json
    from headway.evaluation.dialogue.judging import judge_dialogues, judgment_text, require_attribute

    dialogues, task = jobs.chosen_dialogues(options, options.against)
    if options.against:
        require_attribute(dialogues, options.against)
    results = jobs.run_with_builder(
        options,
        lambda builder: judge_dialogues(
            builder, options.judge, dialogues, options.file, options.out, options.against, own_goals=not options.task
        ),
        models=[options.judge],
        task=task,
    )
    if options.json:
        print_json(results)
    else:
        print(judgment_text(results, options.against))
    jobs.require_no_failure(results["failed"])
