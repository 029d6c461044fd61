"""DeepSpeed ZeRO, on GPUs and on CPUs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

import deepspeed
import torch
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy, DeepSpeedStrategy
from torch import Tensor, nn

from headway.train.distributed.launch import Launch
from headway.train.distributed.strategies import WholeWeights


class Zero(WholeWeights, DeepSpeedStrategy):
    def __init__(self, launch: Launch, device: torch.device) -> None:
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # offloading then needs no compiler
            **deepcopy(launch.deepspeed),
        }
        environment = TorchElasticEnvironment()
        super().__init__(
            config=config, cluster_environment=environment, exclude_frozen_parameters=True, logging_level=logging.ERROR
        )
        self.device = device
        if device.type == "cpu":  # this op would be compiled at start-up, and works within one machine only
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

    @property
    def root_device(self) -> torch.device:
        return torch.device(self.device.type, self.device.index or 0)  # DeepSpeed wants an index, even of a CPU

    def setup_environment(self) -> None:
        DDPStrategy.setup_environment(self)  # Lightning's own refuses a CPU

    def setup_distributed(self) -> None:
        self.set_world_ranks()
        deepspeed.init_distributed(self._get_process_group_backend())

    @contextmanager
    def model_sharded_context(self) -> Iterator[None]:
        yield  # the model is loaded before, and sharded when the engine takes it

    @contextmanager
    def block_backward_sync(self) -> Iterator[None]:
        """Headway counts a step's passes, so DeepSpeed's own accumulation count stays 1 and scales nothing."""
        self.deepspeed_engine.set_gradient_accumulation_boundary(False)
        yield
        self.deepspeed_engine.set_gradient_accumulation_boundary(True)

    def lightning_module_state_dict(self) -> dict[str, Tensor]:
        return {}  # the engine saves the weights itself

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
        return {}

    def settle(self) -> None:
        if self.zero_stage_3:
            self.deepspeed_engine.empty_partition_cache()

    def shard(self, parameter: nn.Parameter) -> Tensor:
        return getattr(parameter, "ds_tensor", parameter).data

    @contextmanager
    def whole(self, parameter: nn.Parameter) -> Iterator[Tensor]:
        with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
            yield parameter.data
