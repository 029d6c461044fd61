"""Attention for a CPU: a block of queries at a time, each over only the keys that it sees.

The cost then follows a tree's depth, not its size.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from headway.models.kernels import dropout
from headway.models.kernels.attention.masked import AttentionOptions, additive_mask, masked_attention
from headway.models.kernels.linear import onednn_pays_in_fp32, product

BLOCK_TOKENS = 128
_ROWS_FOR_ONEDNN = 192


class Block(NamedTuple):
    """A run of queries, and what it attends to.

    Attributes:
        queries: The tokens that attend.
        keys: The tokens that any of them sees, as indices or as a range.
        mask: [query, key], additive, or None if each query sees all those keys.
    """

    queries: slice
    keys: Tensor | slice
    mask: Tensor | None


def _with_sdpa(query: Tensor, key: Tensor, value: Tensor, blocks: list[Block], options: AttentionOptions) -> Tensor:
    outputs = []
    for queries, (_, keys, mask) in zip(query.split(BLOCK_TOKENS, dim=2), blocks, strict=True):
        assert isinstance(keys, Tensor) and mask is not None
        seen_keys = key.index_select(2, keys)
        seen_values = value.index_select(2, keys)
        outputs.append(masked_attention(queries, seen_keys, seen_values, mask, options).transpose(1, 2))
    return torch.cat(outputs, dim=1)


def _products(x: Tensor, weight: Tensor) -> Tensor:
    """Return `x @ weight.mT` for each key head, as [key head, ..., output]. `weight` is [key head, output, input]."""
    if len(x) == 1:
        return product(x[0], weight[0])[None]
    return (x.flatten(1, -2) @ weight.mT).unflatten(1, x.shape[1:-1])


def _over_queries(weights: Tensor, x: Tensor) -> Tensor:
    """Return the sum of `x` over the queries, weighted for each key, as [key head, key, channel]."""
    by_key = weights.flatten(1, 2).mT
    by_channel = x.flatten(1, 2).mT
    if len(x) == 1:  # oneDNN copies its first operand if that is transposed, so it gets the smaller one.
        return _products(by_channel, by_key).mT
    return _products(by_key, by_channel)


def _one_by_one(queries: Tensor) -> list[slice]:
    return [slice(head, head + 1) for head in range(len(queries))]


def _head_groups(queries: Tensor) -> list[slice]:
    """Say which key heads to compute together. oneDNN takes one at a time, which pays only for many queries."""
    is_large = queries.shape[1] * queries.shape[2] >= _ROWS_FOR_ONEDNN and onednn_pays_in_fp32(queries)
    return _one_by_one(queries) if is_large else [slice(None)]


def _weights(queries: Tensor, keys: Tensor, mask: Tensor | None) -> Tensor:
    """Return the attention weights, [key head, query, head of the group, key]."""
    scores = _products(queries, keys)
    if mask is not None:
        scores += mask[:, None]
    return scores.softmax(-1)


def _by_key_head(query: Tensor, key_heads: int, scale: float) -> Tensor:
    """Turn [1, head, token, channel] into [key head, token, head of the group, channel], scaled and in fp32."""
    return (query[0].float() * scale).unflatten(0, (key_heads, -1)).transpose(1, 2).contiguous()


def _by_token(output: Tensor) -> Tensor:
    """Turn [key head, token, head of the group, channel] into [1, token, head, channel]."""
    return output.transpose(0, 1).flatten(1, 2)[None]


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, groups: list[slice], kept: Tensor | None = None
) -> Tensor:
    outputs = []
    for heads in groups:
        weights = _weights(queries[heads], keys[heads], mask)
        if kept is not None:
            weights *= kept[heads]
        outputs.append(_products(weights, values[heads].mT))
    return torch.cat(outputs)


def attend_by_products(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Attend for inference, by plain products.

    Args:
        query: [1, head, query, channel].
        keys: [key head, key, channel]. `values` has the same shape.
        mask: [query, key], additive.

    Returns:
        [1, query, head, channel].
    """
    queries = _by_key_head(query, len(keys), scale)
    output = _attend(queries, keys.float(), values.float(), mask, _one_by_one(queries))
    return _by_token(output).to(values.dtype)


def _select(tensor: Tensor, keys: Tensor | slice) -> Tensor:
    """Take some tokens of [key head, token, channel]."""
    return tensor[:, keys] if isinstance(keys, slice) else tensor.index_select(1, keys)


def _add_at(total: Tensor, keys: Tensor | slice, part: Tensor) -> None:
    """Add to some tokens of [key head, token, channel]."""
    if isinstance(keys, slice):
        total[:, keys].add_(part)
    else:
        total.index_add_(1, keys, part)


class _ProductsContext(BackwardCFunction):
    """The type of what `_WithProducts` keeps between its two passes."""

    saved_tensors: tuple[Tensor, ...]  # type: ignore[assignment]
    blocks: list[Block]


class _WithProducts(torch.autograd.Function):
    """Attention from plain products, which is faster than the CPU's SDPA. Backward recomputes the weights.

    The query is [key head, token, head of the group, channel]. The key and the value are [key head, token, channel].
    With dropout, `kept` has the weights that stay in each block, as [key head, query, head of the group, key].
    """

    @staticmethod
    def forward(
        ctx: _ProductsContext, query: Tensor, key: Tensor, value: Tensor, blocks: list[Block], kept: list[Tensor]
    ) -> Tensor:
        output = torch.empty_like(query)
        for (rows, keys, mask), stays in zip_longest(blocks, kept):
            queries = query[:, rows]
            groups = _head_groups(queries)
            output[:, rows] = _attend(queries, _select(key, keys), _select(value, keys), mask, groups, stays)
        ctx.save_for_backward(query, key, value, *kept)
        ctx.blocks = blocks
        return output

    @staticmethod
    def backward(ctx: _ProductsContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, *kept = ctx.saved_tensors
        for_query = torch.empty_like(query)
        for_key = torch.zeros_like(key)
        for_value = torch.zeros_like(value)
        gradient = gradient.contiguous()
        for (rows, keys, mask), stays in zip_longest(ctx.blocks, kept):
            for heads in _head_groups(query[:, rows]):
                queries = query[heads, rows]
                upstream = gradient[heads, rows]
                seen_keys = _select(key[heads], keys)
                weights = _weights(queries, seen_keys, mask)
                for_weights = _products(upstream, _select(value[heads], keys))
                if stays is not None:
                    for_weights *= stays[heads]
                for_scores = torch._softmax_backward_data(for_weights, weights, -1, weights.dtype)
                if stays is not None:
                    weights *= stays[heads]
                for_query[heads, rows] = _products(for_scores, seen_keys.mT)
                _add_at(for_key[heads], keys, _over_queries(for_scores, queries))
                _add_at(for_value[heads], keys, _over_queries(weights, upstream))
        return for_query, for_key, for_value, None, None


def _with_products(
    query: Tensor, key: Tensor, value: Tensor, blocks: list[Block], options: AttentionOptions, kept: Sequence[Tensor]
) -> Tensor:
    """Take [1, head, token, channel] and return [1, token, head, channel]. `kept` has [head, query, key] a block."""
    key_heads = key.shape[1]
    with torch.autocast("cpu", enabled=False):  # Even in fp32, this is faster than the CPU's SDPA in bf16.
        queries = _by_key_head(query, key_heads, options.scale)
        keys = key[0].float().contiguous()
        values = value[0].float().contiguous()
        if kept:
            values = values / (1 - options.dropout)  # There are fewer values to scale than weights.
        kept = [stays.unflatten(0, (key_heads, -1)).transpose(1, 2) for stays in kept]
        return _by_token(_WithProducts.apply(queries, keys, values, blocks, kept)).to(value.dtype)


def blockwise_attention(
    query: Tensor, key: Tensor, value: Tensor, blocks: list[Block], options: AttentionOptions
) -> Tensor:
    """Attend over a token tree. Take [1, head, token, channel] and return [1, token, head, channel]."""
    if options.softcap or not (options.dropout or onednn_pays_in_fp32(query)):
        return _with_sdpa(query, key, value, blocks, options)
    kept = []
    if options.dropout:
        masks = (block.mask for block in blocks if block.mask is not None)
        kept = [dropout.draw_kept((query.shape[1], *mask.shape), options.dropout) for mask in masks]
    return _with_products(query, key, value, blocks, options, kept)


def attend_within_rows(query: Tensor, key: Tensor, value: Tensor, sees: Tensor | None, rate: float) -> Tensor:
    """Attend as an encoder does, with dropout at `rate`. Each row is one block.

    Args:
        query: [row, head, query, channel].
        key: [row, head, key, channel]. `value` has the same shape.
        sees: [row, 1, query, key], boolean, or None if there is no padding.

    Returns:
        [row, query, head, channel].
    """
    rows, heads, queries, channels = query.shape
    keys = key.shape[2]
    blocks = []
    for row in range(rows):
        # Padding is hidden from all of a row's queries alike.
        mask = None if sees is None else additive_mask(sees[row, 0, :1], torch.float32)
        blocks.append(Block(slice(row * queries, (row + 1) * queries), slice(row * keys, (row + 1) * keys), mask))
    kept = dropout.draw_kept((rows, heads, queries, keys), rate).unbind()
    query, key, value = (tensor.transpose(0, 1).flatten(1, 2)[None] for tensor in (query, key, value))
    output = _with_products(query, key, value, blocks, AttentionOptions(channels**-0.5, rate), kept)
    return output[0].unflatten(0, (rows, queries))
