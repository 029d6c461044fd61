"""The one thread on which local models compute. They take turns, and leave the event loop free."""

import asyncio
import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_THREAD = ThreadPoolExecutor(1, "models")
_PROCESS, _SOFT_PAUSE = ctypes.CDLL(None), 1


def release_workers() -> None:
    """Dismiss the OpenMP workers that this thread gained by loading a model.

    While a process has more workers than cores, they sleep between operations, and a token takes half as long again.
    """
    if hasattr(_PROCESS, "omp_pause_resource_all"):
        _PROCESS.omp_pause_resource_all(_SOFT_PAUSE)


async def on_models_thread(work: Callable[..., T], *arguments: Any) -> T:
    release_workers()
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work, *arguments)
