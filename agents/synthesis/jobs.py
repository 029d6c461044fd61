"""Running a long job: many dialogues at once, each stored as it ends, with progress and a count of tokens."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from headway.agents.backend import Backends
from headway.agents.backends.base import StepFailure
from headway.core.errors import HeadwayError
from headway.core.journal import Journal, open_journal, read_journal
from headway.core.progress_bars import progress_bar
from headway.datamodules.reading.jsonl import as_line, parse_dialogue
from headway.datamodules.schema import Dialogue

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 20
_SECONDS_BETWEEN_TOKEN_COUNTS = 10

Item = TypeVar("Item")
Work = Callable[[Item], Awaitable[Dialogue]]


@dataclass
class JobResult:
    """The result of a job.

    Attributes:
        dialogues: Each item's dialogue by its key, in the order asked for. Those that failed are missing.
        summary: The counts of "dialogues", "new" and "failed", and this run's tokens and seconds.
    """

    dialogues: dict[str, Dialogue]
    summary: dict[str, Any]


class _Workers:
    """Makes the dialogues that a job lacks, several at once, and counts what that costs from its creation on."""

    def __init__(self, backends: Backends, journal: Journal) -> None:
        self.made: dict[str, Dialogue] = {}
        self.failed = 0
        self._backends = backends
        self._journal = journal
        self._failed_in_a_row = 0
        self._started = time.perf_counter()
        self._tokens_before = backends.tokens

    def tokens(self) -> dict[str, int]:
        """Return the "prompt_tokens" and "completion_tokens" used so far."""
        return {f"{kind}_tokens": count - self._tokens_before[kind] for kind, count in self._backends.tokens.items()}

    def seconds(self) -> float:
        """Return the time taken so far."""
        return round(time.perf_counter() - self._started, 2)

    async def run(self, work: Work[Item], items: Mapping[str, Item], bar: tqdm) -> None:
        """Work on every item. An error that is no `StepFailure` stops all the workers."""
        queue = iter(items.items())  # The workers share this, so that each item goes to just one of them.
        concurrency = self._backends.options.concurrency
        workers = [asyncio.create_task(self._work_through(work, queue, bar)) for _ in range(concurrency)]
        ticker = asyncio.create_task(self._show_tokens(bar))
        try:
            await asyncio.gather(*workers)
        finally:
            for task in (*workers, ticker):
                task.cancel()

    async def _work_through(self, work: Work[Item], queue: Iterator[tuple[str, Item]], bar: tqdm) -> None:
        for key, item in queue:
            try:
                dialogue = await work(item)
            except StepFailure as failure:
                self._note_failure(key, failure)
            else:
                self._failed_in_a_row = 0
                self.made[key] = dialogue
                self._journal.add(as_line(dialogue))
            bar.update()

    def _note_failure(self, key: str, failure: StepFailure) -> None:
        """Log a failed item, and give up if so many have failed in a row that the rest would fail too."""
        log.warning("%s: %s.", key, failure)
        self.failed += 1
        self._failed_in_a_row += 1
        if self._failed_in_a_row >= MAX_FAILURES_IN_A_ROW:
            message = f"{self._failed_in_a_row} dialogues in a row failed. The same command resumes."
            raise HeadwayError(message) from None

    async def _show_tokens(self, bar: tqdm) -> None:
        """Keep a count of tokens on the bar. Dialogues that advance together all end late, so it would stand still."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_TOKEN_COUNTS)
            bar.set_postfix(self.tokens(), refresh=False)
            bar.update(0)


def _refuse_other_dialogues(out: Path, done: Mapping[str, Dialogue], items: Mapping[str, object]) -> None:
    others = [key for key in done if key not in items]
    if others:
        raise HeadwayError(
            f"{out} holds {len(others)} dialogues that this command does not ask for, such as {others[0]} at "
            f"{done[others[0]].origin}: the input has changed, or --skip or --limit leaves them out. "
            "Choose another file to write or, to have edited dialogues made again, delete their lines."
        )


async def run_job(
    label: str,
    out: Path,
    settings: dict[str, Any],
    items: Mapping[str, Item],
    key_of: Callable[[Dialogue], str],
    start: Callable[[], Work[Item]],
    backends: Backends,
    dataset: bool = True,
) -> JobResult:
    """Make a dialogue of each item that `out` lacks, and append it there. An item that fails is logged and left out.

    Args:
        label: The job's name, which is stored with its settings and shown on the progress bar.
        out: The JSON Lines file of results.
        settings: Whatever the results depend on. If `out` was made with other settings, the job is refused.
        items: What to work on, by key.
        key_of: Gives the key of the item that a stored dialogue was made from.
        start: Loads the models, and returns the function that does one item. A finished job never calls it.
        backends: The models, whose options set the concurrency and whose tokens are counted. The endpoints that
            they expect are tried first.
        dataset: Whether `out` will later be read whole. If so, it may hold nothing but the items' dialogues.
    """
    settings_file = out.with_name(f".{out.name}.job")
    with open_journal(out, settings_file, {"job": label, **settings}, "Choose another file to write.") as journal:
        done = {key_of(dialogue): dialogue for dialogue in read_journal(out, parse_dialogue)}
        if dataset:
            _refuse_other_dialogues(out, done, items)
        missing = {key: item for key, item in items.items() if key not in done}
        work = None
        if missing:
            await backends.check_endpoints()
            work = start()
        workers = _Workers(backends, journal)  # They are made after the models have loaded, which is not timed.
        if work:
            already = len(items) - len(missing)
            with progress_bar(delay=0, desc=label, total=len(items), initial=already, unit="dialogue") as bar:
                await workers.run(work, missing, bar)

    done |= workers.made
    dialogues = {key: done[key] for key in items if key in done}
    summary = {
        "dialogues": len(dialogues),
        "new": len(missing) - workers.failed,
        "failed": workers.failed,
        **workers.tokens(),
        "seconds": workers.seconds(),
    }
    return JobResult(dialogues, summary)
