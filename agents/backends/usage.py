"""Counting the tokens that one piece of work uses, such as a turn, while other work shares its back ends."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_open_counts: ContextVar[tuple[Counter[str], ...]] = ContextVar("open_counts", default=())


@contextmanager
def counting_tokens() -> Iterator[Counter[str]]:
    """Yield the "prompt" and "completion" tokens of the chat models' answers that this task asks for in the block.

    Each answer is added as it ends. Those of the tasks that the block starts count too, even if they end after it,
    as a turn's memory update does. Blocks may be nested.

    Example:
        with counting_tokens() as tokens:
            await conversation.reply("Hello.")
        print(tokens["prompt"], tokens["completion"])
    """
    count: Counter[str] = Counter(prompt=0, completion=0)
    earlier = _open_counts.set((*_open_counts.get(), count))
    try:
        yield count
    finally:
        _open_counts.reset(earlier)


def open_counts() -> tuple[Counter[str], ...]:
    """Return the counts of all the `counting_tokens` blocks that the caller is in."""
    return _open_counts.get()
