"""Lightning strategies for each launch, which can also put a model's weights together and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor, nn

from headway.core.errors import HeadwayError
from headway.models.families.base import Tensors
from headway.train.distributed.launch import Launch


class WholeWeights:
    """Access to the trainable weights. Every process must make each call."""

    lightning_module: Any
    is_global_zero: Any

    def settle(self) -> None:
        """Put away whatever the last forward pass left gathered."""

    def shard(self, parameter: nn.Parameter) -> Tensor:
        """The part that this process holds."""
        return parameter.data

    @contextmanager
    def whole(self, parameter: nn.Parameter) -> Iterator[Tensor]:
        """Yield the whole of a parameter. Changes to it are kept."""
        yield parameter.data

    def gather_weights(self) -> Tensors:
        """The trainable weights, on the main process's CPU. Empty on the others."""
        self.settle()
        weights = {}
        for name, parameter in self.lightning_module.trainable().items():
            with self.whole(parameter) as whole:
                if self.is_global_zero:
                    weights[name] = whole.to("cpu", copy=True).contiguous()
        return weights

    def scatter_weights(self, weights: Tensors) -> None:
        self.settle()
        for name, parameter in self.lightning_module.trainable().items():
            with self.whole(parameter) as whole:
                whole.copy_(weights[name])


class Single(WholeWeights, SingleDeviceStrategy):
    pass


class Replicated(WholeWeights, DDPStrategy):
    pass


def make_strategy(launch: Launch, device: torch.device) -> Any:
    if launch.strategy == "single":
        return Single(device)
    if launch.strategy == "ddp":
        # Buffers never change in these models, and copying them would make evaluation a collective.
        return Replicated(
            cluster_environment=TorchElasticEnvironment(), broadcast_buffers=False, gradient_as_bucket_view=True
        )
    if launch.strategy == "fsdp":
        from headway.train.distributed.fsdp import FullySharded

        return FullySharded(launch)
    try:
        from headway.train.distributed.zero import Zero
    except ModuleNotFoundError:
        raise HeadwayError("This launch needs DeepSpeed, the `deepspeed` extra: pip install deepspeed") from None
    return Zero(launch, device)
