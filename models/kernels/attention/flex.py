"""A token tree's attention in one call of FlexAttention, which skips the blocks that no query sees."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import pad

from headway.models.kernels.attention.masked import AttentionOptions

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

_KERNEL_BLOCK = 128


def suits_flex(query: Tensor, options: AttentionOptions) -> bool:
    """Say whether the kernel can train with these. It has no dropout, and no backward pass on a CPU."""
    return query.is_cuda and not options.dropout and query.shape[-1] >= 16


def block_mask(subtree_end: Tensor, depth: Tensor, window: int | None) -> "BlockMask":
    """Describe a tree, given by two tensors of shape [token], to the kernel."""
    from torch.nn.attention.flex_attention import create_block_mask

    length = len(subtree_end)
    whole_blocks = (0, -length % _KERNEL_BLOCK)  # The kernel reads past the last token.
    ends = pad(subtree_end, whole_blocks)
    depths = pad(depth, whole_blocks)

    def sees(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        ancestor = (key <= query) & (query < ends[key])
        if window is None:
            return ancestor
        return ancestor & (depths[query] - depths[key] < window)

    return create_block_mask(sees, None, None, length, length, subtree_end.device)


@cache
def _kernel(compiled: bool) -> Callable[..., Tensor]:
    from torch.nn.attention.flex_attention import flex_attention

    return torch.compile(flex_attention, dynamic=True) if compiled else flex_attention


@cache
def _soft_capping(cap: float) -> Callable[..., Tensor]:
    def capped(score: Tensor, _batch: Tensor, _head: Tensor, _query: Tensor, _key: Tensor) -> Tensor:
        return (score / cap).tanh() * cap

    return capped


def flex_attention(query: Tensor, key: Tensor, value: Tensor, mask: "BlockMask", options: AttentionOptions) -> Tensor:
    """Take [1, head, token, channel] and return [1, token, head, channel]."""
    score_mod = _soft_capping(options.softcap) if options.softcap else None
    kernel = _kernel(compiled=query.is_cuda)
    output = kernel(query, key, value, score_mod, block_mask=mask, scale=options.scale, enable_gqa=True)
    return output.transpose(1, 2)
