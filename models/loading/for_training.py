"""Fitting a loaded transformers model out for training: adapters, dropout and fast paths."""

import re
from typing import TYPE_CHECKING, Any

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from headway.core.errors import HeadwayError
from headway.models.architectures import architecture_of, language_model_of
from headway.models.kernels.attention.encoder import accelerate_attention
from headway.models.kernels.dropout import accelerate_dropout
from headway.models.kernels.gpu.compiled_layers import compile_if_possible, keep_compiled_code
from headway.models.kernels.lean_layers import fuse_layers, recompute_gated_mlps
from headway.models.kernels.linear import accelerate_linear_layers
from headway.models.kernels.lora import accelerate_lora_layers
from headway.models.kernels.vocabulary_memory import accelerate_embeddings
from headway.models.settings import ModelSettings

if TYPE_CHECKING:
    from peft import PeftModel


def dropout_rates(config: PreTrainedConfig) -> dict[str, float]:
    """Return every dropout rate of the language model, by its name in the config."""
    numbers = {name: value for name, value in config.get_text_config().to_dict().items() if type(value) in (int, float)}
    return {name: rate for name, rate in numbers.items() if "dropout" in name or name.endswith("pdrop")}


def set_dropout(config: PreTrainedConfig, rate: float) -> None:
    """Set every dropout rate of the language model."""
    config.get_text_config().update(dict.fromkeys(dropout_rates(config), rate))


def transformer_layers(network: PreTrainedModel) -> list[nn.Module]:
    """Return the language model's layers, in order."""
    count = network.config.get_text_config().num_hidden_layers
    stacks = (module for module in language_model_of(network).modules() if isinstance(module, nn.ModuleList))
    return list(next(stack for stack in stacks if len(stack) == count))


def other_towers(network: PreTrainedModel) -> dict[str, nn.Module]:
    """Return, by name, the parts of a multimodal model that text never reaches."""
    language_model = language_model_of(network)
    if language_model is network.base_model:
        return {}
    parts = network.base_model.named_children()
    return {f"{network.base_model_prefix}.{name}": part for name, part in parts if part is not language_model}


def freeze_untrained(network: PreTrainedModel, settings: ModelSettings) -> None:
    """Freeze every weight under LoRA. Otherwise freeze those that get no gradient, for which DDP would wait forever."""
    network.requires_grad_(settings.lora is None)
    for tower in other_towers(network).values():
        tower.requires_grad_(False)


def add_adapters(network: PreTrainedModel, settings: ModelSettings, **options: Any) -> "PeftModel":
    """Put LoRA adapters into `network` itself, and return the peft wrapper that can save them.

    Args:
        options: Further arguments of `peft.LoraConfig`.
    """
    from peft import LoraConfig, PeftModel, get_peft_model

    lora = settings.lora
    assert lora is not None
    towers = "|".join(map(re.escape, other_towers(network)))
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout if settings.dropout is None else settings.dropout,
        target_modules=lora.targets,
        exclude_modules=rf"({towers})(\..*)?" if towers else None,
        fan_in_fan_out=architecture_of(network.config).transposed_weights,
        **options,
    )
    try:
        adapter = get_peft_model(network, config)
    except ValueError as error:
        raise HeadwayError(f"model.lora.targets: {error}") from None
    assert isinstance(adapter, PeftModel)
    return adapter


def resume_adapters(network: PreTrainedModel, location: str) -> "PeftModel":
    """Put a trained adapter into its base, `network`, to be trained further without dropout."""
    from peft import LoraConfig, PeftModel

    config = LoraConfig.from_pretrained(location)
    assert isinstance(config, LoraConfig)
    config.lora_dropout = 0.0
    return PeftModel.from_pretrained(network, location, is_trainable=True, config=config)


def prepare_for_training(network: PreTrainedModel, settings: ModelSettings) -> None:
    """Apply the settings that do not depend on the fast paths."""
    for layer in network.modules():
        # In evaluation on a CPU, bitsandbytes would repack its weights into a form that has no backward.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False  # type: ignore[assignment]
    if settings.activation_checkpointing:
        network.gradient_checkpointing_enable({"use_reentrant": False})
    if settings.compile is True:
        keep_compiled_code()
        for layer in transformer_layers(network):
            layer.compile(dynamic=True)


def speed_up_layers(network: PreTrainedModel, settings: ModelSettings, try_compiling: bool) -> None:
    """Fuse the layers' operations, by the compiler or by hand. The compiler cannot follow the layers made by hand."""
    if settings.compile is True:
        return
    if try_compiling:
        keep_compiled_code()
        compile_if_possible(transformer_layers(network))
        return
    accelerate_linear_layers(network)
    accelerate_lora_layers(network)
    accelerate_embeddings(network)
    accelerate_dropout(network)
    accelerate_attention(network)
    fuse_layers(network)
    if not settings.activation_checkpointing:  # That keeps even less.
        recompute_gated_mlps(network)
