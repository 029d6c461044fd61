"""DeepSpeed's configuration, from Accelerate's flags or the user's own JSON file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

from headway.core.errors import HeadwayError
from headway.core.files import read_json

# DeepSpeed's keys that a user's file may not set, and the recipe's settings that take their place.
_SET_BY_THE_RECIPE = {
    "optimizer": "optimizer.*",
    "scheduler": "optimizer.schedule and optimizer.warmup",
    "train_batch_size": "data.batch_size",
    "train_micro_batch_size_per_gpu": "data.batch_tokens",
    "activation_checkpointing": "model.activation_checkpointing",
}
_LOWEST_STAGE_TO_OFFLOAD = {"optimizer": 1, "param": 3}


class LaunchOverrides(TypedDict, total=False):
    """The fields of a `Launch` that a DeepSpeed configuration sets. They take precedence over Accelerate's flags."""

    accumulation: int
    clipping: float | None
    precision: Literal["bf16-mixed", "16-mixed"]


def deepspeed_config(variables: Mapping[str, str]) -> tuple[dict[str, Any], LaunchOverrides]:
    """Read DeepSpeed's configuration from the environment variables that Accelerate sets.

    Returns:
        The configuration for DeepSpeed's engine, and the settings found in it that belong to the launch as a whole.
    """
    file = variables.get("ACCELERATE_DEEPSPEED_CONFIG_FILE", "none")
    config = _from_flags(variables) if file.lower() == "none" else _from_file(file)
    overrides = _take_overrides(config)
    return config, overrides


def _from_flags(variables: Mapping[str, str]) -> dict[str, Any]:
    stage = int(variables.get("ACCELERATE_DEEPSPEED_ZERO_STAGE", 2))
    zero: dict[str, Any] = {"stage": stage}
    for part, lowest_stage in _LOWEST_STAGE_TO_OFFLOAD.items():
        device = variables.get(f"ACCELERATE_DEEPSPEED_OFFLOAD_{part.upper()}_DEVICE", "none").lower()
        if device == "none":
            continue
        if device != "cpu":
            raise HeadwayError(f"Offloading to {device} needs its path, so set it in a --deepspeed_config_file.")
        if stage < lowest_stage:
            raise HeadwayError(f"offload_{part}_device needs ZeRO stage {lowest_stage} or above.")
        zero[f"offload_{part}"] = {"device": device}
    return {"zero_optimization": zero}


def _from_file(file: str) -> dict[str, Any]:
    config = _without_auto(read_json(Path(file)))
    for key, instead in _SET_BY_THE_RECIPE.items():
        if key in config:
            raise HeadwayError(f"{file}: remove '{key}', or make it \"auto\". The recipe sets this with {instead}.")
    return config


def _without_auto(config: dict[str, Any]) -> dict[str, Any]:
    """Drop every "auto", at any depth. Files written for Accelerate leave such values to the training program."""
    kept = {}
    for key, value in config.items():
        if isinstance(value, dict):
            kept[key] = _without_auto(value)
        elif value != "auto":
            kept[key] = value
    return kept


def _take_overrides(config: dict[str, Any]) -> LaunchOverrides:
    """Move accumulation and clipping out of `config`, and note which half precision it turns on."""
    overrides: LaunchOverrides = {}
    if "gradient_accumulation_steps" in config:
        overrides["accumulation"] = config.pop("gradient_accumulation_steps")
    if "gradient_clipping" in config:
        overrides["clipping"] = config.pop("gradient_clipping")
    for section in ("bf16", "fp16"):
        if config.get(section, {}).get("enabled"):
            overrides["precision"] = "bf16-mixed" if section == "bf16" else "16-mixed"
        else:
            # Lightning writes the section for the trainer's precision only if that section is absent.
            config.pop(section, None)
    return overrides
