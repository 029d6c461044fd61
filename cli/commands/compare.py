"""The `headway compare` command.

It has three jobs: `--data` compares progression models or tuned language models, and `--cards` compares agents. Each
refuses the flags that only the others use.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from headway.cli import chat_models, flags, jobs, language
from headway.cli.calling import keywords_of, print_results
from headway.cli.flags import FlagGroup
from headway.cli.values import positive_number

if TYPE_CHECKING:
    from headway.evaluation.dialogue.agent_comparison import System

HELP = "compare progression models or language models on a corpus, or agents on role cards"

# When one of these flags is given to the wrong job, the error ends with what the user probably meant.
_HINTS = {
    "--precision": "A recipe trains in its --trainer.precision, and --int8 scores in int8.",
    "--seed": "--seeds sets the number of runs of each recipe.",
    "--report": "`headway evaluate` reports on one model.",
    "--int8": "--precision int8 runs local chat models in int8.",
    "--seeds": "--seed sets the seed of local chat models.",
}
# Language models are compared with these flags of the other two jobs.
_LANGUAGE_FLAGS = (
    *("--data", "--split", "--judge", "--limit", "--report"),
    *("--precision", "--max-new-tokens", "--concurrency", "--timeout", "--retries"),
)


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags that the jobs share, and then a group for each job."""
    parser.epilog = flags.OVERRIDES_HELP
    parser.add_argument(
        "systems",
        nargs="+",
        metavar="SYSTEM",
        help="what to compare: trained models or progression recipes with --data, or agents as KIND:MODEL with --cards",
    )
    flags.add_output_flag(parser, default="checkpoints/compare")
    flags.add_json_flag(parser)
    flags.add_ratings_flag(parser)
    _add_progression_flags(parser.add_argument_group("progression models"))
    shared_flags = f"They also take {', '.join(_LANGUAGE_FLAGS)}."
    language.add_replies_flag(parser.add_argument_group("language models", shared_flags))
    _add_agent_flags(
        parser.add_argument_group("agents", "KIND is dycop, prompted, windowed, no-memory, no-retriever or no-planner.")
    )


def _add_progression_flags(group: FlagGroup) -> None:
    flags.add_corpus_flags(group, required=False)
    group.add_argument(
        "--seeds",
        type=positive_number,
        metavar="N",
        help="how many runs of each recipe to train, each with another seed (default: 1)",
    )
    flags.add_int8_flag(group)


def _add_agent_flags(group: FlagGroup) -> None:
    chat_models.add_chat_model_flag(group, "--judge", required=False)
    jobs.add_card_flags(group, required=False)
    chat_models.add_embedder_flag(group)
    jobs.add_job_flags(group)
    group.add_argument(
        "--pairs",
        type=Path,
        metavar="FILE",
        help="write a sheet on which people choose blindly between two systems' dialogues; --ratings reads it back",
    )
    group.add_argument("--report", type=Path, metavar="FILE", help="write the tables and charts as one HTML page")


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """Parse the flags and the recipe overrides, and note which of each job's flags were typed."""
    options = flags.parse_with_overrides(parser, words)
    options.progression_flags = flags.typed_flags(words, _add_progression_flags)
    options.agent_flags = flags.typed_flags(words, _add_agent_flags)
    return options


def run(options: Namespace) -> None:
    """Run the job that `--data` or `--cards` chooses."""
    from headway.core.errors import HeadwayError

    if bool(options.cards) == bool(options.data):
        raise HeadwayError("Give --data to compare progression or language models, or --cards to compare agents.")
    _refuse_other_jobs_flags(options)
    if options.data:
        _compare_models(options)
    else:
        _compare_agents(options)


def _refuse_other_jobs_flags(options: Namespace) -> None:
    from headway.apps.api.evaluating import are_language_models
    from headway.apps.api.options import refuse_flags

    if options.data and are_language_models(options.systems):
        typed = options.progression_flags + options.agent_flags + options.overrides
        if options.ratings:
            typed.append("--ratings")
        refuse_flags([flag for flag in typed if flag not in _LANGUAGE_FLAGS], "is not for comparing language models")
    elif options.replies is not None:
        refuse_flags(["--replies"], "is for comparing language models")
    elif options.data:
        reason = "is for comparing agents with --cards, not progression models with --data"
        refuse_flags(options.agent_flags, reason, _HINTS)
    else:
        reason = "is for comparing progression models with --data, not agents with --cards"
        refuse_flags(options.progression_flags, reason, _HINTS)


def _compare_models(options: Namespace) -> None:
    from headway.apps import api
    from headway.apps.api.options import ComparisonOptions

    taken = {"split", "overrides", "report", "chat", *ComparisonOptions.__annotations__}
    keywords = {name: value for name, value in keywords_of(options).items() if name in taken}
    results = api.compare(options.systems, options.data, options.output, **keywords)
    print_results(results, options.json)
    language.refuse_failed_judgments(results.failed)


def _compare_agents(options: Namespace) -> None:
    from headway.agents.settings import DEFAULT_USER_MODEL
    from headway.core.console import print_json
    from headway.evaluation.dialogue.agent_comparison import System, compare_agents
    from headway.evaluation.dialogue.agent_comparison_output import AgentComparison, corpora_tuned_on

    systems = [System.parse(name, options.overrides) for name in dict.fromkeys(options.systems)]
    _check_agent_flags(options, systems)
    cards = jobs.chosen_cards(options, without_corpora=corpora_tuned_on(systems))
    user = options.user or DEFAULT_USER_MODEL
    results, played = jobs.run_with_builder(
        options,
        lambda builder: compare_agents(builder, systems, user, options.judge, cards, options.turns, options.output),
        models=[options.user, options.judge],
    )

    comparison = AgentComparison(results, played, options.ratings)
    if options.json:
        print_json(comparison.results)
    else:
        print(comparison.text())
    if options.report:
        comparison.write_report(options.report)
    if options.pairs and not options.ratings:
        comparison.write_pairs(options.pairs, options.seed)
    jobs.require_no_failure(results["failed_cards"])


def _check_agent_flags(options: Namespace, systems: list["System"]) -> None:
    from headway.core.errors import HeadwayError
    from headway.evaluation.reports.pages import check_page

    if not options.judge:
        raise HeadwayError("Comparing agents needs --judge MODEL.")
    if options.overrides and not any(system.recipe for system in systems):
        raise HeadwayError(f"Unexpected '{options.overrides[0]}': there is no recipe for it to override.")
    if (options.pairs or options.ratings) and len(systems) < 2:
        raise HeadwayError("A pairwise sheet needs at least two systems.")
    if options.report:
        check_page(options.report)
