"""Running a long job: many dialogues at once, each stored as it ends, with progress and a count of tokens."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headway.agents.backend import Backends
from headway.agents.backends.base import StepFailure, T
from headway.core.errors import HeadwayError
from headway.core.journal import claim, open_journal, read_journal
from headway.core.progress_bars import progress_bar
from headway.datamodules.reading.jsonl import as_line, parse_dialogue
from headway.datamodules.schema import Dialogue

log = logging.getLogger(__name__)
MAX_FAILURES_RUNNING = 20
Work = Callable[[T], Awaitable[Dialogue]]


@dataclass
class Outcome:
    dialogues: dict[str, Dialogue]  # by key, in the order asked for; those that failed are missing
    summary: dict[str, Any]


async def run_job(
    label: str,
    out: Path,
    settings: dict[str, Any],
    items: Mapping[str, T],
    key_of: Callable[[Dialogue], str],
    start: Callable[[], Work[T]],
    backends: Backends,
    dataset: bool = True,
) -> Outcome:
    """Do the items that `out` lacks. `start` loads the models, so a finished job loads none.

    A `dataset` is later read whole, so it may hold nothing but the items.
    """
    claim(out.with_name(f".{out.name}.job"), {"job": label, **settings}, [out], "Choose another file to write.")
    failures: list[str] = []
    with open_journal(out) as journal:
        done = {key_of(dialogue): dialogue for dialogue in read_journal(out, parse_dialogue)}
        if dataset and (stale := [key for key in done if key not in items]):
            raise HeadwayError(
                f"{out} holds {len(stale)} dialogues that this command does not ask for, such as {stale[0]}: the input "
                "has changed, or --skip or --limit leaves them out. Choose another file to write."
            )
        missing = [key for key in items if key not in done]
        work = start() if missing else None
        queue, started, spent, running = iter(missing), time.perf_counter(), backends.tokens, 0

        def tokens() -> dict[str, int]:
            return {f"{kind}_tokens": count - spent[kind] for kind, count in backends.tokens.items()}

        async def worker(bar: Any) -> None:
            nonlocal running
            while work and (key := next(queue, None)) is not None:
                try:
                    done[key], running = await work(items[key]), 0
                    journal.add(as_line(done[key]))
                except StepFailure as failure:
                    failures.append(key)
                    log.warning("%s: %s.", key, failure)
                    if (running := running + 1) >= MAX_FAILURES_RUNNING:
                        raise HeadwayError(f"{running} dialogues in a row failed. The same command resumes.") from None
                bar.update()

        async def show_tokens(bar: Any) -> None:  # dialogues that advance together all end late
            while True:
                await asyncio.sleep(10)
                bar.set_postfix(tokens(), refresh=False)
                bar.update(0)

        with progress_bar(
            delay=0,
            desc=label,
            total=len(items),
            initial=len(items) - len(missing),
            unit="dialogue",
            disable=not missing,
        ) as bar:
            tasks = [asyncio.create_task(worker(bar)) for _ in range(backends.options.concurrency)]
            ticker = asyncio.create_task(show_tokens(bar))
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in (*tasks, ticker):
                    task.cancel()
    found = {key: done[key] for key in items if key in done}
    counts = {"dialogues": len(found), "new": len(missing) - len(failures), "failed": len(failures)}
    return Outcome(found, counts | tokens() | {"seconds": round(time.perf_counter() - started, 2)})
