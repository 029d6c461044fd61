"""The strategy for DeepSpeed ZeRO, on GPUs and on CPUs."""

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
from headway.train.distributed.weight_access import WeightAccess

# The launch's own configuration overrides these.
_DEFAULT_CONFIG = {
    "train_micro_batch_size_per_gpu": 1,  # DeepSpeed requires a value, although Headway makes the batches.
    "zero_allow_untested_optimizer": True,
    "zero_force_ds_cpu_optimizer": False,  # With PyTorch's optimiser, offloading needs no compiler.
}


class Zero(WeightAccess, DeepSpeedStrategy):
    """DeepSpeed's engine shards the optimiser's state (stage 1), the gradients too (2), or the weights as well (3)."""

    def __init__(self, launch: Launch, device: torch.device) -> None:
        super().__init__(
            config=_DEFAULT_CONFIG | deepcopy(launch.deepspeed),
            cluster_environment=TorchElasticEnvironment(),
            exclude_frozen_parameters=True,
            logging_level=logging.ERROR,
        )
        self.device = device
        if device.type == "cpu":
            # DeepSpeed would compile its shared-memory op at start-up, and the op works within one machine only.
            # No setting turns it off, but DeepSpeed skips an op that this table calls incompatible.
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

    @property
    def root_device(self) -> torch.device:
        """This process's device, with an index, which DeepSpeed wants even of a CPU."""
        return torch.device(self.device.type, self.device.index or 0)

    def setup_environment(self) -> None:
        """Skip `DeepSpeedStrategy`'s own method, which adds nothing to its parent's but the refusal of a CPU."""
        DDPStrategy.setup_environment(self)

    def setup_distributed(self) -> None:
        """Start DeepSpeed's communication. Lightning's own method accepts only numbered GPUs."""
        self.set_world_ranks()
        deepspeed.init_distributed(torch.distributed.get_default_backend_for_device(self.root_device))

    @contextmanager
    def model_sharded_context(self) -> Iterator[None]:
        """Do nothing, since the model is loaded beforehand and is sharded when the engine takes it."""
        yield

    @contextmanager
    def block_backward_sync(self) -> Iterator[None]:
        """Tell the engine that the backward passes inside this block are not the step's last.

        The number of passes differs from step to step, so Headway counts them. DeepSpeed's own accumulation count
        stays at 1 and scales nothing.
        """
        self.deepspeed_engine.set_gradient_accumulation_boundary(False)
        yield
        self.deepspeed_engine.set_gradient_accumulation_boundary(True)

    def lightning_module_state_dict(self) -> dict[str, Tensor]:
        """Return nothing, since the engine saves the weights itself."""
        return {}

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
        """Return nothing, since the engine saves the optimiser's state itself."""
        return {}

    def reshard(self) -> None:
        """Free the whole weights that stage 3 keeps for reuse. The lower stages do not shard the weights."""
        if self.zero_stage_3:
            self.deepspeed_engine.empty_partition_cache()

    def local_shard(self, parameter: nn.Parameter) -> Tensor:
        """Return this process's part of a parameter. Stage 3 empties the parameter and keeps that in `ds_tensor`."""
        return getattr(parameter, "ds_tensor", parameter).data

    @contextmanager
    def gathered(self, parameter: nn.Parameter) -> Iterator[Tensor]:
        """Yield the whole of a parameter. Stage 3 then shards the main process's copy of it again."""
        with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
            yield parameter.data
