"""Joining the processes of a distributed run, and sharing Python values among them.

Every function here also works in a process that runs alone.
"""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

import torch
from torch import distributed

from headway.core.errors import HeadwayError

T = TypeVar("T")


@contextmanager
def process_group(device: torch.device, wanted: bool) -> Iterator[None]:
    """Join the default process group for the length of the block, if that is `wanted` and not yet done."""
    if not wanted or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(distributed.get_default_backend_for_device(device))
    # There is no `finally` here on purpose: after a failure, waiting for the other processes could hang.
    yield
    # Wrappers that still hold the group must be freed first, or its threads outlive the interpreter.
    gc.collect()
    distributed.barrier()
    distributed.destroy_process_group()


def gather_objects(value: T) -> list[T]:
    """Return every process's value, in rank order. Every process must call this."""
    if not distributed.is_initialized():
        return [value]
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return cast(list[T], values)


def on_each(action: Callable[[], T]) -> list[T]:
    """Run `action` on every process, and return all their results, in rank order, on every process.

    If it raises a `HeadwayError` on any, every process raises that error, so that none is left waiting.
    """
    own: T | HeadwayError
    try:
        own = action()
    except HeadwayError as error:
        own = error
    results = gather_objects(own)
    for result in results:
        if isinstance(result, HeadwayError):
            raise result
    return cast(list[T], results)


def on_main(action: Callable[[], T]) -> T:
    """Run `action` on the main process only. Its result, or its `HeadwayError`, is that of every process."""
    is_main = not distributed.is_initialized() or distributed.get_rank() == 0
    return cast(T, on_each(action if is_main else lambda: None)[0])


def select_local_gpu() -> None:
    """Make the device "cuda" mean this process's own GPU, when `accelerate launch` started several processes."""
    if torch.cuda.is_available():
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
