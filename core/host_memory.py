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
_M_TRIM_THRESHOLD = -1  # These two are the numbers of glibc's options.
_M_MMAP_THRESHOLD = -3
_LARGEST_HEAP_BLOCK = 32 * 2**20  # glibc raises its threshold as far as this by itself, as large blocks are freed.
_KEPT_BYTES = 128 * 2**20


def tune_allocation() -> None:
    """Set the environment variables that govern torch's memory on a CPU. Call this before torch is imported."""
    if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        # Huge pages cause far fewer page faults.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # These caches keep a kernel for each shape of matrix product, and the shapes keep changing.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "256")


def keep_freed_blocks() -> None:
    """Have glibc keep some freed memory for the next tensors, unless the user has tuned it.

    Otherwise each pass of a decoder gives its largest tensors back, and the next pass faults their pages in again.
    """
    if hasattr(_C_LIBRARY, "malloc_trim") and not any(name.startswith("MALLOC_") for name in os.environ):
        _C_LIBRARY.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        _C_LIBRARY.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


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
