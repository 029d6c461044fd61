"""From a recipe to its LightningModule and data module."""

import logging
from importlib import import_module
from typing import Any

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

log = logging.getLogger(__name__)


def module_class(family: str) -> type[DialogueModule]:
    return getattr(import_module(f"headway.models.families.{family}"), f"{family.title()}Module")


def assemble(recipe: Recipe) -> tuple[DialogueModule, DialogueData[Any]]:
    """Tokenise the corpus and make the module, without loading its weights."""
    family = recipe.family
    data_class = getattr(import_module(f"headway.datamodules.families.{family}"), f"{family.title()}DataModule")
    module = module_class(family)(recipe.model, recipe.optimizer, recipe.seed)
    settings = recipe.data
    if isinstance(settings, CausalData) and settings.token_tree and not supports_trees(module.config):
        log.info("This %s model cannot read token trees, so each example runs alone.", module.config.model_type)
        settings = settings.model_copy(update={"token_tree": False})
    data = data_class(settings, module.tokenizer, max_positions(module.config), recipe.seed)
    if data.context_tokens < settings.context_tokens:
        log.info("The model has only %d positions, so data.context_tokens is lowered to that.", data.context_tokens)
    data.setup()
    return module, data


def weight_options(recipe: Recipe, launch: Launch, device: torch.device) -> dict[str, Any]:
    """How to load the weights, so that no process holds in fp32 what it will not train in fp32."""
    half = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(recipe.trainer.precision)
    options: dict[str, Any] = {"dtype": torch.float32}
    if half and (recipe.model.lora or launch.strategy == "deepspeed"):
        options["dtype"] = half
    elif launch.strategy == "fsdp" and not recipe.model.lora:
        options["dtype"] = "auto"  # as stored; each layer is widened as it is sharded
    if recipe.model.quantize:
        if not transformers.utils.is_bitsandbytes_available():
            raise HeadwayError("model.quantize needs the `qlora` extra: pip install bitsandbytes")
        options["device_map"] = {"": device}
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=options["dtype"],
        )
    return options
