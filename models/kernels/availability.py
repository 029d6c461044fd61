"""Which fast paths this process and this device can take."""

import logging
import os
from functools import cache
from operator import attrgetter

import psutil
import torch

log = logging.getLogger(__name__)

# A GPU is bound by kernel launches, so it gets fixed shapes and no loops. Tests add "cpu" to run that path here.
GPU_PATH_DEVICES = {"cuda"}
# PyTorch may rename these in any release. They are used only where it was built with oneDNN.
PRIVATE_CPU_OPERATORS = (
    "_softmax_backward_data",
    "ops.mkldnn._is_mkldnn_bf16_supported",
    "ops.mkldnn._linear_pointwise",
    "ops.mkldnn._reorder_linear_weight",
)


def takes_gpu_path(device: torch.device) -> bool:
    """Say whether work on this device should be laid out for a GPU."""
    return device.type in GPU_PATH_DEVICES


def missing_operators(names: tuple[str, ...]) -> list[str]:
    """Return those of the names, each a path below `torch`, that this version of PyTorch lacks."""
    missing = []
    for name in names:
        try:
            attrgetter(name)(torch)
        except AttributeError:
            missing.append(name)
    return missing


@cache
def _has_operators(names: tuple[str, ...]) -> bool:
    missing = missing_operators(names)
    if missing:
        log.warning("This version of PyTorch lacks torch.%s, so models run with stock layers.", missing[0])
    return not missing


def fast_paths_available() -> bool:
    """Say whether any fast path may run. The user can forbid them with `HEADWAY_FAST_PATHS=0`."""
    if os.environ.get("HEADWAY_FAST_PATHS", "").lower() in ("0", "false"):
        return False
    return not torch.backends.mkldnn.is_available() or _has_operators(PRIVATE_CPU_OPERATORS)


def avoid_cudnn_attention() -> None:
    """Turn cuDNN's attention off for this process, since it plans anew, and slowly, for each shape that it meets.

    A context around the forward pass would not do: activation checkpointing runs that pass again outside it.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def free_memory(device: torch.device) -> int:
    """Return the bytes that can still be allocated on a device."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]
