"""From a recipe to its Lightning module and data module, and the options with which its weights are loaded."""

import logging
from typing import Any, Literal

import torch
import transformers

from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.families.base import DialogueData
from headway.datamodules.families.planner import PlannerDataModule
from headway.datamodules.settings import CausalData
from headway.datamodules.text.chat_format import SYSTEM_PROMPT_FILE
from headway.models.architectures import long_rope_threshold, max_positions
from headway.models.families.base import DialogueModule
from headway.models.families.causal import CausalModule
from headway.models.loading.from_scratch import new_model
from headway.models.loading.location import locate, locate_start, read_info
from headway.models.settings import ModelSettings
from headway.train.config.settings import Recipe, limited
from headway.train.distributed.launch import Launch
from headway.train.families import lightning_classes

log = logging.getLogger(__name__)
_HALF_DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def assemble(recipe: Recipe) -> tuple[DialogueModule, DialogueData[Any]]:
    """Make the recipe's module, without loading its weights, and its data module, with the corpus tokenised."""
    classes = lightning_classes(recipe.family)
    module = classes.module(_starting_model(recipe), recipe.optimizer, recipe.seed)
    settings = recipe.data
    wants_trees = isinstance(settings, CausalData) and settings.token_tree
    if wants_trees and isinstance(module, CausalModule) and not module.reads_trees:
        if module.fast_paths:
            log.info("This %s model cannot read token trees, so each example runs alone.", module.config.model_type)
        settings = settings.model_copy(update={"token_tree": False})
    positions = max_positions(module.config)
    long_from = long_rope_threshold(module.config)
    data = classes.data_module(settings, module.tokenizer, positions, recipe.seed, long_from, **recipe.data_options())
    if data.context_tokens < settings.context_tokens:
        log.info("The model has only %d positions, so data.context_tokens is lowered to that.", data.context_tokens)
    data.setup()
    if isinstance(data, PlannerDataModule):
        _warn_of_dropped_prompt(recipe.model.pretrained, data)
    return module, data


def _warn_of_dropped_prompt(start: str, data: PlannerDataModule) -> None:
    """A model does not pass its system prompt on, and the user may well expect that it does."""
    if read_info(locate(start)).get("has_system_prompt") and not data.trained_task().system_prompt:
        log.warning(
            "%s was tuned with a system prompt, which the new model will not have. To keep it, give the text of that "
            "model's %s as --data.system_prompt.",
            start,
            SYSTEM_PROMPT_FILE,
        )


def _starting_model(recipe: Recipe) -> ModelSettings:
    """Return the recipe's `model` section. If it starts from scratch, the new model is made and named in it."""
    settings = recipe.model
    if locate_start(settings.pretrained):
        return settings
    if recipe.family != "generator" or settings.lora:
        raise HeadwayError(f"Only a generator, without model.lora, can start from {settings.pretrained}.")
    folder = new_model(settings.pretrained, Corpus(recipe.data.path), recipe.seed)
    return settings.model_copy(update={"pretrained": str(folder)})


def steps_per_epoch(recipe: Recipe, data: DialogueData[Any]) -> int:
    """Return how many optimiser steps an epoch has."""
    return limited(len(data.train_dataloader()), recipe.trainer.limit_train_batches)


def planned_steps(recipe: Recipe, data: DialogueData[Any]) -> int:
    """Return how many optimiser steps the run has, unless it stops early."""
    limits = (recipe.trainer.max_epochs * steps_per_epoch(recipe, data), recipe.trainer.max_steps)
    return min(limit for limit in limits if limit > 0)


def gpu_tokens(recipe: Recipe, launch: Launch, data: DialogueData[Any]) -> int:
    """Return the fewest tokens that each GPU will train on. It is 0 on a CPU, and under DeepSpeed or FSDP."""
    if recipe.trainer.accelerator != "cuda" or launch.is_sharded:
        return 0
    steps = planned_steps(recipe, data)
    if recipe.early_stopping.patience:
        steps = min(steps, (1 + recipe.early_stopping.patience) * steps_per_epoch(recipe, data))
    tokens_a_step = sum(map(len, data.all_segments("train"))) / len(data.train_dataloader())
    return int(steps * tokens_a_step / launch.processes)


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
