"""Dropout for a CPU.

PyTorch's own draws a random number for each value, which on an AMD processor takes up to a tenth of a training step.
Here one 64-bit number decides four values.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from headway.models.kernels.availability import takes_gpu_path

_LEVELS = 2**16


def draw_kept(shape: Sequence[int], rate: float) -> Tensor:
    """Return bytes that are 0 with probability `rate`, to the nearest 1 / 65,536, and are otherwise 1.

    The seed comes from PyTorch's generator, so `torch.manual_seed` and activation checkpointing repeat the draw.
    """
    count = math.prod(shape)
    seed = int(torch.randint(2**62, ()))
    levels = np.random.SFC64(seed).random_raw(math.ceil(count / 4)).view(np.uint16)[:count]
    kept = levels >= round(rate * _LEVELS)
    return torch.from_numpy(kept.view(np.uint8)).view(*shape)


def _dropout_forward(layer: nn.Dropout, x: Tensor) -> Tensor:
    if layer.training and 0 < layer.p < 1 and not takes_gpu_path(x.device):
        return (x * draw_kept(x.shape, layer.p)).div_(1 - layer.p)
    return nn.Dropout.forward(layer, x)


def accelerate_dropout(network: nn.Module) -> None:
    """Give the network's dropout layers the faster `forward`."""
    for layer in network.modules():
        if type(layer) is nn.Dropout:
            layer.forward = partial(_dropout_forward, layer)  # type: ignore[method-assign]
