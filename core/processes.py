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


def on_main(action: Callable[[], T]) -> T:
    """Run `action` on the main process only, and return its result on every process.

    If it raises a `HeadwayError`, every process raises that error, so that none is left waiting.
    """
    result: T | HeadwayError | None = None
    if not distributed.is_initialized() or distributed.get_rank() == 0:
        try:
            result = action()
        except HeadwayError as error:
            result = error
    main_result = gather_objects(result)[0]
    if isinstance(main_result, HeadwayError):
        raise main_result
    return cast(T, main_result)


def select_local_gpu() -> None:
    """Make the device "cuda" mean this process's own GPU, when `accelerate launch` started several processes."""
    if torch.cuda.is_available():
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
