"""Measuring memory, and keeping a CPU run's near what it uses: tensors of ever-changing sizes fragment the heap."""

import ctypes
import os
import resource
import sys
from typing import Any

_C_LIBRARY = ctypes.CDLL(None)


def tune_allocation() -> None:
    """Must run before torch is imported."""
    if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # far fewer page faults
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # a kernel for each shape of product
        os.environ.setdefault(cache, "256")


def release_free_memory() -> None:
    if hasattr(_C_LIBRARY, "malloc_trim"):  # glibc
        _C_LIBRARY.malloc_trim(0)


def peak_memory_gib(device: Any) -> float:
    if device.type == "cuda":
        import torch

        return torch.cuda.max_memory_allocated(device) / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)
