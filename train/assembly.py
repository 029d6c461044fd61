"""From a recipe to its Lightning module and data module, and the options with which its weights are loaded."""

import logging
from typing import Any, Literal

import torch
import transformers

from headway.core.errors import HeadwayError
from headway.datamodules.families.base import DialogueData
from headway.datamodules.settings import CausalData
from headway.models.families.base import DialogueModule
from headway.models.kernels.tree_attention import supports_trees
from headway.models.loading.pretrained import max_positions
from headway.train.config.settings import Recipe
from headway.train.distributed.launch import Launch
from headway.train.families import lightning_classes

log = logging.getLogger(__name__)
_HALF_DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def assemble(recipe: Recipe) -> tuple[DialogueModule, DialogueData[Any]]:
    """Make the recipe's module, without loading its weights, and its data module, with the corpus tokenised."""
    classes = lightning_classes(recipe.family)
    module = classes.module(recipe.model, recipe.optimizer, recipe.seed)
    settings = recipe.data
    wants_trees = isinstance(settings, CausalData) and settings.token_tree
    if wants_trees and not supports_trees(module.config):
        log.info("This %s model cannot read token trees, so each example runs alone.", module.config.model_type)
        settings = settings.model_copy(update={"token_tree": False})
    data = classes.data_module(settings, module.tokenizer, max_positions(module.config), recipe.seed)
    if data.context_tokens < settings.context_tokens:
        log.info("The model has only %d positions, so data.context_tokens is lowered to that.", data.context_tokens)
    data.setup()
    return module, data


def weight_options(recipe: Recipe, launch: Launch, device: torch.device) -> dict[str, Any]:
    """Return the keyword arguments for the module's `load_network`: the weights' dtype, and any quantisation."""
    dtype = _loading_dtype(recipe, launch)
    if not recipe.model.quantize:
        return {"dtype": dtype}
    if not transformers.utils.is_bitsandbytes_available():
        raise HeadwayError("model.quantize needs the `qlora` extra: pip install bitsandbytes")
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    return {"dtype": dtype, "device_map": {"": device}, "quantization_config": quantization}


def _loading_dtype(recipe: Recipe, launch: Launch) -> torch.dtype | Literal["auto"]:
    """Choose the dtype so that no process holds in fp32 what it will not train in fp32."""
    half = _HALF_DTYPES.get(recipe.trainer.precision)
    if half and (recipe.model.lora or launch.strategy == "deepspeed"):
        return half
    if launch.strategy == "fsdp" and not recipe.model.lora:
        return "auto"  # The weights load as they are stored, and each layer is widened as it is sharded.
    return torch.float32
