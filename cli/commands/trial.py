"""The `headway trial` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import chat_models, flags
from headway.cli.calling import keywords_of, print_results
from headway.cli.values import positive_number

HELP = "let systems meet the same scenarios, and test which reaches the goal more often"
# These are the fields of `EnvironmentSettings`, spelled as in a recipe for online training.
_ENVIRONMENT_FLAGS = {
    "user": ("MODEL", "plays the user (on a corpus, the default is cross-fitted)"),
    "progression": ("MODEL", "on a corpus, gives the outcome (the default is cross-fitted)"),
    "opening": ("N", "on a corpus, how many real turns a scenario begins with"),
    "judge": ("MODEL", "scores dialogues on role cards"),
    "task": ("TASK", "the goal and the metrics on role cards"),
    "timeout": ("SECONDS", "of a call to a Python file (default: 60)"),
    "turns": ("N", "the most turns that each side has"),
    "temperature": ("T", "at which generators speak"),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the systems, the environment, and how the halves of a corpus are fitted."""
    parser.add_argument(
        "systems",
        nargs="+",
        metavar="SYSTEM",
        help="a run, a Hub id or NAME@URL; with rollouts, as in 2x2x3:RUN; or an agent, as in dycop:MODEL, "
        "prompted:MODEL, windowed:MODEL, no-memory:MODEL, no-retriever:MODEL or no-planner:MODEL. Each is tested "
        "against the first",
    )
    parser.add_argument(
        "--env", "--env.path", dest="env.path", required=True, metavar="ENV",
        help="deal, a prepared corpus, a file of role cards or a Python file",
    )  # fmt: skip
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="default: %(default)s")
    parser.add_argument("--limit", type=positive_number, metavar="N", help="only the first N scenarios")
    parser.add_argument("--seeds", type=positive_number, metavar="N", help="plays of each scenario (default: 1)")
    parser.add_argument("--guide", metavar="MODEL", help="the progression model by which rollouts choose")
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the tables and the transcripts as HTML")
    flags.add_json_flag(parser)
    flags.add_output_flag(parser, default="checkpoints/trials")

    environment = parser.add_argument_group("environment")
    for name, (metavar, meaning) in _ENVIRONMENT_FLAGS.items():
        environment.add_argument(f"--env.{name}", metavar=metavar, help=meaning)

    halves = parser.add_argument_group("cross-fitting", "On a corpus, each half gets a user and an outcome model.")
    halves.add_argument("--halves", type=Path, metavar="DIR", help="default: a folder in checkpoints/halves")
    halves.add_argument("--user-recipe", metavar="RECIPE", help="default: that of the first generator")
    halves.add_argument("--outcome-recipe", metavar="RECIPE", help="default: the guide's, or progression/best")
    halves.add_argument("--logs-only", action="store_true", help="on deal, cross-fit the outcome in place of the rule")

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
