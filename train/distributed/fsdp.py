"""PyTorch's FSDP2."""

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
from headway.train.distributed.strategies import WholeWeights


class FullySharded(WholeWeights, ModelParallelStrategy):
    def __init__(self, launch: Launch) -> None:
        super().__init__(data_parallel_size=launch.processes, tensor_parallel_size=1)
        self.cluster_environment = TorchElasticEnvironment()
        # With this on, as Accelerate has it by default, transformers loads weights on a node's first process only,
        # and Lightning would fill the others' at random.
        os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"
        self.reshard_after_forward = launch.reshard_after_forward

    def setup(self, trainer: Trainer) -> None:
        module = self.lightning_module
        dtype = torch.bfloat16 if trainer.precision == "bf16-mixed" else None
        policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
        for part in [*transformer_layers(module.network), module.network]:
            for parameter in part.parameters():  # a layer at a time, so that the whole model is never in fp32
                if parameter.requires_grad and not isinstance(parameter, DTensor):
                    parameter.data = parameter.data.float()
            mesh = self.device_mesh["data_parallel"]
            fully_shard(part, mesh=mesh, mp_policy=policy, reshard_after_forward=self.reshard_after_forward)
        super().setup(trainer)

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> dict[str, Any]:
        """Lightning's own insists on the frozen weights, which Headway's checkpoints leave out."""
        module, optimizer = self.lightning_module, self.optimizers[0]
        options = StateDictOptions(ignore_frozen_params=True, strict=False)
        weights, moments = get_state_dict(module, optimizer, options=options)
        load_shards({"state_dict": weights, "optimizer_0": moments}, checkpoint_id=checkpoint_path)
        set_state_dict(module, optimizer, model_state_dict=weights, optim_state_dict=moments, options=options)
        return torch.load(Path(checkpoint_path, "meta.pt"), weights_only=True)

    def settle(self) -> None:
        for part in self.lightning_module.modules():
            if isinstance(part, FSDPModule):
                part.reshard()

    def shard(self, parameter: Any) -> Tensor:
        return parameter.data.to_local()

    @contextmanager
    def whole(self, parameter: nn.Parameter) -> Iterator[Tensor]:
        sharded = parameter.data
        assert isinstance(sharded, DTensor)
        whole = sharded.full_tensor()
        yield whole
        sharded.copy_(distribute_tensor(whole, sharded.device_mesh, sharded.placements, src_data_rank=None))
