"""The Muon optimiser (Jordan et al. 2024), with AdamW for the weights that it does not suit.

Muon makes each matrix's update nearly orthogonal, so that rare directions are learned as fast as common ones. A small
model that starts from scratch then needs far fewer steps.

PyTorch's own Muon takes only matrices, and Lightning steps one optimiser. It also computes in bfloat16, which many
CPUs can only emulate.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_ITERATIONS = 5
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # This polynomial draws each singular value towards 1.
_SIZE_OF_ADAMW = 0.2  # AdamW's updates have about this root mean square, so the same learning rate suits both.


def hidden_matrices(network: nn.Module) -> list[nn.Parameter]:
    """Return the learning weights that Muon suits: the matrices between the embeddings and the output."""
    outer = [module for module in network.modules() if isinstance(module, nn.Embedding)]
    outer += filter(None, [network.get_output_embeddings()])  # type: ignore[operator]
    left_out = {id(weight) for module in outer for weight in module.parameters()}
    matrices = (weight for weight in network.parameters() if weight.requires_grad and weight.ndim == 2)
    return [weight for weight in matrices if id(weight) not in left_out and min(weight.shape) > 1]


def _orthogonalised(updates: Tensor) -> Tensor:
    """Bring the singular values of [matrices, rows, columns] near 1, by the Newton-Schulz iteration."""
    if updates.shape[1] > updates.shape[2]:
        return _orthogonalised(updates.mT).mT
    linear, cubic, quintic = _COEFFICIENTS
    result = updates / updates.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, polynomial, result, beta=linear)
    return result


class Muon(torch.optim.AdamW):
    """Updates the groups whose `"muon"` is true by Muon, and the others by AdamW."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step."""
        loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("muon"):
                self._update_matrices(group)
        super().step()
        return loss

    @torch.no_grad()
    def _update_matrices(self, group: dict[str, Any]) -> None:
        """Update a group, and drop its gradients so that AdamW passes over it."""
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)

        for shape, weights in by_shape.items():
            updates = _orthogonalised(torch.stack([self._with_momentum(weight) for weight in weights]))
            rate = group["lr"] * _SIZE_OF_ADAMW * max(shape) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=rate)
                weight.grad = None

    def _with_momentum(self, weight: Tensor) -> Tensor:
        """Add a weight's gradient to its momentum, and return Nesterov's update."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            # AdamW expects a step count in each state that it loads from a checkpoint.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        return weight.grad.lerp(momentum, _MOMENTUM)
