"""What the user asked of Accelerate, on its command line or in a config file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import yaml

from headway.core.errors import HeadwayError
from headway.core.files import read_text

_VARIABLES = {
    "num_processes": "WORLD_SIZE",
    "use_cpu": "ACCELERATE_USE_CPU",
    "mixed_precision": "ACCELERATE_MIXED_PRECISION",
    "gradient_accumulation_steps": "ACCELERATE_GRADIENT_ACCUMULATION_STEPS",
    "gradient_clipping": "ACCELERATE_GRADIENT_CLIPPING",
    "deepspeed_config_file": "ACCELERATE_DEEPSPEED_CONFIG_FILE",
    "zero_stage": "ACCELERATE_DEEPSPEED_ZERO_STAGE",
    "offload_optimizer_device": "ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE",
    "offload_param_device": "ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE",
}


def read_config(file: Path) -> dict[str, Any]:
    """An Accelerate config file's options, with its sections flattened."""
    try:
        config = yaml.safe_load(read_text(file))
    except yaml.YAMLError as error:
        raise HeadwayError(f"{file}: invalid YAML: {error}") from None
    if not isinstance(config, dict) or "distributed_type" not in config:
        raise HeadwayError(f"{file} is not an Accelerate config file: it has no distributed_type.")
    options = config | (config.get("deepspeed_config") or {}) | (config.get("fsdp_config") or {})
    return options | ({"mixed_precision": "no"} if options.get("mixed_precision") is False else {})


def as_variables(options: Mapping[str, Any]) -> dict[str, str]:
    """The variables that Accelerate sets for these options."""
    names = _VARIABLES | {key: key.upper() for key in options if key.startswith("fsdp_")}
    variables = {name: str(options[key]) for key, name in names.items() if options.get(key) is not None}
    if options.get("distributed_type") in ("DEEPSPEED", "FSDP"):
        variables[f"ACCELERATE_USE_{options['distributed_type']}"] = "true"
    return variables


def asked_of_accelerate() -> dict[str, Any]:
    """What the user asked of the `accelerate launch` that is this process's parent; it does not pass all of it on."""
    try:
        words = psutil.Process(os.getppid()).cmdline()
    except psutil.Error:
        return {}
    starts = [
        i + 1 for i, word in enumerate(words) if word.endswith(("accelerate-launch", "accelerate.commands.launch"))
    ]
    starts += [i + 1 for i, word in enumerate(words) if word == "launch" and "accelerate" in words[i - 1]]
    if not starts:
        return {}
    from accelerate.commands.config import default_config_file
    from accelerate.commands.launch import launch_command_parser

    flags = launch_command_parser().parse_args(words[starts[0] :])
    file = Path(flags.config_file or default_config_file)
    return (read_config(file) if file.is_file() else {}) | {k: v for k, v in vars(flags).items() if v is not None}
