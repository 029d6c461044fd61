"""What the user asked of Accelerate, on its command line or in a config file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from headway.core.errors import HeadwayError
from headway.core.yaml_entries import read_yaml

# The environment variable in which Accelerate passes each option on. FSDP's are the options' names in capitals.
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
    """Return an Accelerate config file's options, with those of its DeepSpeed and FSDP sections at the top level."""
    config = read_yaml(file)
    if not isinstance(config, dict) or "distributed_type" not in config:
        raise HeadwayError(f"{file} is not an Accelerate config file: it has no distributed_type.")
    options = dict(config)
    for section in ("deepspeed_config", "fsdp_config"):
        options |= config.get(section) or {}
    if options.get("mixed_precision") is False:  # YAML reads a bare `no` as false.
        options["mixed_precision"] = "no"
    return options


def as_variables(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the environment variables that Accelerate sets for these options."""
    fsdp_names = {key: key.upper() for key in options if key.startswith("fsdp_")}
    variables = {}
    for key, name in (_VARIABLES | fsdp_names).items():
        if options.get(key) is not None:
            variables[name] = str(options[key])
    if options.get("distributed_type") in ("DEEPSPEED", "FSDP"):
        variables[f"ACCELERATE_USE_{options['distributed_type']}"] = "true"
    return variables


def asked_of_accelerate() -> dict[str, Any]:
    """Return the options of the `accelerate launch` that started this process, or nothing if none did.

    Accelerate talks to the processes that it starts only through environment variables, and leaves some options out of
    them. So that none is silently ignored, the parent's command line is read again with Accelerate's own parser.
    """
    try:
        parent_command = psutil.Process(os.getppid()).cmdline()
    except psutil.Error:
        return {}
    arguments = _launch_arguments(parent_command)
    if arguments is None:
        return {}
    from accelerate.commands.config import default_config_file
    from accelerate.commands.launch import launch_command_parser

    flags = launch_command_parser().parse_args(arguments)
    config_file = Path(flags.config_file or default_config_file)
    from_file = read_config(config_file) if config_file.is_file() else {}
    from_flags = {key: value for key, value in vars(flags).items() if value is not None}
    return from_file | from_flags


def _launch_arguments(command: Sequence[str]) -> Sequence[str] | None:
    """Return the words after `accelerate launch`, in any of its spellings, or None for another command."""
    for index, word in enumerate(command):
        if word.endswith(("accelerate-launch", "accelerate.commands.launch")):
            return command[index + 1 :]
    for index, word in enumerate(command):
        if word == "launch" and "accelerate" in command[index - 1]:
            return command[index + 1 :]
    return None
