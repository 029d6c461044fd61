"""What the commands that ask chat models share."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable
from dataclasses import fields
from typing import Any

from headway.agents.backend import Backends, backend_identity
from headway.agents.backends.base import BackendOptions, T
from headway.agents.settings import DEFAULT_EMBEDDER, Parts
from headway.agents.synthesis.datasets import DatasetBuilder
from headway.core.console import print_json
from headway.core.errors import HeadwayError
from headway.datamodules.reading.cards import Card, read_cards
from headway.datamodules.reading.jsonl import some_dialogues
from headway.datamodules.schema import Dialogue
from headway.datamodules.tasks import load_task


def backend_options(options: Namespace) -> BackendOptions:
    given = {field.name: getattr(options, field.name, None) for field in fields(BackendOptions)}
    return BackendOptions(**{name: value for name, value in given.items() if value is not None})


def parts_of(options: Namespace) -> Parts:
    return Parts(**dict.fromkeys(options.without, False))


def in_workshop(options: Namespace, work: Callable[[DatasetBuilder], Awaitable[T]]) -> T:
    task = load_task(options.task or "support", getattr(options, "region", None))
    for model in filter(None, (getattr(options, name, None) for name in ("agent", "user", "judge", "model"))):
        backend_identity(model)  # a wrong name fails before any other model has worked

    async def main() -> T:
        async with Backends(backend_options(options)) as backends:
            return await work(DatasetBuilder(backends, task, getattr(options, "embedder", None) or DEFAULT_EMBEDDER))

    return asyncio.run(main())


def chosen_cards(options: Namespace, leaked: tuple[str, ...] = ()) -> list[Card]:
    cards = read_cards(options.cards, [*options.without_source, *leaked])
    if len(cards) <= options.skip:
        raise HeadwayError(f"--skip {options.skip} leaves none of the {len(cards)} cards.")
    return cards[options.skip :][: options.limit]


def chosen_dialogues(options: Namespace) -> list[Dialogue]:
    return list(some_dialogues(options.file))[: options.limit]


def require_no_failure(failed: int) -> None:
    if failed:
        raise HeadwayError(f"{failed} failed, and nothing was stored of them. The same command tries those again.")


def finish(summary: dict[str, Any]) -> None:
    print_json(summary)
    require_no_failure(summary["failed"])
