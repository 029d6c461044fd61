"""What the commands share in which chat models work through many role cards or dialogues."""

from argparse import Namespace
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from headway.cli.chat_models import add_backend_flags, add_region_flag, add_task_flag, backend_options_of
from headway.cli.flags import FlagGroup
from headway.cli.inputs import open_dialogues
from headway.cli.values import positive_number, whole_number

if TYPE_CHECKING:
    from headway.agents.synthesis.datasets import DatasetBuilder
    from headway.agents.synthesis.jobs import JobResult
    from headway.datamodules.reading.cards import Card
    from headway.datamodules.schema import Dialogue
    from headway.datamodules.tasks import Task

Result = TypeVar("Result")


def add_out_flag(group: FlagGroup) -> None:
    """Add `--out`, the file to which a job appends each dialogue as it finishes."""
    group.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help="the dialogue file to write; if the job stops, the same command resumes it",
    )


def add_card_flags(group: FlagGroup, required: bool = True) -> None:
    """Add the flags that choose role cards, and say how they are played."""
    group.add_argument(
        "--cards",
        type=Path,
        required=required,
        metavar="FILE",
        help="the file of role cards, each of which describes one simulated user",
    )
    group.add_argument(
        "--user", metavar="MODEL", help="the chat model that plays the user (default: haidequanbu/ESC-Role)"
    )
    group.add_argument(
        "--turns",
        type=positive_number,
        default=5,
        metavar="N",
        help="how many exchanges each dialogue has (default: 5)",
    )
    group.add_argument("--skip", type=whole_number, default=0, metavar="N", help="leave out the first N cards")
    group.add_argument(
        "--without-source",
        nargs="+",
        default=[],
        metavar="CORPUS",
        help="leave out the cards that were derived from these corpora",
    )
    add_region_flag(group)


def add_job_flags(group: FlagGroup) -> None:
    """Add the flags that every job takes: `--limit`, `--task` and those of the back ends."""
    group.add_argument("--limit", type=positive_number, metavar="N", help="work on only the first N dialogues or cards")
    add_task_flag(group)
    add_backend_flags(group)


def chosen_cards(options: Namespace, without_corpora: Sequence[str] = ()) -> list["Card"]:
    """Read the role cards that the flags choose. Those derived from `without_corpora` are left out too."""
    from headway.core.errors import HeadwayError
    from headway.datamodules.reading.cards import read_cards

    cards = read_cards(options.cards, [*options.without_source, *without_corpora])
    remaining = cards[options.skip :]
    if not remaining:
        raise HeadwayError(f"--skip {options.skip} leaves none of the {len(cards)} cards.")
    return remaining[: options.limit]


def chosen_dialogues(options: Namespace, attribute: str | None = None) -> tuple[list["Dialogue"], "Task"]:
    """Read the file's dialogues, with `attribute` if it is a column of theirs, and return the first `--limit`.

    Their task is returned too. Without `--task` it follows from the whole file, so that a larger limit resumes a job.
    """
    import logging

    from headway.datamodules.tasks import default_task_name, task_of_dialogues

    dialogues = list(open_dialogues(options, outcome=attribute).dialogues)
    if not options.task:
        logging.getLogger(__name__).info("The task is %s. --task names another.", default_task_name(dialogues))
    return dialogues[: options.limit], task_of_dialogues(dialogues, options.task)


def run_with_builder(
    options: Namespace,
    job: Callable[["DatasetBuilder"], Awaitable[Result]],
    models: Sequence[str | None],
    task: "Task | None" = None,
) -> Result:
    """Run an asynchronous job to its end, and close the models that it opened.

    Args:
        options: The parsed flags, which include those of `add_job_flags`.
        job: The work. It is given a builder with the task and the back ends that the flags describe.
        models: The chat models that the user named, with None for a flag that was left out. They are checked first,
            so that a wrong name or key fails before any other model has worked.
        task: The task of the job's dialogues. A job on role cards gives none, and has that of `--task`, or `support`.
    """
    import asyncio

    from headway.agents.backend import Backends, backend_identity
    from headway.agents.settings import DEFAULT_EMBEDDER
    from headway.agents.synthesis.datasets import DatasetBuilder
    from headway.datamodules.tasks import SUPPORT, load_task

    # Not every job has these two flags.
    region = getattr(options, "region", None)
    embedder = getattr(options, "embedder", None) or DEFAULT_EMBEDDER

    chosen_task = task or load_task(options.task or SUPPORT, region)
    for model in models:
        if model:
            backend_identity(model)  # A wrong name fails here, before anything is loaded.

    async def run_job() -> Result:
        async with Backends(backend_options_of(options)) as backends:
            backends.expect(*models)
            return await job(DatasetBuilder(backends, chosen_task, embedder))

    return asyncio.run(run_job())


def require_no_failure(failed: int) -> None:
    """End the command with an error if any dialogue failed, so that a script can tell."""
    from headway.core.errors import HeadwayError

    if failed:
        raise HeadwayError(f"{failed} failed, and nothing was stored of them. The same command tries those again.")


def report_job(result: "JobResult") -> None:
    """Print a job's summary, and then end with an error if any dialogue failed."""
    from headway.core.console import print_json

    print_json(result.summary)
    require_no_failure(result.summary["failed"])
