"""Replacing a frozen model's linear layers by ones whose weights are laid out for a CPU's products."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from headway.models.architectures import has_llama_layers
from headway.models.kernels.int8 import Int8Linear

_USUAL_ROWS = 64
# The names of a product and of the activation after it, in GPT-2 and in BERT's family.
_PRODUCT_THEN_ACTIVATION = (("c_fc", "act"), ("dense", "intermediate_act_fn"))
_GELU_FORMS = {"NewGELUActivation": "tanh", "GELUActivation": "none"}
_WITH_ONE_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))  # These are Llama's names.


class PackedLinear(nn.Module):
    """A linear layer whose weight is laid out once as oneDNN reads it.

    With the few rows of a decoding step, laying the weight out would be most of the work.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
        self.offset = bias
        self.activation: tuple[str, list[float], str] = ("none", [], "")

    def forward(self, x: Tensor) -> Tensor:
        """Take [..., input] and return [..., output]."""
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.offset, *self.activation)


class Columns(nn.Module):
    """A linear layer that was joined with others of the same input. The decoder calls `joined` once for them all."""

    def __init__(self, joined: nn.Module, columns: slice) -> None:
        super().__init__()
        self.joined = joined
        self.columns = columns

    def forward(self, x: Tensor) -> Tensor:
        """Take [..., input] and return [..., output]."""
        return self.joined(x)[..., self.columns]


Replacement = type[PackedLinear | Int8Linear]


def fold_activations(network: nn.Module) -> None:
    """Have oneDNN apply a GELU to each part of a product while that is still in the processor's cache."""
    for module in network.modules():
        for product_name, activation_name in _PRODUCT_THEN_ACTIVATION:
            layer = getattr(module, product_name, None)
            form = _GELU_FORMS.get(type(getattr(module, activation_name, None)).__name__)
            if form and isinstance(layer, PackedLinear):
                layer.activation = ("gelu", [], form)
                setattr(module, activation_name, nn.Identity())


def _join(parent: nn.Module, names: Sequence[str], replacement: Replacement) -> None:
    """Replace these children, if the parent has them, by columns of one layer."""
    layers = [layer for name in names if type(layer := getattr(parent, name, None)) is nn.Linear]
    if len(layers) < len(names):
        return
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    joined = replacement(torch.cat([layer.weight for layer in layers]), bias)
    start = 0
    for name, layer in zip(names, layers, strict=True):
        setattr(parent, name, Columns(joined, slice(start, start + layer.out_features)))
        start += layer.out_features


def replace_linear_layers(network: PreTrainedModel, replacement: Replacement, fast_paths: bool = True) -> None:
    """Replace those of the body, and a vocabulary head. A classifier's small head stays as it is.

    With `fast_paths`, the layers that take one input are joined in a model that the decoder computes directly.
    """
    head = network.get_output_embeddings()
    joins = fast_paths and head is not None and network.dtype == torch.float32 and has_llama_layers(network.config)
    # The linear layers are left out of this list, so that each one's memory is free as soon as it is replaced.
    parents = [module for module in network.base_model.modules() if not isinstance(module, nn.Linear | Conv1D)]
    for parent in [*parents, network]:
        for names in _WITH_ONE_INPUT if joins else ():
            _join(parent, names, replacement)
        for name, layer in list(parent.named_children()):
            if type(layer) not in (nn.Linear, Conv1D) or (parent is network and layer is not head):
                continue
            assert isinstance(layer, nn.Linear | Conv1D)
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            bias = None if layer.bias is None else layer.bias.detach()
            setattr(parent, name, replacement(weight.detach().contiguous(), bias))
