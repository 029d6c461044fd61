"""The strategy for PyTorch's FSDP2."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.strategies import ModelParallelStrategy
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load as load_shards
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from headway.models.loading.for_training import transformer_layers
from headway.train.distributed.launch import Launch
from headway.train.distributed.weight_access import WeightAccess


class FullySharded(WeightAccess, ModelParallelStrategy):
    """Each process holds a shard of the weights, the gradients and the optimiser's state.

    It extends `ModelParallelStrategy`, because Lightning's `FSDPStrategy` wraps the older FSDP1.
    """

    def __init__(self, launch: Launch) -> None:
        super().__init__(data_parallel_size=launch.processes, tensor_parallel_size=1)
        self.cluster_environment = TorchElasticEnvironment()
        self.reshard_after_forward = launch.reshard_after_forward
        # Accelerate turns this on by default. transformers would then load the weights on a node's first process only,
        # and Lightning would fill the others' at random. transformers reads it from the environment alone.
        os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"

    def setup(self, trainer: Trainer) -> None:
        """Shard each transformer layer, and then what is left of the network.

        Lightning expects this in the module's `configure_model`. It is done here so that no module depends on the
        launch.
        """
        network = self.dialogue_module.network
        compute_dtype = torch.bfloat16 if trainer.precision == "bf16-mixed" else None
        policy = MixedPrecisionPolicy(param_dtype=compute_dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        mesh = self.device_mesh["data_parallel"]
        for part in [*transformer_layers(network), network]:
            # Each layer is sharded as soon as it is widened, so no process ever holds the whole model in fp32.
            _widen_trainable_weights(part)
            fully_shard(part, mesh=mesh, mp_policy=policy, reshard_after_forward=self.reshard_after_forward)
        super().setup(trainer)

    def load_checkpoint(self, checkpoint_path: str | Path, weights_only: bool | None = None) -> dict[str, Any]:
        """Load the trainable weights and the optimiser's state, and return the rest of the checkpoint.

        Lightning's own method insists on the frozen weights, which Headway's checkpoints leave out. Lightning still
        writes the checkpoint, so the keys and the file name below are its own.
        """
        module = self.dialogue_module
        optimizer = self.optimizers[0]
        options = StateDictOptions(ignore_frozen_params=True, strict=False)
        weights, optimizer_state = get_state_dict(module, optimizer, options=options)
        load_shards({"state_dict": weights, "optimizer_0": optimizer_state}, checkpoint_id=checkpoint_path)
        set_state_dict(module, optimizer, model_state_dict=weights, optim_state_dict=optimizer_state, options=options)
        return torch.load(Path(checkpoint_path, "meta.pt"), weights_only=True)

    def reshard(self) -> None:
        """Free the whole weights of every layer that still holds them."""
        for part in self.dialogue_module.modules():
            if isinstance(part, FSDPModule):
                part.reshard()

    def local_shard(self, parameter: nn.Parameter) -> Tensor:
        """Return this process's rows of a parameter."""
        sharded = parameter.data
        assert isinstance(sharded, DTensor)
        return sharded.to_local()

    @contextmanager
    def gathered(self, parameter: nn.Parameter) -> Iterator[Tensor]:
        """Yield a whole copy of a parameter, and then write this process's rows of it back."""
        sharded = parameter.data
        assert isinstance(sharded, DTensor)
        whole = sharded.full_tensor()
        yield whole
        # With no source rank, each process cuts its shard from its own copy, and nothing is sent.
        sharded.copy_(distribute_tensor(whole, sharded.device_mesh, sharded.placements, src_data_rank=None))


def _widen_trainable_weights(part: nn.Module) -> None:
    """Convert to fp32 the trainable weights that have not been sharded yet."""
    for parameter in part.parameters():
        if parameter.requires_grad and not isinstance(parameter, DTensor):
            parameter.data = parameter.data.float()
