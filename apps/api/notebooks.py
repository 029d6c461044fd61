"""Working inside someone else's program, such as a notebook, which has an event loop and its own Ctrl-C."""

import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def run_blocking(work: Callable[[], T]) -> T:
    """Return the result of work that may start an event loop, whether or not this thread is running one.

    A thread can run only one loop, so the work then gets a thread of its own. An interrupt stops it there too.
    """
    if not _is_in_event_loop():
        return _keeping_ctrl_c(work)
    result: Future[T] = Future()

    def work_for_result() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=work_for_result, name="headway", daemon=True)
    try:
        thread.start()
        wait([result])
    except KeyboardInterrupt:
        # The work holds its folder's lock until it has stopped. A second interrupt gives up waiting for that.
        if thread.ident is not None:
            _stop(thread.ident)
            thread.join()
        raise
    return result.result()


def _is_in_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")  # It is slow to import, and no loop runs without it.
    if asyncio is None:
        return False
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _stop(thread_id: int) -> None:
    """Raise `SystemExit` in a thread. Lightning can handle a `KeyboardInterrupt` only on the main one."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), ctypes.py_object(SystemExit))


def _keeping_ctrl_c(work: Callable[[], T]) -> T:
    """Lightning turns Ctrl-C off once it has been pressed, since it expects the process to end."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        return work()
    except KeyboardInterrupt:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
        raise
