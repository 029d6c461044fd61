"""Attention over a whole token tree, for training: which tokens see which, and which kernel computes it."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.functional import pad

from headway.models.kernels.attention import blockwise, flex
from headway.models.kernels.attention.flash import Branches, flash_attention, suits_flash
from headway.models.kernels.attention.masked import AttentionOptions, additive_mask, masked_attention
from headway.models.kernels.availability import takes_gpu_path
from headway.models.kernels.self_check import passes_once, require_close

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

Form = TypeVar("Form")
KEY_MULTIPLE = 32  # A block's keys are padded to this, so that few shapes occur and their kernels are reused.
_Kernel = Callable[[Tensor, Tensor, Tensor, AttentionOptions], Tensor]


class TreeMask:
    """The attention of one row of token trees. Each form of its mask is worked out once, and used by every layer.

    Args:
        subtree_end: [token]. Token i sees token j exactly when j <= i < subtree_end[j].
        depth: [token], each token's position.
        branches: The same trees for FlashAttention, if the row was padded for a GPU.
    """

    def __init__(self, subtree_end: Tensor, depth: Tensor, branches: Branches | None = None) -> None:
        self.subtree_end = subtree_end
        self.depth = depth
        self.branches = branches
        self._forms: dict[tuple[object, ...], object] = {}

    def sees(self, query: Tensor, key: Tensor, window: int | None = None) -> Tensor:
        """Say for each pair of token indices, which broadcast together, whether the query attends to the key."""
        ancestor = (key <= query) & (query < self.subtree_end[key])
        if window is None:
            return ancestor
        return ancestor & (self.depth[query] - self.depth[key] < window)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Take [1, head, token, channel] and return [1, token, head, channel]."""
        # Rotary embeddings undo autocast.
        query = query.to(value.dtype)
        key = key.to(value.dtype)
        return self._choose_kernel(query, key, value, options)(query, key, value, options)

    def _choose_kernel(self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> _Kernel:
        if not takes_gpu_path(query.device):
            return self.by_blocks
        if flex.suits_flex(query, options):
            name, kernel = "FlexAttention", self.by_flex
        elif self.branches and suits_flash(query, options):
            name, kernel = "FlashAttention", self.by_flash
        else:
            return self.densely
        case = (query.device, query.dtype, query.shape[1], key.shape[1], query.shape[-1], options)
        compare = partial(self._compare, kernel, (query, key, value), options._replace(dropout=0.0))
        return kernel if passes_once(name, case, compare) else self.densely

    def _compare(self, kernel: _Kernel, inputs: tuple[Tensor, ...], options: AttentionOptions) -> None:
        """Compare a kernel's output and gradients with those of dense attention, on random inputs shaped like these.

        Real keys would not do: Qwen2.5's have a bias so large that rounding alone changes the gradients by a tenth.
        """
        generator = torch.Generator(inputs[0].device).manual_seed(0)
        inputs = tuple(torch.empty_like(tensor).normal_(generator=generator) for tensor in inputs)

        def results(attend: _Kernel) -> tuple[Tensor, ...]:
            query, key, value = (tensor.detach().requires_grad_() for tensor in inputs)
            # The last token is left out, since FlashAttention is given the spare keys through it.
            output = attend(query, key, value, options)[:, :-1]
            return output.detach(), *torch.autograd.grad(output, (query, key, value), output.detach())

        # These hooks hide the trial from activation checkpointing, which counts what a layer saves.
        with torch.enable_grad(), saved_tensors_hooks(Tensor.detach, lambda saved: saved):
            for found, expected in zip(results(kernel), results(self.densely), strict=True):
                require_close(found, expected, inputs[0].dtype)

    def _once(self, make: Callable[..., Form], *arguments: object) -> Form:
        key = (make.__name__, *arguments)
        if key not in self._forms:
            self._forms[key] = make(*arguments)
        return cast(Form, self._forms[key])

    def densely(self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Attend under a mask over all pairs of tokens. It takes any options, and costs the square of the row."""
        mask = self._once(self._dense_mask, query.dtype, options.window)
        return masked_attention(query, key, value, mask, options).transpose(1, 2)

    def by_flex(self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Attend by FlexAttention."""
        return flex.flex_attention(query, key, value, self._once(self._block_mask, options.window), options)

    def by_flash(self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Attend by FlashAttention."""
        assert self.branches is not None
        return flash_attention(query, key, value, self.branches, options)

    def by_blocks(self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Attend a block of queries at a time, as suits a CPU."""
        blocks = self._once(self._blocks, query.dtype, options.window)
        return blockwise.blockwise_attention(query, key, value, blocks, options)

    def _indices(self) -> Tensor:
        return torch.arange(len(self.subtree_end), device=self.subtree_end.device)

    def _dense_mask(self, dtype: torch.dtype, window: int | None) -> Tensor:
        indices = self._indices()
        return additive_mask(self.sees(indices[:, None], indices, window), dtype)

    def _block_mask(self, window: int | None) -> "BlockMask":
        return flex.block_mask(self.subtree_end, self.depth, window)

    def _blocks(self, dtype: torch.dtype, window: int | None) -> list[blockwise.Block]:
        blocks = []
        for queries in self._indices().split(blockwise.BLOCK_TOKENS):
            first = int(queries[0])
            ancestors = (self.subtree_end[:first] > first).nonzero()[:, 0]
            keys = torch.cat([ancestors, queries])
            sees = self.sees(queries[:, None], keys, window)
            if window is not None:
                in_reach = sees.any(0)
                keys = keys[in_reach]
                sees = sees[:, in_reach]
            spare = (0, -len(keys) % KEY_MULTIPLE)
            mask = additive_mask(pad(sees, spare), dtype)
            blocks.append(blockwise.Block(slice(first, first + len(queries)), pad(keys, spare), mask))
        return blocks
