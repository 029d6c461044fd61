"""The `headway evaluate` command.

It has two jobs, and the model's family chooses between them. Each has flags of its own, which the other refuses.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import chat_models, flags, language
from headway.cli.calling import keywords_of, print_results
from headway.cli.flags import FlagGroup
from headway.cli.values import positive_number, whole_number

HELP = "say whether a progression model beats two baselines, or a language model beats its untuned base"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the model, what it is scored on and the forms of the result, and then a group for each job."""
    parser.add_argument("model", help="the model to evaluate: a run, a model folder or a Hub id")
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="write the findings and the dialogues as one HTML page"
    )
    flags.add_json_flag(parser)
    flags.add_corpus_flags(parser)
    _add_progression_flags(parser.add_argument_group("progression models"))
    _add_language_flags(parser.add_argument_group("language models"))


def _add_progression_flags(group: FlagGroup) -> None:
    flags.add_false_alarms_flag(group)
    group.add_argument(
        "--folds",
        type=whole_number,
        metavar="K",
        help="cross-validate the forecast on K folds; 0 uses the test split alone (default: 5 if the test "
        "split is small and the model is quick to fit)",
    )
    flags.add_ratings_flag(group)
    flags.add_int8_flag(group)


def _add_language_flags(group: FlagGroup) -> None:
    group.add_argument(
        "--base", metavar="MODEL", help="the untuned model to compare with (default: the one that training began with)"
    )
    group.add_argument("--limit", type=positive_number, metavar="N", help="measure on a fixed sample of N dialogues")
    language.add_replies_flag(group)
    chat_models.add_chat_model_flag(group, "--judge", required=False)
    chat_models.add_running_flags(group)


def run(options: Namespace) -> None:
    """Score the model on the split, and print the verdict and the figures."""
    from headway.apps import api

    results = api.evaluate(**keywords_of(options))
    print_results(results, options.json)
    language.refuse_failed_judgments(results.failed)
