"""Fitting a loaded transformers model out for training: adapters, dropout and fast paths."""

from typing import Any

from torch import nn
from transformers import PreTrainedConfig

from headway.core.errors import HeadwayError
from headway.models.kernels.lean_layers import make_layers_lean
from headway.models.kernels.linear import accelerate_linear_layers
from headway.models.settings import ModelSettings


def set_dropout(config: PreTrainedConfig, rate: float) -> None:
    numbers = (name for name, value in config.to_dict().items() if type(value) in (int, float))
    config.update({name: rate for name in numbers if "dropout" in name or name.endswith("pdrop")})


def transformer_layers(network: Any) -> list[nn.Module]:
    stacks = (module for module in network.modules() if isinstance(module, nn.ModuleList))
    return list(next(stack for stack in stacks if len(stack) == network.config.num_hidden_layers))


def add_adapters(network: Any, settings: ModelSettings, **options: Any) -> Any:
    """Put LoRA adapters into `network` itself, and return the peft wrapper that can save them."""
    from peft import LoraConfig, get_peft_model

    lora = settings.lora
    assert lora is not None
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout if settings.dropout is None else settings.dropout,
        target_modules=lora.targets,
        fan_in_fan_out=network.config.model_type == "gpt2",
        **options,
    )
    try:
        return get_peft_model(network, config)
    except ValueError as error:
        raise HeadwayError(f"model.lora.targets: {error}") from None


def tune_for_training(network: Any, settings: ModelSettings) -> None:
    for layer in network.modules():
        # In evaluation on a CPU, bitsandbytes would repack its weights into a form that has no backward.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    if settings.activation_checkpointing:
        network.gradient_checkpointing_enable({"use_reentrant": False})
    if settings.compile:
        for layer in transformer_layers(network):
            layer.compile(dynamic=True)
        return
    accelerate_linear_layers(network)
    if not settings.activation_checkpointing:  # which keeps even less
        make_layers_lean(network)
