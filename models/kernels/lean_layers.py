"""Layers that keep less for backward: what is cheap to compute again is not stored.

A tree's row is longer than any of its examples, and this keeps its memory below theirs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

_GATED_MLPS = {"LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP"}


@contextmanager
def _recomputing(tensor: Tensor, compute: Callable[[], Tensor]) -> Iterator[None]:
    """An operation in this block that would save `tensor`, or a reshaping of it, saves the way to compute it."""
    identity = tensor.data_ptr(), tensor.numel(), tensor.dtype

    def pack(saved: Tensor) -> Any:
        same = (saved.data_ptr(), saved.numel(), saved.dtype) == identity and saved.is_contiguous()
        if same:
            return saved.shape
        return saved if saved.is_leaf else saved.detach()  # a weight must stay itself, for ZeRO-3 to take it away

    with saved_tensors_hooks(pack, lambda packed: packed if isinstance(packed, Tensor) else compute().view(packed)):
        yield


def _gated_forward(mlp: Any, x: Tensor) -> Tensor:
    gate, up = mlp.gate_proj(x), mlp.up_proj(x)
    kept_gate, kept_up = gate.detach(), up.detach()
    activated = mlp.act_fn(gate)
    with _recomputing(activated, lambda: mlp.act_fn.forward(kept_gate)):
        hidden = activated * up
    with _recomputing(hidden, lambda: mlp.act_fn.forward(kept_gate).mul_(kept_up)):
        return mlp.down_proj(hidden)


def fuse_activations(model: nn.Module) -> None:
    """transformers spells GPT-2's activation out in seven operations, which PyTorch has as one."""
    for module in model.modules():
        if type(module).__name__ == "NewGELUActivation":
            module.forward = partial(nn.functional.gelu, approximate="tanh")


def make_layers_lean(model: nn.Module) -> None:
    fuse_activations(model)
    for module in model.modules():
        if type(module).__name__ in _GATED_MLPS:
            module.forward = partial(_gated_forward, module)
