"""Progress bars that suit both a terminal and a log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 30  # A log file keeps every redrawing of a bar, so there it is redrawn rarely.


def progress_bar(iterable: Iterable[object] | None = None, delay: float = 3, **options: Any) -> tqdm:
    """Return a tqdm bar on standard error.

    Args:
        iterable: The items to count. Without them, call the bar's `update`.
        delay: Work that ends within this many seconds shows no bar.
        **options: Further arguments for `tqdm`.
    """
    interval = _TERMINAL_SECONDS if sys.stderr.isatty() else _LOG_SECONDS
    return tqdm(iterable, delay=delay, mininterval=interval, maxinterval=2 * _LOG_SECONDS, miniters=0, **options)
