"""The one thread on which local models compute. They take turns there, and leave the event loop free."""

import asyncio
import ctypes
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="models")
_PROCESS = ctypes.CDLL(None)  # This has the symbols of the loaded libraries, OpenMP's among them.
_OMP_PAUSE_SOFT = 1
_computes_here = ContextVar("computes_here", default=False)


def release_workers() -> None:
    """Dismiss the OpenMP workers that this thread gained by loading a model.

    While a process has more workers than cores, they sleep between operations, and a token takes half as long again.
    """
    if hasattr(_PROCESS, "omp_pause_resource_all"):
        _PROCESS.omp_pause_resource_all(_OMP_PAUSE_SOFT)


@contextmanager
def computing_here() -> Iterator[None]:
    """Make the event loop's own thread the models' thread, for this task and for those that it starts in the block.

    That suits a batch job, which has nobody else to answer meanwhile. It spares each pass two changes of thread, and
    keeps what a trainer has set for its thread, such as the device and autocast.
    """
    token = _computes_here.set(True)
    try:
        yield
    finally:
        _computes_here.reset(token)


async def on_models_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call `work(*arguments)` on the models' thread, after the work that is already waiting, and return its result."""
    if _computes_here.get():
        return work(*arguments)
    release_workers()
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work, *arguments)
