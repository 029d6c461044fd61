"""A micro-batch's forward and backward passes as one CUDA graph.

A model of under a few billion weights spends most of a training step launching kernels, and a graph has one launch.
"""

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from headway.models.kernels.gpu.cuda_graphs import Graphs, Outputs, Tensors
from headway.models.kernels.self_check import compute_dtype


class _KnownGradients(torch.autograd.Function):
    """Hands autograd gradients that are already computed, so that DDP and accumulation work as they always do."""

    @staticmethod
    def forward(ctx: FunctionCtx, loss: Tensor, gradients: Tensor, *weights: Tensor) -> Tensor:
        ctx.known = gradients, [weight.shape for weight in weights]  # type: ignore[attr-defined]
        return loss.clone()

    @staticmethod
    def backward(ctx: FunctionCtx, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients, shapes = ctx.known  # type: ignore[attr-defined]
        parts = (gradients * scale).split([shape.numel() for shape in shapes])
        return None, None, *(part.view(shape) for part, shape in zip(parts, shapes, strict=True))


def has_room_for_graphs(module: nn.Module, device: torch.device) -> bool:
    """Say, once an optimiser step has run, whether the device could hold a second copy of all that it took."""
    if device.type != "cuda":
        return True
    gradient_bytes = sum(weight.nbytes for weight in module.parameters() if weight.requires_grad)
    needed = 2 * (torch.cuda.max_memory_allocated(device) + 2 * gradient_bytes)
    return needed < torch.cuda.get_device_properties(device).total_memory


class ReplayedLoss:
    """Computes a module's loss by replaying a graph, which takes the gradients too.

    Args:
        module: Called with a micro-batch, it returns the summed loss first. Its weights must be whole, not sharded.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        size = sum(weight.numel() for weight in self._weights.values())
        self._gradients = torch.empty(size, device=next(iter(self._weights.values())).device)
        self._graphs: Graphs | None = None
        self._most_tokens = 0

    @property
    def active(self) -> bool:
        """Whether it is worth calling, which it is not once recording has failed."""
        return self._graphs is None or self._graphs.active

    def __call__(self, batch: Tensors) -> Tensor:
        """Return the batch's summed loss. Its `backward` must run before the next call."""
        if self._graphs is None:
            self._graphs = Graphs("training", self._gradients.device, compute_dtype(self._gradients))
        if batch["tokens"].numel() > self._most_tokens:
            # Smaller graphs can reuse a larger one's memory, but not the other way round, so the largest goes first.
            self._most_tokens = batch["tokens"].numel()
            self._graphs.clear()
        loss, gradients = self._graphs.run(self._loss_and_gradients, batch)
        return _KnownGradients.apply(loss, gradients, *self._weights.values())

    def _loss_and_gradients(self, batch: Tensors) -> Outputs:
        # An autograd node belongs to the stream that first used it, and a capture must meet none from another stream.
        # The weights' own carry DDP's hooks too. These aliases share the weights' memory and nothing else.
        aliases = {name: nn.Parameter(weight.detach()) for name, weight in self._weights.items()}
        loss = torch.func.functional_call(self._module, dict(aliases), (batch,))[0]
        with torch.autocast(self._gradients.device.type, enabled=False):
            gradients = torch.autograd.grad(loss, list(aliases.values()))
            torch.cat([gradient.flatten() for gradient in gradients], out=self._gradients)
        return loss.detach(), self._gradients
