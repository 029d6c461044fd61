"""Linear layers in 8-bit integers, for inference on a CPU.

Each token has its own scale, so a result never depends on what else is in the batch.
"""

import torch
from torch import Tensor, nn

PRIVATE_INT8_OPERATORS = ("cpu._is_vnni_supported", "ops.onednn.qlinear_prepack", "ops.onednn.qlinear_pointwise")
_ZERO_POINT = 128  # oneDNN takes unsigned activations.


class Int8Linear(nn.Module):
    """A frozen linear layer whose weight, [output, input], is rounded with one scale for each output."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        # Without VNNI, pairs of products are summed in 16 bits, which full-range weights would overflow.
        largest = 127 if torch.cpu._is_vnni_supported() else 63
        self.scales = weight.abs().amax(1).clamp_(min=1e-12) / largest
        rounded = (weight / self.scales[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.offset = torch.zeros(len(weight)) if bias is None else bias

    def forward(self, x: Tensor) -> Tensor:
        """Take [..., input] and return [..., output], both in fp32."""
        rows = x.reshape(-1, x.shape[-1])
        magnitude = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
        scale = magnitude.clamp_(min=1e-12) / 127
        # The cast truncates, so adding a half makes it round.
        rounded = torch.addcmul(rows.new_tensor(_ZERO_POINT + 0.5), rows, 1 / scale).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, _ZERO_POINT, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.offset, product, scale, out=product).view(*x.shape[:-1], -1)
