"""Decoding a model with LongRoPE, which rotates all of a sequence's tokens differently once it is long.

transformers decides by the highest position in the pass. Here a pass may hold the start of a long dialogue, or parts of
several dialogues, so the decision is made for it.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers import PreTrainedModel

from headway.models.decoding.readers.base import Reader
from headway.models.decoding.token_tree import Leaf, TokenTree
from headway.models.kernels.patching import replaced


class LongRopeReader(Reader):
    """Has another reader read the short paths and the long ones apart, each with its own rotation."""

    def __init__(self, network: PreTrainedModel, reader: Reader, threshold: int) -> None:
        super().__init__(network)
        self.takes_guesses = reader.takes_guesses
        self._reader = reader
        self._threshold = threshold
        self._rotaries = [module for module in network.modules() if getattr(module, "rope_type", "") == "longrope"]
        self._cached_as_long: WeakKeyDictionary[TokenTree, bool] = WeakKeyDictionary()
        # A position that is added to each pass. It stays in one tensor, where a CUDA graph finds its new value.
        self._marker = torch.zeros(1, 1, dtype=torch.long, device=network.device)

    def admit(self, trees: Sequence[TokenTree]) -> Sequence[TokenTree]:
        """Return those of the trees that the other reader has room for."""
        return self._reader.admit(trees)

    def logits(self, leaves: Sequence[Leaf]) -> Tensor:
        """Return the next token's logits after each leaf, [leaf, vocabulary], in fp32."""
        rows_by_kind: dict[bool, list[int]] = {}
        for row, (_, node) in enumerate(leaves):
            rows_by_kind.setdefault(node.depth >= self._threshold, []).append(row)
        parts = [self._read([leaves[row] for row in rows], long) for long, rows in rows_by_kind.items()]
        if len(parts) == 1:
            return parts[0]
        order = torch.tensor([row for rows in rows_by_kind.values() for row in rows]).argsort()
        return torch.cat(parts)[order]

    def _read(self, leaves: Sequence[Leaf], long: bool) -> Tensor:
        for tree, _ in leaves:
            if self._cached_as_long.get(tree, long) != long:
                tree.forget()
            self._cached_as_long[tree] = long
        self._marker.fill_(self._threshold if long else 0)
        with ExitStack() as changes:
            for rotary in self._rotaries:
                changes.enter_context(replaced(rotary, "forward", partial(self._rotation, rotary.forward)))
            return self._reader.logits(leaves)

    def _rotation(
        self, forward: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], x: Tensor, position_ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        marked = torch.cat([position_ids, self._marker.expand(len(position_ids), 1)], dim=1)
        cos, sin = forward(x, marked)
        return cos[:, :-1], sin[:, :-1]
