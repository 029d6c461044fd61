"""Attention under an explicit mask. This is the plain form, which every other kernel must equal."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import dropout, scaled_dot_product_attention


class AttentionOptions(NamedTuple):
    """How one layer attends.

    Attributes:
        scale: Multiplies the products of queries and keys.
        dropout: The share of attention weights to drop.
        window: How many tokens of its own path a query sees, itself included, or None for all.
        softcap: The bound to which a tanh squashes the scores, as in Gemma 2, or None.
    """

    scale: float
    dropout: float = 0.0
    window: int | None = None
    softcap: float | None = None


def additive_mask(sees: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a boolean mask into one that is added to the scores: 0 where a query sees a key, and -inf elsewhere."""
    return torch.full_like(sees, -torch.inf, dtype=dtype).masked_fill_(sees, 0.0)


def masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, options: AttentionOptions) -> Tensor:
    """Attend in one call.

    Args:
        query: [batch, head, query, channel].
        key: [batch, key head, key, channel]. `value` has the same shape.
        mask: Additive, with any window already applied. It broadcasts to [batch, head, query, key].

    Returns:
        [batch, head, query, channel].
    """
    group = query.shape[1] // key.shape[1]
    if group > 1 and (query.is_cuda or options.softcap):  # CUDA's masked kernel takes no grouped queries.
        key = key.repeat_interleave(group, dim=1)
        value = value.repeat_interleave(group, dim=1)
    if not options.softcap:
        grouped = key.shape[1] != query.shape[1]
        return scaled_dot_product_attention(
            query, key, value, mask, options.dropout, scale=options.scale, enable_gqa=grouped
        )
    scores = (query @ key.mT * (options.scale / options.softcap)).tanh() * options.softcap
    weights = (scores + mask).softmax(-1, dtype=torch.float32).to(value.dtype)
    return dropout(weights, options.dropout) @ value


def folded_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, options: AttentionOptions) -> Tensor:
    """Attend to a cache. The heads that share a key head go in as further queries, so the cache is read once.

    Args:
        query: [batch, head, query, channel].
        key: [batch, key head, slot, channel]. `value` has the same shape.
        mask: Additive, [..., query, slot], with its rows repeated once for each head of a group.

    Returns:
        [batch, query, head, channel].
    """
    batch, heads, queries, channels = query.shape
    folded = query.to(key.dtype).reshape(batch, key.shape[1], -1, channels)
    output = masked_attention(folded, key, value, mask, options)
    return output.reshape(batch, heads, queries, -1).transpose(1, 2)
