"""Fitting a frozen model out for inference."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from headway.core.errors import HeadwayError
from headway.models.kernels.int8 import Int8Linear
from headway.models.kernels.lean_layers import fuse_activations

_PACKS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_USUAL_ROWS = 64
_PRODUCT_THEN_ACTIVATION = ("c_fc", "act"), ("dense", "intermediate_act_fn")  # in GPT-2, and in BERT's family
_GELUS = {"NewGELUActivation": "tanh", "GELUActivation": "none"}


class PackedLinear(nn.Module):
    """Weights laid out once as oneDNN reads them. With the few rows of a decoding step, that is most of the work."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed, self.offset = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS), bias
        self.activation: tuple[str, list[float], str] = "none", [], ""

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.offset, *self.activation)


def _fold_activations(network: nn.Module) -> None:
    """oneDNN applies a GELU to each part of a product while that is still in the cache."""
    for module in network.modules():
        for names in _PRODUCT_THEN_ACTIVATION:
            layer, activation = (getattr(module, name, None) for name in names)
            if isinstance(layer, PackedLinear) and (form := _GELUS.get(type(activation).__name__)):
                layer.activation = "gelu", [], form
                setattr(module, names[1], nn.Identity())


def prepare_for_inference(network: Any, int8: bool = False) -> None:
    """Afterwards the network can be neither trained nor saved. A classifier's small head stays exact under `int8`."""
    fuse_activations(network.requires_grad_(False))
    on_cpu = network.device.type == "cpu"
    if int8 and not (on_cpu and _PACKS):
        raise HeadwayError("--int8 runs on an x86 CPU with AVX2.")
    if not (on_cpu and _PACKS and (network.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())):
        return
    head = network.get_output_embeddings()
    for parent in [*network.base_model.modules(), network]:
        for name, layer in list(parent.named_children()):
            if type(layer) in (nn.Linear, Conv1D) and (parent is not network or layer is head):
                weight = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).detach().contiguous()
                bias = None if layer.bias is None else layer.bias.detach()
                setattr(parent, name, (Int8Linear if int8 else PackedLinear)(weight, bias))
    _fold_activations(network)
