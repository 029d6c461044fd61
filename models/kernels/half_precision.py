"""Running a frozen encoder in bf16 on a GPU."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from headway.models.kernels.availability import fast_paths_available, takes_gpu_path
from headway.models.kernels.self_check import passes, require_close


def _forward_in_fp32(forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        return forward(features.float())


class HalfPrecision:
    """Runs an fp32 network's products in bf16 where the device gains by it.

    A classifier's head stays in fp32, since bf16 has too few digits to rank close candidates.
    """

    def __init__(self, network: nn.Module, wanted: bool = True) -> None:
        self._device = next(network.parameters()).device
        has_bf16 = self._device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)
        self._enabled = wanted and has_bf16 and takes_gpu_path(self._device) and fast_paths_available()
        self._checked = False
        head = getattr(network, "classifier", None)
        if self._enabled and head is not None:
            head.forward = partial(_forward_in_fp32, head.forward)

    def run(self, work: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        """Return the work's tensors. The first call compares them, taken together, with those of fp32."""
        if self._enabled and not self._checked:
            self._checked = True
            self._enabled = passes("bf16 for scoring", partial(self._compare, work))
        return self._in_bf16(work) if self._enabled else work()

    def _in_bf16(self, work: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        with torch.autocast(self._device.type, torch.bfloat16):
            return work()

    def _compare(self, work: Callable[[], Sequence[Tensor]]) -> None:
        found = torch.cat([tensor.flatten() for tensor in self._in_bf16(work)])
        expected = torch.cat([tensor.flatten() for tensor in work()])
        require_close(found, expected, torch.bfloat16)
