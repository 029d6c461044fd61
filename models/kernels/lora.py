"""A faster LoRA layer with the same result as peft's."""

from functools import partial
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from headway.models.kernels.linear import onednn_pays, product
from headway.models.kernels.self_check import compute_dtype

if TYPE_CHECKING:
    from peft.tuners.lora import Linear as LoraLinear


class _AdaptedContext(BackwardCFunction):
    """The type of what `_Adapted` keeps between its two passes."""

    saved_tensors: tuple[Tensor, Tensor, Tensor, Tensor, Tensor]  # type: ignore[assignment]
    needs_input_grad: tuple[bool, ...]  # type: ignore[assignment]
    scale: float


class _Adapted(torch.autograd.Function):
    """A frozen linear layer and its adapter, which adds its part in place and so makes no wide tensor of its own.

    `weight` is [output, input], `down` is [rank, input] and `up` is [output, rank].
    """

    @staticmethod
    def forward(
        ctx: _AdaptedContext, x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: float
    ) -> Tensor:
        low_rank = product(x.flatten(0, -2), down).mul_(scale)
        output = product(x, weight, bias)
        output.view(len(low_rank), -1).addmm_(low_rank, up.T)
        ctx.save_for_backward(x, weight, down, up, low_rank)
        ctx.scale = scale
        return output

    @staticmethod
    def backward(ctx: _AdaptedContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, down, up, low_rank = ctx.saved_tensors
        rows = gradient.flatten(0, -2)
        for_low_rank = product(rows, up.T).mul_(ctx.scale)
        for_x = None
        if ctx.needs_input_grad[0]:
            for_x = product(rows, weight.T).addmm_(for_low_rank, down).view_as(x)
        for_down = for_low_rank.T @ x.flatten(0, -2)
        for_up = (low_rank.T @ rows).T
        return for_x, None, None, for_down, for_up, None


def _can_add_in_place(layer: "LoraLinear", x: Tensor) -> bool:
    base = layer.base_layer
    has_dropout = layer.training and isinstance(layer.lora_dropout["default"], nn.Dropout)
    is_sharded = hasattr(base.weight, "ds_id")  # ZeRO-3 gathers a weight only when its own module is called.
    return onednn_pays(x) and type(base) is nn.Linear and not (has_dropout or is_sharded or layer.lora_bias["default"])


def _lora_forward(layer: "LoraLinear", x: Tensor) -> Tensor:
    """Compute as peft does, but scale the low-rank product, which is far smaller than the output, and cast nothing."""
    base = layer.base_layer
    is_plain = not (layer.disable_adapters or layer.merged or layer.lora_variant)  # DoRA is such a variant.
    if not is_plain or compute_dtype(x) != base.weight.dtype:
        return type(layer).forward(layer, x)
    down = layer.lora_A["default"]
    up = layer.lora_B["default"]
    scale = layer.scaling["default"]
    if _can_add_in_place(layer, x):
        return _Adapted.apply(x, base.weight, base.bias, down.weight, up.weight, scale)
    low_rank = down(layer.lora_dropout["default"](x)) * scale
    return base(x) + up(low_rank)


def accelerate_lora_layers(network: nn.Module) -> None:
    """Give the network's LoRA layers the faster `forward`."""
    for layer in network.modules():
        kind = type(layer)
        if (kind.__module__, kind.__name__) == ("peft.tuners.lora.layer", "Linear"):  # peft is slow to import.
            layer.forward = partial(_lora_forward, cast("LoraLinear", layer))
