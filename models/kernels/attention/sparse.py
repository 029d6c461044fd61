"""Attention over a list of keys for each query, for a CPU. In a wide tree, a token sees few of the cached keys."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class SparseAttention:
    """The attention of one decoding pass, for all its layers of one shape.

    Args:
        mask: [query, slot], additive.
        most: No row of the mask lets more slots through than this.
        heads: How many heads the queries have.
        cache_shape: That of a layer's keys, [1, key head, slot, channel].
        scale: Multiplies the products of queries and keys.
    """

    def __init__(self, mask: Tensor, most: int, heads: int, cache_shape: torch.Size, scale: float) -> None:
        _, key_heads, capacity, _ = cache_shape
        # A row that sees fewer slots is filled up with masked ones.
        slots = mask.topk(most, sorted=False).indices.sort().values
        self._mask = mask.gather(1, slots)
        self._scale = scale

        starts = torch.arange(key_heads).repeat_interleave(heads // key_heads) * capacity
        self._seen = (starts[:, None, None] + slots).flatten(0, 1)  # [head and query, place among all heads' slots]
        columns = self._seen.flatten()
        rows = torch.arange(0, len(columns) + 1, most)
        size = (len(self._seen), key_heads * capacity)
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that the layout is in beta.
            scores = torch.zeros(len(columns))
            self._pairs = torch.sparse_csr_tensor(rows, columns, scores, size, check_invariants=False)

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Take [1, head, query, channel] and a layer's whole cache. Return [1, query, head, channel]."""
        pairs = self._pairs
        all_keys = keys.flatten(0, 2).T
        torch.sparse.sampled_addmm(pairs, query.flatten(0, 2), all_keys, beta=0, alpha=self._scale, out=pairs)
        scores = pairs.values().view(-1, *self._mask.shape)
        weights = scores.add(self._mask).softmax(-1).flatten(0, 1)
        output = embedding_bag(self._seen, values.flatten(0, 2), mode="sum", per_sample_weights=weights)
        return output.view_as(query).transpose(1, 2)
