"""One way to read and replace a model's trainable weights, whether or not they are sharded among processes."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytorch_lightning import Trainer
from pytorch_lightning.strategies import Strategy
from torch import Tensor, nn

from headway.datamodules.batching.steps import Tensors
from headway.models.families.base import DialogueModule


class WeightAccess(Strategy):
    """What Headway adds to each Lightning strategy, so that no callback needs to know how the weights are held.

    The methods here serve weights that every process holds whole. A strategy that shards them overrides `reshard`,
    `local_shard` and `gathered`. Every process must make each call, since the calls may communicate.
    """

    @property
    def dialogue_module(self) -> DialogueModule:
        """The module that is being trained, without any wrapper."""
        module = self.lightning_module
        assert isinstance(module, DialogueModule)
        return module

    def reshard(self) -> None:
        """Free the whole weights that the last forward pass gathered, leaving only this process's shards."""

    def local_shard(self, parameter: nn.Parameter) -> Tensor:
        """Return the part of a parameter that this process holds."""
        return parameter.data

    @contextmanager
    def gathered(self, parameter: nn.Parameter) -> Iterator[Tensor]:
        """Yield the whole of a parameter. Changes made to it in place are kept."""
        yield parameter.data

    def gather_weights(self) -> Tensors:
        """Return a CPU copy of the whole weights to be saved on the main process, and an empty dict on the others."""
        self.reshard()
        weights = {}
        for name, parameter in self.dialogue_module.kept_weights().items():
            with self.gathered(parameter) as whole:
                if self.is_global_zero:
                    weights[name] = whole.to("cpu", copy=True).contiguous()
        return weights

    def scatter_weights(self, weights: Tensors) -> None:
        """Replace the weights to be saved. Every process passes all of them, whole, and keeps its own shards."""
        self.reshard()
        for name, parameter in self.dialogue_module.kept_weights().items():
            with self.gathered(parameter) as whole:
                whole.copy_(weights[name])


def strategy_of(trainer: Trainer) -> WeightAccess:
    """Return the trainer's strategy, which must be one of Headway's."""
    strategy = trainer.strategy
    assert isinstance(strategy, WeightAccess)
    return strategy
