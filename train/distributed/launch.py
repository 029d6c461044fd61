"""The bridge from `accelerate launch`. Lightning reads none of its settings, so each is translated or refused here."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch

from headway.core.errors import HeadwayError
from headway.core.files import SHIPPED
from headway.train.config.settings import Recipe, TrainerSettings
from headway.train.distributed.accelerate_options import as_variables, asked_of_accelerate, read_config
from headway.train.distributed.deepspeed_config import deepspeed_config

LightningPrecision = Literal["32-true", "bf16-mixed", "16-mixed"]

# Accelerate's name for each precision, and Lightning's.
_PRECISIONS: dict[str, LightningPrecision] = {"bf16": "bf16-mixed", "fp16": "16-mixed", "fp32": "32-true"}
_HOW_TO_LAUNCH = "Start several with `accelerate launch --multi_gpu --num_processes N` (on a CPU too)."
# Accelerate's variables, and the values of each that Headway can honour.
_HONOURED = {
    "ACCELERATE_MIXED_PRECISION": ("no", *_PRECISIONS),
    "ACCELERATE_DYNAMO_BACKEND": ("no", "inductor"),
    "ACCELERATE_USE_MEGATRON_LM": ("false",),
    "ACCELERATE_USE_PARALLELISM_CONFIG": ("false",),
    "FSDP_SHARDING_STRATEGY": ("full_shard", "shard_grad_op", "1", "2"),
    "FSDP_RESHARD_AFTER_FORWARD": ("true", "false", "full_shard", "shard_grad_op"),
    "FSDP_AUTO_WRAP_POLICY": ("transformer_based_wrap",),
    "FSDP_OFFLOAD_PARAMS": ("false",),
    "FSDP_ACTIVATION_CHECKPOINTING_OFFLOAD": ("false",),
    "FSDP_IGNORED_MODULES": ("none",),
}


@dataclass(frozen=True)
class Launch:
    """How the processes of a run were started, and what was asked of them.

    Attributes:
        strategy: How the processes share the model.
        processes: The number of processes on all nodes together.
        nodes: The number of machines, each of which runs the same number of processes.
        cpu: Whether to train on the CPU even if there is a GPU.
        precision: The precision that was asked for. None leaves it to the recipe.
        accumulation: The factor by which the recipe's batch size is multiplied.
        clipping: The largest gradient norm. None leaves it to the recipe.
        compile: Whether to compile the model, even if the recipe does not ask for that.
        activation_checkpointing: Whether to recompute activations, even if the recipe does not ask for that.
        reshard_after_forward: Whether FSDP frees a layer's whole weights between its forward and backward passes.
        deepspeed: DeepSpeed's configuration, which is empty under any other strategy.
    """

    strategy: Literal["single", "ddp", "deepspeed", "fsdp"] = "single"
    processes: int = 1
    nodes: int = 1
    cpu: bool = False
    precision: LightningPrecision | None = None
    accumulation: int = 1
    clipping: float | None = None
    compile: bool = False
    activation_checkpointing: bool = False
    reshard_after_forward: bool = True
    deepspeed: dict[str, Any] = field(default_factory=dict)

    @property
    def zero_stage(self) -> int:
        """DeepSpeed's ZeRO stage, which is 0 under any other strategy."""
        return int(self.deepspeed.get("zero_optimization", {}).get("stage", 0))

    @property
    def is_sharded(self) -> bool:
        """Whether DeepSpeed or FSDP manages the weights. Otherwise each process holds and updates all of them."""
        return self.strategy in ("deepspeed", "fsdp")

    @property
    def name(self) -> str:
        """The strategy as summaries and checkpoints record it: single, ddp, fsdp, or zero with its stage."""
        return f"zero{self.zero_stage}" if self.strategy == "deepspeed" else self.strategy

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> "Launch":
        """Return the launch that Accelerate's environment variables describe, or refuse what cannot be honoured."""
        _refuse_unsupported(variables)
        processes, nodes = _processes_and_nodes(variables)
        accumulation = _value(variables, "ACCELERATE_GRADIENT_ACCUMULATION_STEPS", default="auto")
        clipping = _value(variables, "ACCELERATE_GRADIENT_CLIPPING", default="none")
        launch = cls(
            strategy="ddp" if processes > 1 else "single",
            processes=processes,
            nodes=nodes,
            cpu=_value(variables, "ACCELERATE_USE_CPU") == "true",
            precision=_PRECISIONS.get(_value(variables, "ACCELERATE_MIXED_PRECISION")),
            accumulation=1 if accumulation == "auto" else int(accumulation),
            clipping=None if clipping in ("none", "auto") else float(clipping),
            compile=_value(variables, "ACCELERATE_DYNAMO_BACKEND") == "inductor",
            activation_checkpointing=_value(variables, "FSDP_ACTIVATION_CHECKPOINTING") == "true",
        )
        if _value(variables, "ACCELERATE_USE_DEEPSPEED") == "true":
            config, overrides = deepspeed_config(variables)
            return replace(launch, strategy="deepspeed", deepspeed=config, **overrides)
        if _value(variables, "ACCELERATE_USE_FSDP") == "true":
            return replace(launch, strategy="fsdp", reshard_after_forward=_reshards_after_forward(variables))
        return launch

    @classmethod
    def current(cls) -> "Launch":
        """Return the launch that started this process.

        Accelerate speaks to the processes that it starts through environment variables alone, and those lose three
        things that the user may have asked for. These are read from the launcher's own command line instead.
        """
        _refuse_deepspeed_launcher(os.environ)
        asked = asked_of_accelerate()
        variables = dict(os.environ)

        # Accelerate exports accumulation and clipping only under DeepSpeed.
        not_exported = {key: asked.get(key) for key in ("gradient_accumulation_steps", "gradient_clipping")}
        variables |= as_variables(not_exported)

        # It exports "no" for the precision both when the user asked for fp32 and when they asked for nothing.
        if asked.get("mixed_precision") == "no":
            variables["ACCELERATE_MIXED_PRECISION"] = "fp32"
        launch = cls.from_variables(variables)

        # Without a flag such as --multi_gpu it may silently start one process, however many were asked for.
        processes_asked = asked.get("num_processes") or 1
        if processes_asked > 1 and launch.processes == 1:
            raise HeadwayError(
                f"{processes_asked} processes were asked for, but Accelerate started one. {_HOW_TO_LAUNCH}"
            )
        nodes_asked = asked.get("num_machines") or 1
        if nodes_asked > 1 and launch.nodes == 1:
            raise HeadwayError(
                f"{nodes_asked} machines were asked for, but Accelerate started this one alone. {_HOW_TO_LAUNCH}"
            )
        return launch

    @classmethod
    def planned(cls, config_file: Path | None, processes: int | None) -> "Launch":
        """Return the launch that an Accelerate config file describes, without starting it.

        Args:
            config_file: A path, or the name of a shipped file such as `zero3`. None stands for an empty file.
            processes: The number of processes, in place of the file's.
        """
        options = read_config(_find_config(config_file)) if config_file else {}
        options["num_processes"] = processes or options.get("num_processes") or 1
        return cls.from_variables(as_variables(options))

    def apply(self, recipe: Recipe, assume_gpu: bool = False) -> Recipe:
        """Return a copy of the recipe as this launch will run it, with nothing left on `auto`.

        Args:
            recipe: The recipe as the user wrote it. A setting that contradicts the launch is refused.
            assume_gpu: Act as if this machine had a GPU with bf16, to plan a run on another machine.
        """
        recipe = recipe.model_copy(deep=True)
        self._set_devices(recipe.trainer)
        self._set_accelerator(recipe.trainer, assume_gpu)
        self._set_precision(recipe.trainer, assume_gpu)
        if recipe.model.quantize and self.is_sharded:
            raise HeadwayError("model.quantize runs on one process or with --multi_gpu, not with DeepSpeed or FSDP.")
        self._fold_accumulation_into_batch_size(recipe)
        if self.clipping is not None:
            recipe.trainer.gradient_clip_val = self.clipping
        _expand_fast_dev_run(recipe.trainer)
        if self.compile:
            recipe.model.compile = True
        recipe.model.activation_checkpointing |= self.activation_checkpointing
        return recipe

    def _set_devices(self, trainer: TrainerSettings) -> None:
        launched = {"devices": self.processes // self.nodes, "num_nodes": self.nodes}
        for key, actual in launched.items():
            wanted = getattr(trainer, key)
            if wanted not in ("auto", actual):
                raise HeadwayError(f"trainer.{key} is {wanted}, but the launch has {actual}. {_HOW_TO_LAUNCH}")
            setattr(trainer, key, actual)

    def _set_accelerator(self, trainer: TrainerSettings, assume_gpu: bool) -> None:
        gpu_allowed = trainer.accelerator != "cpu" and not self.cpu
        on_gpu = gpu_allowed and (assume_gpu or torch.cuda.is_available())
        if trainer.accelerator in ("cuda", "gpu") and not on_gpu:
            raise HeadwayError(f"trainer.accelerator is {trainer.accelerator}, but this launch has no CUDA device.")
        trainer.accelerator = "cuda" if on_gpu else "cpu"

    def _set_precision(self, trainer: TrainerSettings, assume_gpu: bool) -> None:
        """Choose the precision. The accelerator must have been chosen first."""
        on_gpu = trainer.accelerator == "cuda"
        if self.precision:
            if trainer.precision not in ("auto", self.precision):
                raise HeadwayError(
                    f"The launch asks for {self.precision}, but trainer.precision is {trainer.precision}."
                )
            trainer.precision = self.precision
        elif trainer.precision == "auto":
            has_bf16 = on_gpu and (assume_gpu or torch.cuda.is_bf16_supported(including_emulation=False))
            trainer.precision = "bf16-mixed" if has_bf16 else "32-true"
        if trainer.precision == "16-mixed" and (not on_gpu or self.strategy == "fsdp"):
            raise HeadwayError("fp16 needs a GPU, and a strategy other than FSDP. Use bf16.")

    def _fold_accumulation_into_batch_size(self, recipe: Recipe) -> None:
        """Headway splits each step into as many passes as it needs, so accumulation only means a larger step."""
        trainer = recipe.trainer
        if self.accumulation > 1 and trainer.accumulate_grad_batches not in (1, self.accumulation):
            raise HeadwayError("The launch and trainer.accumulate_grad_batches ask for different accumulation.")
        recipe.data.batch_size *= max(self.accumulation, trainer.accumulate_grad_batches)
        trainer.accumulate_grad_batches = 1


def _value(variables: Mapping[str, str], name: str, default: str = "") -> str:
    """Return a variable in lower case, since Accelerate keeps to no one case."""
    return variables.get(name, default).lower()


def _refuse_unsupported(variables: Mapping[str, str]) -> None:
    for name, honoured in _HONOURED.items():
        value = _value(variables, name)
        if name in variables and value not in honoured:
            setting = name.removeprefix("ACCELERATE_").lower()
            raise HeadwayError(f"Cannot honour the launch setting {setting}={value}. Use {' or '.join(honoured)}.")


def _refuse_deepspeed_launcher(variables: Mapping[str, str]) -> None:
    """Refuse a process that Accelerate had DeepSpeed's own launcher start, as it does by default on several nodes.

    Without a host file, that launcher has each node train alone. With one, it does not say how many nodes there are.
    Accelerate starts every other DeepSpeed run through torchrun, which marks its processes.
    """
    if _value(variables, "ACCELERATE_USE_DEEPSPEED") != "true" or "TORCHELASTIC_RUN_ID" in variables:
        return
    message = (
        "DeepSpeed's own launcher cannot join Headway's nodes into one run. Add `--deepspeed_multinode_launcher "
        "standard`, or that setting under `deepspeed_config` in the config file, and run the command on each node."
    )
    environment_file = Path(variables.get("DS_ENV_FILE", ".deepspeed_env")).resolve()
    if environment_file.is_file():
        # The user may keep lines of their own in this file, so it is made private and not deleted.
        with suppress(OSError):
            environment_file.chmod(0o600)
        message += f"\nAccelerate has copied your environment, with any tokens, to {environment_file}. Delete it."
    raise HeadwayError(message)


def _processes_and_nodes(variables: Mapping[str, str]) -> tuple[int, int]:
    processes = int(_value(variables, "WORLD_SIZE", default="1"))
    per_node = int(_value(variables, "LOCAL_WORLD_SIZE", default=str(processes)))
    if processes % per_node:
        raise HeadwayError(f"Every node must run the same number of processes: {per_node} does not divide {processes}.")
    return processes, processes // per_node


def _reshards_after_forward(variables: Mapping[str, str]) -> bool:
    """FSDP1 and FSDP2 name this choice differently, and Accelerate takes the words of either."""
    asked = {_value(variables, "FSDP_SHARDING_STRATEGY"), _value(variables, "FSDP_RESHARD_AFTER_FORWARD")}
    keep_weights_gathered = {"shard_grad_op", "2", "false"}
    return asked.isdisjoint(keep_weights_gathered)


def _find_config(config_file: Path) -> Path:
    """Return the user's file if it exists, and otherwise the shipped file of that name if there is one."""
    if config_file.exists():
        return config_file
    shipped = SHIPPED / f"accelerate/{config_file}.yaml"
    return shipped if shipped.exists() else config_file


def _expand_fast_dev_run(trainer: TrainerSettings) -> None:
    """Turn `fast_dev_run` into plain limits, which the evaluations outside Lightning's loops obey too."""
    steps = int(trainer.fast_dev_run)
    if steps:
        trainer.max_steps = steps
        trainer.limit_val_batches = steps
        trainer.limit_test_batches = steps
