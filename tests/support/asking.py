"""Asking a chat model from a test."""

import asyncio

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.datamodules.text.prompts import PlainPrompt

PROMPTS = [PlainPrompt("Be kind.", request=text) for text in ("Hello.", "I lost my job today.", "你好")]


def ask(model, work, **options):
    """Open a model with these options, and return what the coroutine `work(backend)` gives."""

    async def main():
        async with Backends(BackendOptions(**options)) as backends:
            return await work(backends[str(model)])

    return asyncio.run(main())
