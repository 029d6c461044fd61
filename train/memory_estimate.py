"""An estimate of one process's peak memory, from the model's config alone."""

from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from headway.models.kernels.vocabulary_loss import CHUNK_LOGITS
from headway.train.assembly import module_class
from headway.train.config.settings import Recipe
from headway.train.distributed.launch import Launch

RUNTIME_GIB = {"cpu": 0.8, "cuda": 0.5}  # the interpreter and its libraries, or the CUDA context


def _weights(recipe: Recipe, launch: Launch, network: Any, on_gpu: bool) -> dict[str, float]:
    """Bytes for the weights and for what the optimiser keeps beside them."""
    total, lora = sum(parameter.numel() for parameter in network.parameters()), recipe.model.lora
    half = recipe.trainer.precision != "32-true"
    linear = {
        name: layer.weight.shape
        for name, layer in network.base_model.named_modules()
        if isinstance(layer, nn.Linear | Conv1D)
    }
    trainable, frozen = total, 0.0
    if lora:
        adapted = (s for n, s in linear.items() if lora.targets == "all-linear" or n.endswith(tuple(lora.targets)))
        trainable = sum(lora.rank * sum(shape) for shape in adapted)
        in_four_bits = sum(shape.numel() for shape in linear.values()) if recipe.model.quantize else 0
        frozen = (total - in_four_bits) * (2 if half else 4) + in_four_bits * 0.52
    deepspeed = launch.strategy == "deepspeed"
    weights = frozen + trainable * (2 if half and deepspeed else 6 if half and launch.strategy != "fsdp" else 4)
    gradients = trainable * (2.0 if half and deepspeed else 4.0)
    optimizer = trainable * ((8.0 if recipe.optimizer.name == "adamw" else 0.0) + (4 if deepspeed else 0))
    stage = 3 if launch.strategy == "fsdp" else launch.zero_stage
    offloaded = {
        key
        for key, to in launch.deepspeed.get("zero_optimization", {}).items()
        if key.startswith("offload_") and on_gpu and to.get("device", "none") != "none"
    }
    if stage == 3:  # the embeddings, the head and two layers are whole at a time
        embeddings = network.get_input_embeddings().weight.numel()
        gathered = 2 * (embeddings + total / network.config.num_hidden_layers) * (2 if half else 4)
        weights = min(weights, gathered) + (0 if "offload_param" in offloaded else weights / launch.processes)
    return {
        "weights": weights,
        "gradients": gradients / (launch.processes if stage >= 2 else 1),
        "optimiser": 0 if "offload_optimizer" in offloaded else optimizer / (launch.processes if stage >= 1 else 1),
    }


def _activations(recipe: Recipe, config: Any, tokens: int, on_gpu: bool) -> float:
    """Bytes that one pass of `tokens` keeps for backward."""
    hidden, heads, layers = config.hidden_size, config.num_attention_heads, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None) or 4 * hidden
    if hasattr(config, "num_key_value_heads"):  # Llama-like: no dropout, and a gated MLP that keeps two tensors
        per_layer = (7 + 2 * config.num_key_value_heads / heads) * hidden + 2 * inner
    else:
        per_layer = 11 * hidden + 2 * inner
        if not on_gpu and recipe.model.dropout != 0:  # with dropout, the CPU's attention keeps its weights
            per_layer += 3 * heads * min(recipe.data.context_tokens, 512)
    kept = layers * hidden + 2 * per_layer if recipe.model.activation_checkpointing else (layers + 1) * per_layer
    return tokens * kept * (4 if recipe.trainer.precision == "32-true" else 2.6)  # norms stay in fp32


def estimate_memory(recipe: Recipe, launch: Launch, config: Any, tokens: int) -> dict[str, float]:
    """GiB by use, for a largest pass of `tokens`. The recipe's accelerator and precision must be settled."""
    device = recipe.trainer.accelerator
    with torch.device("meta"):
        network = module_class(recipe.family).head.auto_class.from_config(config)
    parts = _weights(recipe, launch, network, device == "cuda")
    parts["activations"] = _activations(recipe, config, tokens, device == "cuda")
    if (head := network.get_output_embeddings()) is not None:
        logits = min(CHUNK_LOGITS[device], tokens * len(head.weight))
        parts["activations"] += 10 * logits + (0 if recipe.model.lora else 8 * head.weight.numel())
    return {name: size / 2**30 for name, size in parts.items()} | {"runtime": RUNTIME_GIB[device]}
