"""The `headway stats` command."""

from argparse import ArgumentParser, Namespace

from headway.cli import flags, inputs

HELP = "count the turns, annotations and acts of a corpus or a dialogue file"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the dialogues and the form of the result."""
    flags.add_dialogue_file(parser)
    flags.add_json_flag(parser)


def run(options: Namespace) -> None:
    """Print the statistics of a file, or of all a corpus's splits together."""
    from headway.core.console import print_json
    from headway.evaluation.dialogue.dataset_statistics import dataset_statistics, statistics_tables
    from headway.evaluation.reports.tables import markdown

    dialogues = list(inputs.open_dialogues(options).dialogues)
    statistics = dataset_statistics(dialogues)
    if options.json:
        print_json(statistics)
    else:
        print("\n\n".join(markdown(rows) for rows in statistics_tables(statistics)))
