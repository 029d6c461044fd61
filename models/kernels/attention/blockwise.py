"""Attention for a CPU: a block of queries at a time, each over only the keys that it sees.

The cost then follows a tree's depth, not its size.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from headway.models.kernels.attention.masked import AttentionOptions, masked_attention
from headway.models.kernels.linear import onednn_pays_in_fp32, product

BLOCK_TOKENS = 128


class Block(NamedTuple):
    """What a run of `BLOCK_TOKENS` queries attends to.

    Attributes:
        keys: [key], the indices of the tokens that any of the queries sees.
        mask: [query, key], additive.
    """

    keys: Tensor
    mask: Tensor


def _with_rows(blocks: list[Block]) -> Iterator[tuple[slice, Block]]:
    for number, block in enumerate(blocks):
        yield slice(number * BLOCK_TOKENS, (number + 1) * BLOCK_TOKENS), block


def _with_sdpa(query: Tensor, key: Tensor, value: Tensor, blocks: list[Block], options: AttentionOptions) -> Tensor:
    outputs = []
    for queries, block in zip(query.split(BLOCK_TOKENS, dim=2), blocks, strict=True):
        keys = key.index_select(2, block.keys)
        values = value.index_select(2, block.keys)
        outputs.append(masked_attention(queries, keys, values, block.mask, options).transpose(1, 2))
    return torch.cat(outputs, dim=1)


def _weights(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    """Return one key head's attention weights, [query, head of the group, key]."""
    return product(queries, keys).add_(mask[:, None]).softmax(-1)


def _by_key_head(query: Tensor, key_heads: int, scale: float) -> Tensor:
    """Turn [1, head, token, channel] into [key head, token, head of the group, channel], scaled and in fp32."""
    return (query[0].float() * scale).unflatten(0, (key_heads, -1)).transpose(1, 2).contiguous()


def _by_token(output: Tensor) -> Tensor:
    """Turn [key head, token, head of the group, channel] into [1, token, head, channel]."""
    return output.transpose(0, 1).flatten(1, 2)[None]


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    outputs = []
    for head_queries, head_keys, head_values in zip(queries, keys, values, strict=True):
        outputs.append(product(_weights(head_queries, head_keys, mask), head_values.T))
    return torch.stack(outputs)


def attend_by_products(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Attend for inference, by plain products.

    Args:
        query: [1, head, query, channel].
        keys: [key head, key, channel]. `values` has the same shape.
        mask: [query, key], additive.

    Returns:
        [1, query, head, channel].
    """
    output = _attend(_by_key_head(query, len(keys), scale), keys.float(), values.float(), mask)
    return _by_token(output).to(values.dtype)


class _ProductsContext(BackwardCFunction):
    """The type of what `_WithProducts` keeps between its two passes."""

    saved_tensors: tuple[Tensor, Tensor, Tensor]  # type: ignore[assignment]
    blocks: list[Block]


class _WithProducts(torch.autograd.Function):
    """Attention from plain products, which oneDNN does faster than the CPU's SDPA. Backward recomputes the weights.

    The query is [key head, token, head of the group, channel]. The key and the value are [key head, token, channel].
    """

    @staticmethod
    def forward(ctx: _ProductsContext, query: Tensor, key: Tensor, value: Tensor, blocks: list[Block]) -> Tensor:
        output = torch.empty_like(query)
        for rows, (keys, mask) in _with_rows(blocks):
            output[:, rows] = _attend(query[:, rows], key[:, keys], value[:, keys], mask)
        ctx.save_for_backward(query, key, value)
        ctx.blocks = blocks
        return output

    @staticmethod
    def backward(ctx: _ProductsContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = ctx.saved_tensors
        for_query = torch.empty_like(query)
        for_key = torch.zeros_like(key)
        for_value = torch.zeros_like(value)
        gradient = gradient.contiguous()
        for rows, (keys, mask) in _with_rows(ctx.blocks):
            for head, (seen_keys, seen_values) in enumerate(zip(key[:, keys], value[:, keys], strict=True)):
                queries = query[head, rows]
                upstream = gradient[head, rows]
                weights = _weights(queries, seen_keys, mask)
                for_scores = torch._softmax_backward_data(product(upstream, seen_values), weights, -1, weights.dtype)
                for_query[head, rows] = product(for_scores, seen_keys.T)
                for_key[head].index_add_(0, keys, product(queries.flatten(0, 1).T, for_scores.flatten(0, 1).T).T)
                for_value[head].index_add_(0, keys, product(upstream.flatten(0, 1).T, weights.flatten(0, 1).T).T)
        return for_query, for_key, for_value, None


def blockwise_attention(
    query: Tensor, key: Tensor, value: Tensor, blocks: list[Block], options: AttentionOptions
) -> Tensor:
    """Take [1, head, token, channel] and return [1, token, head, channel]."""
    if options.dropout or options.softcap or not onednn_pays_in_fp32(query):
        return _with_sdpa(query, key, value, blocks, options)
    with torch.autocast("cpu", enabled=False):  # Even in fp32, this is faster than the CPU's SDPA in bf16.
        queries = _by_key_head(query, key.shape[1], options.scale)
        output = _WithProducts.apply(queries, key[0].float().contiguous(), value[0].float().contiguous(), blocks)
        return _by_token(output).to(value.dtype)
