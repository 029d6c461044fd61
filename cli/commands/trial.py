"""The `headway trial` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import chat_models, flags
from headway.cli.calling import keywords_of, print_results
from headway.cli.values import positive_number

HELP = "let systems meet the same scenarios, and test which reaches the goal more often"
# These are the fields of `EnvironmentSettings`, spelled as in a recipe for online training.
_ENVIRONMENT_FLAGS = {
    "user": ("MODEL", "the model that plays the user (default on a corpus: a cross-fitted generator)"),
    "progression": ("MODEL", "on a corpus, the model whose forecast is the outcome (default: a cross-fitted one)"),
    "opening": ("N", "on a corpus, how many real turns a scenario begins with (default: 2, or 0 with briefs)"),
    "judge": ("MODEL", "on role cards, the chat model that scores each dialogue"),
    "task": ("TASK", "on role cards, the task that gives the goal and the metrics (default: support)"),
    "timeout": ("SECONDS", "how long each call to a Python file may take (default: 60)"),
    "turns": ("N", "the most turns that each side has (default: the environment's own)"),
    "temperature": ("T", "the temperature at which generators speak (default: 0.8, or 0.5 on deal)"),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the systems, the environment, and how the halves of a corpus are fitted."""
    parser.add_argument(
        "systems",
        nargs="+",
        metavar="SYSTEM",
        help="the systems to try, each of which is tested against the first: a run, a Hub id or NAME@URL; a "
        "generator with rollouts, as in 2x2x3:RUN; or an agent, as in dycop:MODEL, prompted:MODEL, "
        "windowed:MODEL, no-memory:MODEL, no-retriever:MODEL or no-planner:MODEL",
    )
    parser.add_argument(
        "--env", "--env.path", dest="env.path", required=True, metavar="ENV",
        help="the environment: deal, a prepared corpus, a file of role cards or a Python file",
    )  # fmt: skip
    parser.add_argument(
        "--split",
        choices=("validation", "test"),
        default="test",
        help="the split whose scenarios are played (default: %(default)s)",
    )
    parser.add_argument("--limit", type=positive_number, metavar="N", help="play only the first N scenarios")
    parser.add_argument(
        "--seeds",
        type=positive_number,
        metavar="N",
        help="how often each scenario is played, each time with another seed (default: 1)",
    )
    parser.add_argument(
        "--guide",
        metavar="MODEL",
        help="the progression model by which rollouts choose (default: the first half's outcome model on a "
        "corpus, or the expected points on deal)",
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="write the tables and the transcripts as one HTML page"
    )
    flags.add_json_flag(parser)
    flags.add_output_flag(parser, default="checkpoints/trials")

    environment = parser.add_argument_group("environment")
    for name, (metavar, meaning) in _ENVIRONMENT_FLAGS.items():
        environment.add_argument(f"--env.{name}", metavar=metavar, help=meaning)

    halves = parser.add_argument_group(
        "cross-fitting", "A corpus is split in two, and each half gets its own simulated user and outcome model."
    )
    halves.add_argument(
        "--halves",
        type=Path,
        metavar="DIR",
        help="the folder for the two halves and their models (default: a folder in checkpoints/halves)",
    )
    halves.add_argument(
        "--user-recipe",
        metavar="RECIPE",
        help="the recipe of each half's simulated user (default: that of the first generator)",
    )
    halves.add_argument(
        "--outcome-recipe",
        metavar="RECIPE",
        help="the recipe of each half's outcome model (default: the guide's, or progression/best)",
    )
    halves.add_argument(
        "--logs-only", action="store_true", help="on deal, score by a cross-fitted forecast instead of the game's rule"
    )

    chat = parser.add_argument_group("chat models and agents")
    chat_models.add_task_flag(chat)
    chat_models.add_embedder_flag(chat)
    chat_models.add_backend_flags(chat)


def run(options: Namespace) -> None:
    """Play the dialogues that `--output` still lacks, and print the results of all of them."""
    from headway.apps import api
    from headway.cli.jobs import require_no_failure

    given = keywords_of(options)
    env = {name.removeprefix("env."): given.pop(name) for name in list(given) if name.startswith("env.")}
    results = api.trial(env=env.pop("path"), env_settings=env, **given)
    print_results(results, options.json)
    require_no_failure(results.failed)
