"""The processes of a run, and sharing plain values among them."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed

from headway.core.errors import HeadwayError

T = TypeVar("T")


@contextmanager
def process_group(device: torch.device, wanted: bool) -> Iterator[None]:
    """Join the other processes, unless the caller already has."""
    if not wanted or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(distributed.get_default_backend_for_device(device))
    yield  # after a failure there is no orderly parting: waiting for the others could hang
    gc.collect()  # wrappers that still hold the group must go first, or its threads outlive the interpreter
    distributed.barrier()
    distributed.destroy_process_group()


def gather_objects(value: T) -> list[T]:
    """Every process's value, in rank order."""
    if not distributed.is_initialized():
        return [value]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def on_main(action: Callable[[], T]) -> T:
    """Run `action` on the main process, and give every process its result or its refusal."""
    result: Any = None
    if not distributed.is_initialized() or distributed.get_rank() == 0:
        try:
            result = action()
        except HeadwayError as error:
            result = error
    result = gather_objects(result)[0]
    if isinstance(result, HeadwayError):
        raise result
    return result


def take_own_device() -> None:
    """Under `accelerate launch`, make "cuda" mean this process's GPU."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
