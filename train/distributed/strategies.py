"""Choosing the Lightning strategy for a launch."""

import torch
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from headway.core.errors import HeadwayError
from headway.train.distributed.launch import Launch
from headway.train.distributed.weight_access import WeightAccess


class Single(WeightAccess, SingleDeviceStrategy):
    """One process trains on one device."""


class Replicated(WeightAccess, DDPStrategy):
    """Every process holds the whole model, and PyTorch's DDP averages their gradients."""


def make_strategy(launch: Launch, device: torch.device) -> WeightAccess:
    """Return the strategy that carries out `launch`, for a process that works on `device`.

    The two sharding strategies are imported only when they are asked for, so that no other launch waits for their
    imports or needs DeepSpeed.
    """
    if launch.strategy == "single":
        return Single(device)
    if launch.strategy == "ddp":
        return Replicated(
            # Accelerate has started the processes, so Lightning must not start its own.
            cluster_environment=TorchElasticEnvironment(),
            # Buffers never change in these models, and copying them would make evaluation a collective.
            broadcast_buffers=False,
            gradient_as_bucket_view=True,
        )
    if launch.strategy == "fsdp":
        from headway.train.distributed.fsdp import FullySharded

        return FullySharded(launch)
    try:
        from headway.train.distributed.zero import Zero
    except ModuleNotFoundError:
        raise HeadwayError("This launch needs DeepSpeed, the `deepspeed` extra: pip install deepspeed") from None
    return Zero(launch, device)
