"""DeepSpeed's configuration, from Accelerate's flags or the user's own JSON."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import read_json

_SET_BY_THE_RECIPE = {
    "optimizer": "optimizer.*",
    "scheduler": "optimizer.schedule and optimizer.warmup",
    "train_batch_size": "data.batch_size",
    "train_micro_batch_size_per_gpu": "data.batch_tokens",
    "activation_checkpointing": "model.activation_checkpointing",
}


def _without_auto(config: dict[str, Any]) -> dict[str, Any]:
    return {k: _without_auto(v) if isinstance(v, dict) else v for k, v in config.items() if v != "auto"}


def _from_flags(variables: Mapping[str, str]) -> dict[str, Any]:
    zero: dict[str, Any] = {"stage": int(variables.get("ACCELERATE_DEEPSPEED_ZERO_STAGE", 2))}
    for part, least_stage in (("optimizer", 1), ("param", 3)):
        device = variables.get(f"ACCELERATE_DEEPSPEED_OFFLOAD_{part.upper()}_DEVICE", "none").lower()
        if device == "none":
            continue
        if device != "cpu":
            raise HeadwayError(f"Offloading to {device} needs its path, so set it in a --deepspeed_config_file.")
        if zero["stage"] < least_stage:
            raise HeadwayError(f"offload_{part}_device needs ZeRO stage {least_stage} or above.")
        zero[f"offload_{part}"] = {"device": device}
    return {"zero_optimization": zero}


def deepspeed_config(variables: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the configuration, and the settings taken out of it that belong to the launch as a whole."""
    file = variables.get("ACCELERATE_DEEPSPEED_CONFIG_FILE", "none")
    config = _from_flags(variables) if file.lower() == "none" else _without_auto(read_json(Path(file)))
    for key, instead in _SET_BY_THE_RECIPE.items():
        if key in config:
            raise HeadwayError(f"{file}: remove '{key}', or make it \"auto\". The recipe sets this with {instead}.")
    taken: dict[str, Any] = {}
    for key, name in (("gradient_accumulation_steps", "accumulation"), ("gradient_clipping", "clipping")):
        if key in config:
            taken[name] = config.pop(key)
    for key, precision in (("bf16", "bf16-mixed"), ("fp16", "16-mixed")):
        if config.get(key, {}).get("enabled"):
            taken["precision"] = precision
        else:
            config.pop(key, None)  # Lightning writes the section only if it is absent
    return config, taken
