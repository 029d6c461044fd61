"""Passing a reply to whoever listens to it, so that a slow or failing listener affects no other request."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
# This is given each new piece of a reply. It is a plain function, or a coroutine function.
Listener = Callable[[str], object]

# A thread is started only when all the others are busy. The loop's own pool is so small that a few listeners fill it.
_THREADS = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="listener")


async def tell(listener: Listener, piece: str) -> None:
    """Give a listener one piece. A plain function may block, so it is called on another thread."""
    if inspect.iscoroutinefunction(listener):
        await listener(piece)
    else:
        await asyncio.get_running_loop().run_in_executor(_THREADS, listener, piece)


async def relay(write: Callable[[Callable[[str], None]], Coroutine[Any, Any, T]], listener: Listener) -> T:
    """Run `write(send)`, and return its result once the listener has been given all that it sent, in order.

    The writing never waits for the listener. If the listener raises, the writing is cancelled, and this raises too.
    """
    pieces: asyncio.Queue[str | None] = asyncio.Queue()
    writing = asyncio.create_task(write(pieces.put_nowait))
    writing.add_done_callback(lambda _: pieces.put_nowait(None))
    try:
        while (piece := await pieces.get()) is not None:
            await tell(listener, piece)
        return await writing
    finally:
        writing.cancel()
