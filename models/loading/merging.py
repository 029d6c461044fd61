"""Merging an adapter into its base's weights."""

from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from headway.core.files import read_json
from headway.models.kernels.availability import fast_paths_available
from headway.models.loading.location import ADAPTER_FILE, find_file

_WEIGHTS_FILE = "adapter_model.safetensors"
_PREFIX = "base_model.model."  # peft puts this before the name of each layer.
_DOWN = ".lora_A.weight"
_UP = ".lora_B.weight"
# The settings that plain LoRA may have. If any other is on, the adapter may be a variant that merges differently.
_PLAIN_SETTINGS = set(
    "auto_mapping base_model_name_or_path bias exclude_modules fan_in_fan_out inference_mode init_lora_weights "
    "lora_alpha lora_dropout megatron_core peft_type peft_version qalora_group_size r target_modules task_type".split()
)


def merge_adapter(network: PreTrainedModel, location: str, own: bool) -> PreTrainedModel:
    """Return `network`, frozen, with the adapter added to its weights.

    If Headway trained the adapter (`own`) and it is plain LoRA, peft is not needed. Importing it and wrapping each
    layer take far longer than the sums do.
    """
    if own and fast_paths_available() and _merge_plain_lora(network, location):
        return network.requires_grad_(False)
    from peft import PeftModel

    return PeftModel.from_pretrained(network, location).merge_and_unload()


def _is_plain_lora(settings: dict[str, Any]) -> bool:
    switched_on = {name for name, value in settings.items() if value}
    kind = (settings.get("peft_type"), settings.get("init_lora_weights"), settings.get("bias"))
    return switched_on <= _PLAIN_SETTINGS and kind == ("LORA", True, "none")


def _linear_layers(network: PreTrainedModel) -> dict[str, nn.Module]:
    """Return the body's ordinary linear layers, by peft's names for them."""
    head = network.get_output_embeddings()
    return {
        _PREFIX + name: layer
        for name, layer in network.named_modules()
        if type(layer) in (nn.Linear, Conv1D) and layer is not head
    }


@torch.no_grad()
def _merge_plain_lora(network: PreTrainedModel, location: str) -> bool:
    """Add `alpha / rank * B @ A` to each adapted layer. If there is more to do than that, do nothing and say so."""
    settings_file = find_file(location, ADAPTER_FILE)
    weights_file = find_file(location, _WEIGHTS_FILE)
    if not (settings_file and weights_file):
        return False
    settings = read_json(settings_file)
    factors = load_file(weights_file)
    layers = {name: layer for name, layer in _linear_layers(network).items() if name + _DOWN in factors}
    if not _is_plain_lora(settings) or factors.keys() != {name + end for name in layers for end in (_DOWN, _UP)}:
        return False
    for name, layer in layers.items():
        weight = layer.get_parameter("weight")
        down, up = (factors[name + end].to(weight.device, torch.float32) for end in (_DOWN, _UP))
        change = (up @ down).mul_(settings["lora_alpha"] / settings["r"])
        weight.add_(change.T if isinstance(layer, Conv1D) else change)
    return True
