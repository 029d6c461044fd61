"""The `headway compare` command.

It has two jobs: `--data` compares progression models, and `--cards` compares agents. Each has flags of its own, which
the other refuses.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from headway.cli import chat_models, flags, jobs
from headway.cli.flags import FlagGroup
from headway.cli.values import positive_number

if TYPE_CHECKING:
    from headway.evaluation.dialogue.agent_comparison import System

HELP = "compare progression models on a corpus, or agents on role cards"

# When one of these flags is given to the wrong job, the error ends with what the user probably meant.
_HINTS = {
    "--precision": "A recipe trains in its --trainer.precision, and --int8 scores in int8.",
    "--seed": "--seeds sets the number of runs of each recipe.",
    "--report": "`headway evaluate` reports on one model.",
    "--int8": "--precision int8 runs local chat models in int8.",
    "--seeds": "--seed sets the seed of local chat models.",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags that both jobs use, and then a group for each job."""
    parser.epilog = flags.OVERRIDES_HELP
    parser.add_argument(
        "systems", nargs="+", metavar="SYSTEM", help="a progression recipe or model; for agents, KIND:MODEL"
    )
    flags.add_output_flag(parser, default="checkpoints/compare")
    flags.add_json_flag(parser)
    flags.add_ratings_flag(parser)
    _add_progression_flags(parser.add_argument_group("progression models"))
    _add_agent_flags(
        parser.add_argument_group("agents", "KIND is dycop, prompted, no-memory, no-retriever or no-planner.")
    )


def _add_progression_flags(group: FlagGroup) -> None:
    flags.add_corpus_flags(group, required=False)
    group.add_argument("--seeds", type=positive_number, default=1, metavar="N", help="runs of each recipe (default: 1)")
    flags.add_int8_flag(group)


def _add_agent_flags(group: FlagGroup) -> None:
    chat_models.add_chat_model_flag(group, "--judge", required=False)
    jobs.add_card_flags(group, required=False)
    chat_models.add_embedder_flag(group)
    jobs.add_job_flags(group)
    group.add_argument("--pairs", type=Path, metavar="FILE", help="write a blind pairwise sheet, for --ratings")
    group.add_argument("--report", type=Path, metavar="FILE", help="write the tables and charts as HTML")


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """Parse the flags and the recipe overrides, and note which of each job's flags were typed."""
    options = flags.parse_with_overrides(parser, words)
    options.progression_flags = _typed_flags(words, _add_progression_flags)
    options.agent_flags = _typed_flags(words, _add_agent_flags)
    return options


def _typed_flags(words: list[str], add_flags: Callable[[FlagGroup], None]) -> list[str]:
    """Return the flags among `words` that `add_flags` declares.

    The parsed options cannot tell, because a flag that is typed with its default value looks like one left out.
    """
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    add_flags(parser)
    _, unknown_words = parser.parse_known_args(words)
    known_words = [word for word in words if word not in unknown_words]
    return [word.partition("=")[0] for word in known_words if word.startswith("--")]


def run(options: Namespace) -> None:
    """Run the job that `--data` or `--cards` chooses."""
    from headway.core.errors import HeadwayError

    if bool(options.cards) == bool(options.data):
        raise HeadwayError("Give --data to compare progression models, or --cards to compare agents.")
    if options.data:
        _refuse(options.agent_flags, "is for comparing agents with --cards, not progression models with --data")
        _compare_progression_models(options)
    else:
        _refuse(options.progression_flags, "is for comparing progression models with --data, not agents with --cards")
        _compare_agents(options)


def _refuse(misplaced_flags: list[str], reason: str) -> None:
    from headway.core.errors import HeadwayError

    if misplaced_flags:
        flag = misplaced_flags[0]
        raise HeadwayError(f"{flag} {reason}. {_HINTS.get(flag, 'Leave it out.')}")


def _compare_progression_models(options: Namespace) -> None:
    from headway.core.console import print_json
    from headway.datamodules.corpus import Corpus

    Corpus(options.data)

    from headway.evaluation.progression.comparison import compare
    from headway.evaluation.reports.tables import comparison_text

    distinct_systems = list(dict.fromkeys(options.systems))
    results = compare(
        distinct_systems,
        options.data,
        options.output,
        options.seeds,
        options.split,
        options.ratings,
        options.int8,
        options.overrides,
    )
    if options.json:
        print_json(results)
    else:
        print(comparison_text(results))


def _compare_agents(options: Namespace) -> None:
    from headway.agents.settings import DEFAULT_USER
    from headway.core.console import print_json
    from headway.evaluation.dialogue.agent_comparison import System, compare_agents
    from headway.evaluation.dialogue.agent_comparison_output import AgentComparison, corpora_tuned_on

    systems = [System.parse(name, options.overrides) for name in dict.fromkeys(options.systems)]
    _check_agent_flags(options, systems)
    cards = jobs.chosen_cards(options, without_corpora=corpora_tuned_on(systems))
    user = options.user or DEFAULT_USER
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
