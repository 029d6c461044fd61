"""Measuring memory, and keeping the memory that a CPU run holds close to what it uses.

Dialogues differ in length, so tensors keep changing size, and that fragments the heap.
"""

import ctypes
import os
import resource
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_C_LIBRARY = ctypes.CDLL(None)


def tune_allocation() -> None:
    """Set the environment variables that govern torch's memory on a CPU. Call this before torch is imported."""
    if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        # Huge pages cause far fewer page faults.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # These caches keep a kernel for each shape of matrix product, and the shapes keep changing.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "256")


def release_free_memory() -> None:
    """Return the heap's free pages to the operating system. Only glibc can, so elsewhere this does nothing."""
    if hasattr(_C_LIBRARY, "malloc_trim"):
        _C_LIBRARY.malloc_trim(0)


def peak_memory_gib(device: "torch.device") -> float:
    """Return this process's peak memory in GiB: what torch allocated on a GPU, or else the resident memory."""
    if device.type == "cuda":
        import torch

        return torch.cuda.max_memory_allocated(device) / 2**30
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    units_per_gib = 2**30 if sys.platform == "darwin" else 2**20  # macOS counts in bytes, and Linux in KiB.
    return peak / units_per_gib
