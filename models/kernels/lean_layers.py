"""Layers that launch fewer kernels, or keep less for the backward pass.

A tree's row is longer than any of its examples. Computing cheap activations again keeps its memory below theirs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Protocol, cast

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from transformers import PreTrainedModel

from headway.models.architectures import architecture_of
from headway.models.kernels.availability import takes_gpu_path
from headway.models.kernels.self_check import passes_once, require_close


class _GatedMlp(Protocol):
    gate_proj: nn.Module
    up_proj: nn.Module
    down_proj: nn.Module
    act_fn: nn.Module


class _RmsNorm(Protocol):
    weight: Tensor
    variance_epsilon: float


@contextmanager
def _recomputing(tensor: Tensor, compute: Callable[[], Tensor]) -> Iterator[None]:
    """Make an operation in this block that would save `tensor`, or a reshaping of it, save only its shape."""
    identity = (tensor.data_ptr(), tensor.numel(), tensor.dtype)

    def pack(saved: Tensor) -> Tensor | torch.Size:
        if (saved.data_ptr(), saved.numel(), saved.dtype) == identity and saved.is_contiguous():
            return saved.shape
        if saved.is_leaf:  # A weight must stay itself, so that ZeRO-3 can take its data away.
            return saved
        return saved.detach()

    def unpack(packed: Tensor | torch.Size) -> Tensor:
        return packed if isinstance(packed, Tensor) else compute().view(packed)

    with saved_tensors_hooks(pack, unpack):
        yield


def _gated_forward(mlp: _GatedMlp, x: Tensor) -> Tensor:
    """Compute a gated MLP, storing two of its four wide tensors."""
    gate = mlp.gate_proj(x)
    up = mlp.up_proj(x)
    kept_gate = gate.detach()
    kept_up = up.detach()
    activated = mlp.act_fn(gate)
    with _recomputing(activated, lambda: mlp.act_fn.forward(kept_gate)):
        hidden = activated * up
    with _recomputing(hidden, lambda: mlp.act_fn.forward(kept_gate).mul_(kept_up)):
        return mlp.down_proj(hidden)


def _fused_norm(norm: _RmsNorm, x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):  # The kernel sums in fp32 by itself.
        return nn.functional.rms_norm(x, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _norm_forward(norm: _RmsNorm, stock_forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Compute an RMS norm in one kernel on a GPU, where transformers launches up to eight."""

    def compare() -> None:
        with torch.no_grad():
            require_close(_fused_norm(norm, x), stock_forward(x), x.dtype)

    fusable = takes_gpu_path(x.device) and x.dtype == norm.weight.dtype
    if fusable and passes_once("the fused RMS norm", (type(norm), x.device, x.dtype), compare):
        return _fused_norm(norm, x)
    return stock_forward(x)


def fuse_layers(network: PreTrainedModel) -> None:
    """Replace GPT-2's activation and RMS norms, which transformers spells out step by step, by single operations."""
    norm_class = architecture_of(network.config).rms_norm
    for module in network.modules():
        if type(module).__name__ == "NewGELUActivation":
            module.forward = partial(nn.functional.gelu, approximate="tanh")
        elif type(module).__name__ == norm_class:
            module.forward = partial(_norm_forward, cast(_RmsNorm, module), module.forward)


def recompute_gated_mlps(network: PreTrainedModel) -> None:
    """Make each gated MLP compute its activation again in the backward pass, instead of storing it."""
    mlp_class = architecture_of(network.config).gated_mlp
    for module in network.modules():
        if type(module).__name__ == mlp_class:
            module.forward = partial(_gated_forward, cast(_GatedMlp, module))
