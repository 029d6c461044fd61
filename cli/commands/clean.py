"""The `headway clean` command."""

from argparse import ArgumentParser, Namespace

from headway.cli import chat_models, flags, jobs

HELP = "prune, validate and proofread annotated dialogues"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the dialogues, the model that cleans them and the file to write."""
    flags.add_dialogue_file(parser)
    chat_models.add_chat_model_flag(parser, "--model")
    parser.add_argument(
        "--no-proofreading",
        action="store_true",
        help="only validate and prune the dialogues, and leave their wording as it is",
    )
    jobs.add_out_flag(parser)
    jobs.add_job_flags(parser)


def run(options: Namespace) -> None:
    """Clean the dialogues that `--out` still lacks, and print a summary."""
    dialogues, task = jobs.chosen_dialogues(options)
    proofreading = not options.no_proofreading
    result = jobs.run_with_builder(
        options,
        lambda builder: builder.clean(options.model, dialogues, options.out, proofreading),
        models=[options.model],
        task=task,
    )
    jobs.report_job(result)
