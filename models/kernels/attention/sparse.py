"""Attention over a list of keys for each query, for a CPU. In a wide tree, a token sees few of the cached keys."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class SparseAttention:
    """The attention of one decoding pass.

    Args:
        mask: [query, slot], additive.
        most: No row of the mask lets more slots through than this.
    """

    def __init__(self, mask: Tensor, most: int) -> None:
        # A row that sees fewer slots is filled up with masked ones.
        self._slots = mask.topk(most, sorted=False).indices.sort().values
        self._mask = mask.gather(1, self._slots)
        self._pairs: dict[tuple[int, ...], Tensor] = {}  # Layers of one shape share these.

    def _pair_up(self, heads: int, key_heads: int, capacity: int) -> Tensor:
        """Return the scores to compute, as a sparse matrix [head and query, key head and slot]."""
        starts = torch.arange(key_heads).repeat_interleave(heads // key_heads) * capacity
        columns = (starts[:, None, None] + self._slots).flatten()
        rows = torch.arange(0, len(columns) + 1, self._slots.shape[1])
        size = (len(rows) - 1, key_heads * capacity)
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that the layout is in beta.
            return torch.sparse_csr_tensor(rows, columns, torch.zeros(len(columns)), size, check_invariants=False)

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """Take [head, query, channel] and the whole cache, [key head, slot, channel]. Return [query, head, channel]."""
        shape = (len(query), *keys.shape[:2])
        if shape not in self._pairs:
            self._pairs[shape] = self._pair_up(*shape)
        pairs = self._pairs[shape]
        torch.sparse.sampled_addmm(pairs, query.flatten(0, 1), keys.flatten(0, 1).T, beta=0, alpha=scale, out=pairs)
        scores = pairs.values().view(len(query), *self._mask.shape)
        weights = scores.add(self._mask).softmax(-1).flatten(0, 1)
        seen = pairs.col_indices().view_as(weights)
        output = embedding_bag(seen, values.flatten(0, 1), mode="sum", per_sample_weights=weights)
        return output.view_as(query).transpose(0, 1)
