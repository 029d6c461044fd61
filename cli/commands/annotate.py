"""The `headway annotate` command."""

from argparse import ArgumentParser, Namespace

from headway.cli import chat_models, flags, jobs

HELP = "add the agent's memory, analysis and plans to dialogues"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the dialogues, the agent and the file to write."""
    flags.add_dialogue_file(parser)
    chat_models.add_chat_model_flag(parser, "--agent")
    chat_models.add_without_flag(parser)
    jobs.add_out_flag(parser)
    chat_models.add_embedder_flag(parser)
    jobs.add_job_flags(parser)


def run(options: Namespace) -> None:
    """Annotate the dialogues that `--out` still lacks, and print a summary."""
    parts = chat_models.parts_of(options)
    dialogues, task = jobs.chosen_dialogues(options)
    result = jobs.run_with_builder(
        options,
        lambda builder: builder.annotate(options.agent, parts, dialogues, options.out),
        models=[options.agent],
        task=task,
    )
    jobs.report_job(result)
