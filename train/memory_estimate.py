"""An estimate of one process's peak memory, from the model's config alone."""

import torch
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from headway.models.kernels.vocabulary_loss import CHUNK_LOGITS
from headway.models.settings import ModelSettings
from headway.train.config.settings import Recipe
from headway.train.distributed.launch import Launch
from headway.train.families import lightning_classes

# The interpreter and its libraries take this much on a CPU, and the CUDA context on a GPU.
RUNTIME_GIB = {"cpu": 0.8, "cuda": 0.5}
# A quantised weight takes four bits, and its share of its block's scale.
_QUANTIZED_BYTES = 0.52


def estimate_memory(recipe: Recipe, launch: Launch, config: PretrainedConfig, tokens: int) -> dict[str, float]:
    """Estimate what one process needs at its peak.

    Args:
        recipe: The recipe after `Launch.apply`, so that its accelerator and precision are settled.
        launch: How the run is spread over processes.
        config: The model's config.
        tokens: The number of tokens in the largest forward pass.

    Returns:
        GiB for each of "weights", "gradients", "optimiser", "activations" and "runtime".
    """
    head = lightning_classes(recipe.family).module.head
    with torch.device("meta"):
        network = head.auto_class.from_config(config)
    sizes = _model_state_bytes(recipe, launch, network)
    sizes["activations"] = _activation_bytes(recipe, config.get_text_config(), tokens)
    sizes["activations"] += _vocabulary_loss_bytes(recipe, network, tokens)
    in_gib = {name: size / 2**30 for name, size in sizes.items()}
    return in_gib | {"runtime": RUNTIME_GIB[recipe.trainer.accelerator]}


def _model_state_bytes(recipe: Recipe, launch: Launch, network: PreTrainedModel) -> dict[str, float]:
    """Return the bytes of the weights, gradients and optimiser state that stay on one process's device."""
    weights, gradients, optimizer = _unsharded_bytes(recipe, launch, network)
    # ZeRO's stages shard the optimiser state, then the gradients too, then the weights too. FSDP shards all three.
    stage = 3 if launch.strategy == "fsdp" else launch.zero_stage
    if stage >= 1:
        optimizer /= launch.processes
    if stage >= 2:
        gradients /= launch.processes
    if stage == 3:
        shard = 0 if _is_offloaded("offload_param", recipe, launch) else weights / launch.processes
        weights = min(weights, _gathered_bytes(recipe, network)) + shard
    if _is_offloaded("offload_optimizer", recipe, launch):
        optimizer = 0
    return {"weights": weights, "gradients": gradients, "optimiser": optimizer}


def _unsharded_bytes(recipe: Recipe, launch: Launch, network: PreTrainedModel) -> tuple[float, float, float]:
    """Return the bytes of the whole model's weights, gradients and optimiser state."""
    half = _is_half_precision(recipe)
    deepspeed = launch.strategy == "deepspeed"

    # These are the bytes for each trainable parameter.
    if half and deepspeed:
        weight_bytes = 2
    elif half and launch.strategy != "fsdp":
        weight_bytes = 6  # Autocast keeps a half-precision copy beside the fp32 weight.
    else:
        weight_bytes = 4
    gradient_bytes = 2.0 if half and deepspeed else 4.0
    optimizer_bytes = 0.0 if recipe.optimizer.name == "sgd" else 8.0
    if deepspeed:
        optimizer_bytes += 4  # Its optimiser keeps the fp32 weight.

    trainable, frozen, quantized = _count_parameters(recipe.model, network)
    frozen_bytes = frozen * (2 if half else 4) + quantized * _QUANTIZED_BYTES
    return frozen_bytes + trainable * weight_bytes, trainable * gradient_bytes, trainable * optimizer_bytes


def _count_parameters(settings: ModelSettings, network: PreTrainedModel) -> tuple[int, int, int]:
    """Return how many parameters are trainable, how many are frozen as they are, and how many are quantised."""
    total = _total_parameters(network)
    lora = settings.lora
    if lora is None:
        return total, 0, 0
    in_adapters = 0
    quantized = 0
    for name, layer in network.base_model.named_modules():
        if not isinstance(layer, nn.Linear | Conv1D):
            continue
        if lora.targets == "all-linear" or name.endswith(tuple(lora.targets)):
            in_adapters += lora.rank * sum(layer.weight.shape)
        if settings.quantize:
            quantized += layer.weight.numel()
    return in_adapters, total - quantized, quantized


def _gathered_bytes(recipe: Recipe, network: PreTrainedModel) -> float:
    """Return the bytes of the sharded weights that are whole at one time: the embeddings, the head and two layers."""
    embeddings = _total_parameters(network.get_input_embeddings())
    layer = _total_parameters(network) / network.config.get_text_config().num_hidden_layers
    weight_bytes = 2 if _is_half_precision(recipe) else 4
    return 2 * (embeddings + layer) * weight_bytes


def _is_offloaded(key: str, recipe: Recipe, launch: Launch) -> bool:
    """Tell whether this section of DeepSpeed's config moves its part of the state off the GPU."""
    if recipe.trainer.accelerator != "cuda":
        return False
    offload = launch.deepspeed.get("zero_optimization", {}).get(key, {})
    return offload.get("device", "none") != "none"


def _activation_bytes(recipe: Recipe, config: PretrainedConfig, tokens: int) -> float:
    """Return the bytes that the layers keep for the backward pass."""
    layers = config.num_hidden_layers
    per_layer = _activations_per_layer(recipe, config)
    if recipe.model.activation_checkpointing:
        per_token = layers * config.hidden_size + 2 * per_layer
    else:
        per_token = (layers + 1) * per_layer
    # Under half precision the mean is above two bytes, because the norms stay in fp32.
    value_bytes = 2.6 if _is_half_precision(recipe) else 4
    return tokens * per_token * value_bytes


def _activations_per_layer(recipe: Recipe, config: PretrainedConfig) -> float:
    """Return how many values one layer keeps for each token."""
    hidden = config.hidden_size
    heads = config.num_attention_heads
    inner = getattr(config, "intermediate_size", None) or 4 * hidden
    if hasattr(config, "num_key_value_heads"):
        # A Llama-like model has no dropout, and its gated MLP keeps two tensors.
        return (7 + 2 * config.num_key_value_heads / heads) * hidden + 2 * inner
    values = 11 * hidden + 2 * inner
    if recipe.trainer.accelerator != "cuda" and recipe.model.dropout != 0:
        # With dropout, attention on a CPU keeps a byte for each of its weights.
        values += heads * min(recipe.data.context_tokens, 512) / 4
    return values


def _vocabulary_loss_bytes(recipe: Recipe, network: PreTrainedModel, tokens: int) -> int:
    """Return the bytes for one chunk of logits and, if the output layer is trained, for summing its gradient."""
    output_layer = network.get_output_embeddings()
    if output_layer is None:
        return 0
    vocabulary_size = len(output_layer.weight)
    logits = min(CHUNK_LOGITS[recipe.trainer.accelerator], tokens * vocabulary_size)
    gradient_bytes = 0 if recipe.model.lora else 8 * output_layer.weight.numel()
    overwritten = recipe.trainer.accelerator == "cpu" and not _is_half_precision(recipe)
    return (4 if overwritten else 10) * logits + gradient_bytes


def _total_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _is_half_precision(recipe: Recipe) -> bool:
    return recipe.trainer.precision != "32-true"
