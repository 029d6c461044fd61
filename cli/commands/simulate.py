"""The `headway simulate` command."""

from argparse import ArgumentParser, Namespace

from headway.cli import chat_models, jobs

HELP = "let the agent talk to simulated users, and store every step"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the agent, the file to write and the role cards."""
    chat_models.add_chat_model_flag(parser, "--agent")
    chat_models.add_without_flag(parser)
    jobs.add_out_flag(parser)
    jobs.add_card_flags(parser)
    chat_models.add_embedder_flag(parser)
    jobs.add_job_flags(parser)


def run(options: Namespace) -> None:
    """Play the cards that `--out` still lacks, and print a summary."""
    from headway.agents.settings import DEFAULT_USER_MODEL

    parts = chat_models.parts_of(options)
    user = options.user or DEFAULT_USER_MODEL
    cards = jobs.chosen_cards(options)
    result = jobs.run_with_builder(
        options,
        lambda builder: builder.simulate(options.agent, parts, user, cards, options.turns, options.out),
        models=[options.agent, options.user],
    )
    jobs.report_job(result)
