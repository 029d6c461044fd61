"""Faster linear layers with the same result.

On a CPU, PyTorch sends fp32 products to MKL, which leaves the widest vector units of AMD processors idle. oneDNN, which
ships in the same wheel, uses them.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from transformers.pytorch_utils import Conv1D

from headway.models.kernels.self_check import compute_dtype

ONEDNN_MIN_ROWS = 32  # Below this, oneDNN's set-up costs more than it saves.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def onednn_pays_in_fp32(x: Tensor) -> bool:
    """Say whether oneDNN would be the faster for an fp32 product with `x`, whatever precision is in force now."""
    return _HAS_ONEDNN and x.is_cpu and x.numel() // x.shape[-1] >= ONEDNN_MIN_ROWS


def onednn_pays(x: Tensor) -> bool:
    """Say whether a product with `x` should go to oneDNN now."""
    return onednn_pays_in_fp32(x) and compute_dtype(x) == torch.float32


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias`, by the faster library. Autograd cannot follow it."""
    if onednn_pays(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


class _LinearContext(BackwardCFunction):
    """The type of what `_Linear` keeps between its two passes."""

    saved_tensors: tuple[Tensor, Tensor]  # type: ignore[assignment]
    needs_input_grad: tuple[bool, ...]  # type: ignore[assignment]
    transposed: bool


class _Linear(torch.autograd.Function):
    """A linear layer whose three products all go through `product`. A transposed weight is [input, output]."""

    @staticmethod
    def forward(ctx: _LinearContext, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        trains_weight = ctx.needs_input_grad[1]
        ctx.save_for_backward(x if trains_weight else None, weight)  # type: ignore[arg-type]
        ctx.transposed = transposed
        return product(x, weight.T if transposed else weight, bias)

    @staticmethod
    def backward(ctx: _LinearContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias, _ = ctx.needs_input_grad
        rows = gradient.flatten(0, -2)
        for_x = for_weight = for_bias = None
        if needs_x:
            for_x = product(gradient, weight if ctx.transposed else weight.T)
        if needs_weight:
            inputs = x.flatten(0, -2)
            for_weight = product(inputs.T, rows.T) if ctx.transposed else product(rows.T, inputs.T)
        if needs_bias:
            for_bias = rows.sum(0)
        return for_x, for_weight, for_bias, None


def _linear_forward(layer: nn.Linear | Conv1D, x: Tensor) -> Tensor:
    if onednn_pays(x):
        return _Linear.apply(x, layer.weight, layer.bias, isinstance(layer, Conv1D))
    return type(layer).forward(layer, x)  # type: ignore[arg-type]


def accelerate_linear_layers(network: nn.Module) -> None:
    """Give the network's plain linear layers the faster `forward`. A subclass computes otherwise."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | Conv1D) and type(layer) in (nn.Linear, Conv1D):
            layer.forward = partial(_linear_forward, layer)  # type: ignore[method-assign]
