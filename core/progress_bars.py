"""Progress bars that suit a terminal and a log file alike."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_LOG_SECONDS = 30  # a file keeps every state of a bar


def progress_bar(iterable: Iterable[Any] | None = None, delay: float = 3, **options: Any) -> tqdm:
    """Work that ends within `delay` seconds shows none."""
    seconds = 0.5 if sys.stderr.isatty() else _LOG_SECONDS
    return tqdm(iterable, delay=delay, mininterval=seconds, maxinterval=2 * _LOG_SECONDS, miniters=0, **options)
