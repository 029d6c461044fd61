"""Reusing the memory of tensors that are as large as the vocabulary.

Autograd makes a gradient of an embedding table's whole size for each use in each pass, and then adds it to the total.
On a CPU, fetching that much fresh memory can take a fifth of a small model's step. A GPU's allocator reuses it anyway.
"""

from functools import partial
from typing import ClassVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from headway.models.kernels.availability import takes_gpu_path


class Scratch:
    """The large temporary tensors of one vocabulary head, in fp32 on the CPU. They live as long as the head."""

    _by_head: ClassVar["WeakKeyDictionary[nn.Module, Scratch]"] = WeakKeyDictionary()

    def __init__(self) -> None:
        self._logits = torch.empty(0)
        self._table: Tensor | None = None

    @classmethod
    def of(cls, head: nn.Module) -> "Scratch":
        """Return the head's own."""
        if head not in cls._by_head:
            cls._by_head[head] = cls()
        return cls._by_head[head]

    def logits(self, labels: int, words: int) -> Tensor:
        """Return an empty [label, word], which is valid until the next call."""
        if len(self._logits) < labels * words:
            with torch.inference_mode(False):  # Validation may come first, and training must then write to it too.
                self._logits = torch.empty(2 * labels * words)  # Spare room costs nothing until it is written to.
        return self._logits[: labels * words].view(labels, words)

    def take_table(self, like: Tensor) -> Tensor:
        """Return zeros in the shape of the head's weight. No other caller gets them until they are given back."""
        table = self._table
        self._table = None
        return torch.zeros_like(like, dtype=torch.float32) if table is None else table.zero_()

    def give_back_table(self, table: Tensor) -> None:
        """Keep a table for the next pass."""
        self._table = table


def running_gradient(table: Tensor) -> Tensor | None:
    """Return the table's gradient so far, which starts at zero, or None if it may not be added to directly.

    With several processes it may not, since the strategies watch each gradient arrive.
    """
    is_learning = torch.is_grad_enabled() and table.requires_grad and table.is_leaf
    if not is_learning or takes_gpu_path(table.device) or torch.distributed.is_initialized():
        return None
    if table.grad is None:
        table.grad = torch.zeros_like(table)
    return table.grad


def _embedding_forward(layer: nn.Embedding, tokens: Tensor) -> Tensor:
    # Autograd adds a sparse gradient to a dense one in place, and touches only these tokens' rows.
    adds_rows = running_gradient(layer.weight) is not None
    return nn.functional.embedding(tokens, layer.weight, layer.padding_idx, sparse=adds_rows)


def accelerate_embeddings(network: nn.Module) -> None:
    """Give the network's plain embedding tables the faster `forward`."""
    for layer in network.modules():
        if type(layer) is nn.Embedding:
            layer.forward = partial(_embedding_forward, layer)  # type: ignore[method-assign]
