"""The bridge from `accelerate launch`. Lightning reads none of its settings, so each is translated or refused here."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

from headway.core.errors import HeadwayError
from headway.core.files import SHIPPED
from headway.train.config.settings import Recipe
from headway.train.distributed.accelerate_options import as_variables, asked_of_accelerate, read_config
from headway.train.distributed.deepspeed_config import deepspeed_config

_PRECISIONS = {"bf16": "bf16-mixed", "fp16": "16-mixed", "fp32": "32-true"}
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
    strategy: Literal["single", "ddp", "deepspeed", "fsdp"] = "single"
    processes: int = 1
    nodes: int = 1
    cpu: bool = False
    precision: str | None = None
    accumulation: int = 1
    clipping: float | None = None
    compile: bool = False
    activation_checkpointing: bool = False
    reshard_after_forward: bool = True
    deepspeed: dict[str, Any] = field(default_factory=dict)

    @property
    def zero_stage(self) -> int:
        return int(self.deepspeed.get("zero_optimization", {}).get("stage", 0))

    @property
    def name(self) -> str:
        return f"zero{self.zero_stage}" if self.strategy == "deepspeed" else self.strategy

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> "Launch":
        def value(name: str, default: str = "") -> str:
            return variables.get(name, default).lower()

        for name, honoured in _HONOURED.items():
            if value(name, honoured[0]) not in honoured:
                setting = name.removeprefix("ACCELERATE_").lower()
                raise HeadwayError(
                    f"Cannot honour the launch setting {setting}={value(name)}. Use {' or '.join(honoured)}."
                )
        processes = int(value("WORLD_SIZE", "1"))
        per_node = int(value("LOCAL_WORLD_SIZE", str(processes)))
        if processes % per_node:
            raise HeadwayError(
                f"Every node must run the same number of processes: {per_node} does not divide {processes}."
            )
        options: dict[str, Any] = {
            "strategy": "ddp" if processes > 1 else "single",
            "precision": _PRECISIONS.get(value("ACCELERATE_MIXED_PRECISION")),
        }
        if value("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "auto") != "auto":
            options["accumulation"] = int(value("ACCELERATE_GRADIENT_ACCUMULATION_STEPS"))
        if value("ACCELERATE_GRADIENT_CLIPPING", "none") not in ("none", "auto"):
            options["clipping"] = float(value("ACCELERATE_GRADIENT_CLIPPING"))
        if value("ACCELERATE_USE_DEEPSPEED") == "true":
            config, taken = deepspeed_config(variables)
            options |= {"strategy": "deepspeed", "deepspeed": config, **taken}
        elif value("ACCELERATE_USE_FSDP") == "true":
            asked = {value("FSDP_SHARDING_STRATEGY"), value("FSDP_RESHARD_AFTER_FORWARD")}
            options |= {"strategy": "fsdp", "reshard_after_forward": asked.isdisjoint(("shard_grad_op", "2", "false"))}
        return cls(
            processes=processes,
            nodes=processes // per_node,
            cpu=value("ACCELERATE_USE_CPU") == "true",
            compile=value("ACCELERATE_DYNAMO_BACKEND") == "inductor",
            activation_checkpointing=value("FSDP_ACTIVATION_CHECKPOINTING") == "true",
            **options,
        )

    @classmethod
    def current(cls) -> "Launch":
        """The launch that started this process."""
        asked = asked_of_accelerate()
        variables = dict(os.environ)
        # Accelerate exports "no" for precision whether or not it was asked for, and these two only to DeepSpeed.
        variables |= as_variables({key: asked.get(key) for key in ("gradient_accumulation_steps", "gradient_clipping")})
        if asked.get("mixed_precision") == "no":
            variables["ACCELERATE_MIXED_PRECISION"] = "fp32"
        launch = cls.from_variables(variables)
        if (asked.get("num_processes") or 1) > 1 and launch.processes == 1:
            raise HeadwayError(
                f"{asked['num_processes']} processes were asked for, but Accelerate started one. {_HOW_TO_LAUNCH}"
            )
        return launch

    @classmethod
    def planned(cls, config_file: Path | None, processes: int | None) -> "Launch":
        """The launch that an Accelerate config file describes. A shipped one may go by its name."""
        if (
            config_file
            and not config_file.exists()
            and (shipped := SHIPPED / f"accelerate/{config_file}.yaml").exists()
        ):
            config_file = shipped
        options = read_config(config_file) if config_file else {}
        options["num_processes"] = processes or options.get("num_processes") or 1
        return cls.from_variables(as_variables(options))

    def apply(self, recipe: Recipe, assume_gpu: bool = False) -> Recipe:
        """The recipe as this launch will run it, with nothing left on `auto`."""
        recipe = recipe.model_copy(deep=True)
        trainer = recipe.trainer
        for key, actual in (("devices", self.processes // self.nodes), ("num_nodes", self.nodes)):
            if getattr(trainer, key) not in ("auto", actual):
                raise HeadwayError(
                    f"trainer.{key} is {getattr(trainer, key)}, but the launch has {actual}. {_HOW_TO_LAUNCH}"
                )
            setattr(trainer, key, actual)
        on_gpu = trainer.accelerator != "cpu" and not self.cpu and (assume_gpu or torch.cuda.is_available())
        if trainer.accelerator in ("cuda", "gpu") and not on_gpu:
            raise HeadwayError(f"trainer.accelerator is {trainer.accelerator}, but this launch has no CUDA device.")
        trainer.accelerator = "cuda" if on_gpu else "cpu"
        if self.precision and trainer.precision not in ("auto", self.precision):
            raise HeadwayError(f"The launch asks for {self.precision}, but trainer.precision is {trainer.precision}.")
        if trainer.precision == "auto":
            has_bf16 = on_gpu and (assume_gpu or torch.cuda.is_bf16_supported(including_emulation=False))
            trainer.precision = self.precision or ("bf16-mixed" if has_bf16 else "32-true")  # type: ignore[assignment]
        if trainer.precision == "16-mixed" and (not on_gpu or self.strategy == "fsdp"):
            raise HeadwayError("fp16 needs a GPU, and a strategy other than FSDP. Use bf16.")
        if recipe.model.quantize and (self.strategy in ("deepspeed", "fsdp")):
            raise HeadwayError("model.quantize runs on one process or with --multi_gpu, not with DeepSpeed or FSDP.")
        if self.accumulation > 1 and trainer.accumulate_grad_batches not in (1, self.accumulation):
            raise HeadwayError("The launch and trainer.accumulate_grad_batches ask for different accumulation.")
        recipe.data.batch_size *= max(self.accumulation, trainer.accumulate_grad_batches)
        trainer.accumulate_grad_batches = 1
        trainer.gradient_clip_val = trainer.gradient_clip_val if self.clipping is None else self.clipping
        if steps := int(trainer.fast_dev_run):
            trainer.max_steps = trainer.limit_val_batches = trainer.limit_test_batches = steps
        recipe.model.compile |= self.compile
        recipe.model.activation_checkpointing |= self.activation_checkpointing
        return recipe
