"""Linear layers in 8-bit integers, for inference on a CPU.

Each token has its own scale, so a result never depends on what else is in the batch.
"""

import torch
from torch import Tensor, nn

_ZERO = 128  # activations are unsigned


class Int8Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        # Without VNNI, pairs of products are summed in 16 bits, which full-range weights would overflow.
        largest = 127 if torch.cpu._is_vnni_supported() else 63
        self.scales = weight.abs().amax(1).clamp_(min=1e-12) / largest
        self.packed = torch.ops.onednn.qlinear_prepack((weight / self.scales[:, None]).round().to(torch.int8), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.offset = torch.zeros(len(weight)) if bias is None else bias

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        low, high = rows.amin(1, keepdim=True), rows.amax(1, keepdim=True)
        scale = torch.maximum(high, -low).clamp_(min=1e-12) / 127
        rounded = torch.addcmul(rows.new_tensor(_ZERO + 0.5), rows, 1 / scale).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, _ZERO, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.offset, product, scale, out=product).view(*x.shape[:-1], -1)
