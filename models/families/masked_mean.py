"""A mean over some of the labels, which never makes the host wait for the device."""

import torch
from torch import Tensor
from torchmetrics import Metric


class MaskedMean(Metric):
    """Sums values and counts them, over all processes.

    torchmetrics' `MeanMetric` ignores its weights unless it also looks for NaN, which it does on the host.
    """

    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros(()), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, values: Tensor, mask: Tensor) -> None:
        """Add the values where the mask is true or 1. Both are [label]."""
        self.total += (values.float() * mask).sum()
        self.count += mask.float().sum()

    def compute(self) -> Tensor:
        """Return the mean, and the count. If that is 0, the mean is NaN."""
        return torch.stack([self.total / self.count, self.count])
