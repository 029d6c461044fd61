"""The `headway trial` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from headway.cli import chat_models, flags
from headway.cli.values import positive_number

if TYPE_CHECKING:
    from headway.evaluation.trial.settings import TrialSettings
    from headway.evaluation.trial.systems import System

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
_CHAT_FLAGS = {
    "temperature": "--temperature",
    "max_tokens": "--max-new-tokens",
    "precision": "--precision",
    "concurrency": "--concurrency",
    "timeout": "--timeout",
    "retries": "--retries",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the systems, the environment, and how the halves of a corpus are fitted."""
    parser.add_argument(
        "systems",
        nargs="+",
        metavar="SYSTEM",
        help="a run, a Hub id or NAME@URL; with rollouts, as in 2x2x3:RUN; or an agent, as in dycop:MODEL, "
        "prompted:MODEL, no-memory:MODEL, no-retriever:MODEL or no-planner:MODEL. Each is tested against the first",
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
    from headway.cli.jobs import require_no_failure
    from headway.core.console import print_json
    from headway.evaluation.reports.pages import check_page
    from headway.evaluation.trial.systems import System

    settings = _settings_of(options)
    systems = [System.parse(text) for text in options.systems]
    _refuse_idle_chat_flags(options, systems, settings)
    backend_options = chat_models.backend_options_of(options)
    if options.report:
        check_page(options.report)

    from headway.evaluation.trial.presenting import trial_text
    from headway.evaluation.trial.run import run_trial

    trial = run_trial(systems, settings, backend_options)
    if options.json:
        print_json(trial.results)
    else:
        print(trial_text(trial.results))
    if options.report:
        trial.write_report(options.report)
    require_no_failure(trial.results["failed_scenarios"])


def _settings_of(options: Namespace) -> "TrialSettings":
    from headway.datamodules.settings import validated_options
    from headway.evaluation.trial.settings import TrialSettings

    given = {name: value for name, value in vars(options).items() if value is not None}
    env = {name.removeprefix("env."): value for name, value in given.items() if name.startswith("env.")}
    own = {name: value for name, value in given.items() if name in TrialSettings.model_fields}
    return validated_options(TrialSettings, own | {"env": env})


def _refuse_idle_chat_flags(options: Namespace, systems: list["System"], settings: "TrialSettings") -> None:
    from headway.core.errors import HeadwayError
    from headway.evaluation.trial.systems import is_chat_model

    models = [*(system.model for system in systems), settings.env.user, settings.env.judge]
    if any(map(is_chat_model, models)):
        return
    for name, flag in _CHAT_FLAGS.items():
        if getattr(options, name) is not None:
            hint = f" Did you mean --env.{name}?" if name in _ENVIRONMENT_FLAGS else ""
            raise HeadwayError(f"{flag} is for chat models and endpoints, and this trial has none.{hint}")
