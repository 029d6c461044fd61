"""Attention a block of queries at a time, each over only the keys that it sees. The cost follows a tree's depth."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from headway.models.kernels.linear import onednn_pays_in_fp32, product

BLOCK_TOKENS = 128
Blocks = list[tuple[Tensor, Tensor]]  # for each block: the keys that it may see, and its additive mask


def _with_sdpa(query: Tensor, key: Tensor, value: Tensor, blocks: Blocks, scale: float, dropout: float) -> Tensor:
    if query.is_cuda:  # its masked kernel takes no grouped queries
        key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for tensor in (key, value))
    outputs = [
        scaled_dot_product_attention(
            queries, key.index_select(2, keys), value.index_select(2, keys), mask, dropout, scale=scale, enable_gqa=True
        ).transpose(1, 2)
        for queries, (keys, mask) in zip(query.split(BLOCK_TOKENS, dim=2), blocks, strict=True)
    ]
    return torch.cat(outputs, dim=1)


def _weights(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    scores = product(queries, keys)  # [query, head of the group, key]
    return scores.add_(mask[:, None]).softmax(-1)


def _by_key_head(query: Tensor, key_heads: int, scale: float) -> Tensor:
    """From [1, head, token, channel] to [key head, token, head of the group, channel], in fp32."""
    return (query[0].float() * scale).unflatten(0, (key_heads, -1)).transpose(1, 2).contiguous()


def _by_token(output: Tensor) -> Tensor:
    return output.transpose(0, 1).flatten(1, 2)[None]


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    heads = zip(queries, keys, values, strict=True)
    return torch.stack([product(_weights(asking, seen, mask), held.T) for asking, seen, held in heads])


def attend_by_products(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """One block, for inference. Keys and values are [key head, token, channel]."""
    output = _attend(_by_key_head(query, len(keys), scale), keys.float(), values.float(), mask)
    return _by_token(output).to(values.dtype)


class _WithProducts(torch.autograd.Function):
    """The same from plain products, which oneDNN does faster than the CPU's SDPA. Backward recomputes the weights."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, blocks: Blocks) -> Tensor:
        # query: [key head, token, head of the group, channel]; key and value: [key head, token, channel]
        output = torch.empty_like(query)
        for block, (keys, mask) in enumerate(blocks):
            rows = slice(block * BLOCK_TOKENS, (block + 1) * BLOCK_TOKENS)
            output[:, rows] = _attend(query[:, rows], key[:, keys], value[:, keys], mask)
        ctx.save_for_backward(query, key, value)
        ctx.blocks = blocks
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        query, key, value = ctx.saved_tensors
        for_query, for_key, for_value = torch.empty_like(query), torch.zeros_like(key), torch.zeros_like(value)
        gradient = gradient.contiguous()
        for block, (keys, mask) in enumerate(ctx.blocks):
            rows = slice(block * BLOCK_TOKENS, (block + 1) * BLOCK_TOKENS)
            for head, (seen, values) in enumerate(zip(key[:, keys], value[:, keys], strict=True)):
                queries, upstream = query[head, rows], gradient[head, rows]
                weights = _weights(queries, seen, mask)
                for_scores = torch._softmax_backward_data(product(upstream, values), weights, -1, weights.dtype)
                for_query[head, rows] = product(for_scores, seen.T)
                for_key[head].index_add_(0, keys, product(queries.flatten(0, 1).T, for_scores.flatten(0, 1).T).T)
                for_value[head].index_add_(0, keys, product(upstream.flatten(0, 1).T, weights.flatten(0, 1).T).T)
        return for_query, for_key, for_value, None


def blockwise(query: Tensor, key: Tensor, value: Tensor, blocks: Blocks, scale: float, dropout: float) -> Tensor:
    """Take [1, head, token, channel] and return [1, token, head, channel]."""
    if dropout or not onednn_pays_in_fp32(query):
        return _with_sdpa(query, key, value, blocks, scale, dropout)
    with torch.autocast("cpu", enabled=False):  # even in fp32, this is faster than the CPU's SDPA in bf16
        inputs = _by_key_head(query, key.shape[1], scale), key[0].float().contiguous(), value[0].float().contiguous()
        return _by_token(_WithProducts.apply(*inputs, blocks)).to(value.dtype)
