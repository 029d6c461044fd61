"""Faster linear layers with the same result.

On a CPU, PyTorch sends fp32 products to MKL, which leaves the widest vector units of AMD processors idle. oneDNN, which
ships in the same wheel, uses them.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

ONEDNN_MIN_ROWS = 32  # below this its set-up costs more than it saves
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def compute_dtype(tensor: Tensor) -> torch.dtype:
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def onednn_pays_in_fp32(x: Tensor) -> bool:
    """Whatever precision `x` is computed in now."""
    return _HAS_ONEDNN and x.is_cpu and x.numel() // x.shape[-1] >= ONEDNN_MIN_ROWS


def onednn_pays(x: Tensor) -> bool:
    return onednn_pays_in_fp32(x) and compute_dtype(x) == torch.float32


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for use outside autograd."""
    if onednn_pays(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        ctx.transposed = transposed
        return product(x, weight.T if transposed else weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias, _ = ctx.needs_input_grad
        rows = gradient.flatten(0, -2)
        for_weight = None
        if needs_weight:
            left, right = (x.flatten(0, -2), rows) if ctx.transposed else (rows, x.flatten(0, -2))
            for_weight = product(left.T, right.T)
        for_x = product(gradient, weight if ctx.transposed else weight.T) if needs_x else None
        return for_x, for_weight, rows.sum(0) if needs_bias else None, None


def _linear_forward(layer: Any, x: Tensor) -> Tensor:
    if onednn_pays(x):
        return _Linear.apply(x, layer.weight, layer.bias, isinstance(layer, Conv1D))
    return type(layer).forward(layer, x)


def _lora_forward(layer: Any, x: Tensor) -> Tensor:
    """peft's, but scaling the low-rank product, which is far smaller than the output, and casting nothing."""
    if layer.disable_adapters or layer.merged or compute_dtype(x) != layer.base_layer.weight.dtype:
        return type(layer).forward(layer, x)
    low_rank = layer.lora_A["default"](layer.lora_dropout["default"](x)) * layer.scaling["default"]
    return layer.base_layer(x) + layer.lora_B["default"](low_rank)


def accelerate_linear_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) in (nn.Linear, Conv1D):
            layer.forward = partial(_linear_forward, layer)
        elif type(layer).__module__ == "peft.tuners.lora.layer" and type(layer).__name__ == "Linear":
            layer.forward = partial(_lora_forward, layer)
