"""A dialogue's token tree for decoding: each token's keys and values are stored once, however many paths share it."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from headway.models.kernels.blockwise_attention import attend_by_products
from headway.models.kernels.linear import onednn_pays_in_fp32
from headway.models.kernels.sparse_attention import SparseAttention

_GROWTH = 256  # slots
_PRODUCT_ROWS = 128  # with fewer queries a key head, SDPA's single call is faster
_SPARSE_ROWS, _SPARSE_SHARE = 8, 1 / 3  # from so many queries, each seeing at most this share of the slots, lists win


class Slots:
    """Keys and values by layer. A dead branch's slots are used again, so nothing is ever moved to make room."""

    def __init__(self) -> None:
        self.free: list[int] = []
        self.count = 0
        self._layers: dict[int, Tensor] = {}  # [keys or values, key head, slot, channel]

    def take(self) -> int:
        if self.free:
            return heapq.heappop(self.free)  # the lowest, so that attention spans as few slots as it can
        self.count += 1
        return self.count - 1

    def store(self, layer: int, slots: Tensor, key: Tensor, value: Tensor) -> Tensor:
        held = self._layers.get(layer)
        if held is None or held.shape[2] < self.count:
            grown = value.new_zeros(2, len(key), self.count + max(_GROWTH, self.count // 4), key.shape[-1])
            if held is not None:
                grown[:, :, : held.shape[2]] = held
            held = self._layers[layer] = grown
        held[0].index_copy_(1, slots, key.to(held.dtype))
        held[1].index_copy_(1, slots, value)
        return held


class Node:
    """A token. It lives, with its ancestors, for as long as anything refers to it."""

    __slots__ = ("__weakref__", "_slots", "depth", "parent", "path", "slot", "token")

    def __init__(self, slots: Slots, parent: "Node | None", token: int) -> None:
        self._slots, self.parent, self.token, self.slot = slots, parent, token, slots.take()
        self.depth: int = parent.depth + 1 if parent else 0
        self.path: int = (parent.path if parent else 0) | 1 << self.slot  # a bit for each slot that it attends to

    def __del__(self, push: Any = heapq.heappush) -> None:  # bound early: modules are gone when the interpreter exits
        push(self._slots.free, self.slot)

    def lineage(self) -> Iterator["Node"]:
        """Itself, then its ancestors."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent


class TokenTree:
    def __init__(self) -> None:
        self.slots = Slots()
        self.unread: dict[Node, None] = {}  # not yet through the model, parents first
        self.kept: Any = None  # whatever holds the nodes that the next call may want again
        self._nodes: WeakValueDictionary[tuple[int, int], Node] = WeakValueDictionary()

    def grow(self, node: Node | None, tokens: Iterable[int]) -> Node:
        """The end of this path from `node`, or from the root. What the tree already has is not added again."""
        for token in tokens:
            key = node.slot if node else -1, token
            child = self._nodes.get(key)
            if child is None:
                child = self._nodes[key] = Node(self.slots, node, token)
                self.unread[child] = None
            node = child
        assert node is not None
        return node


class CachedAttention:
    """One forward pass over some nodes of some trees. Each node attends to its ancestors."""

    def __init__(self, parts: Sequence[tuple[TokenTree, Sequence[Node]]], dtype: torch.dtype, device: Any) -> None:
        self._parts = []
        start = 0
        for tree, nodes in parts:
            width = max(node.path for node in nodes).bit_length()
            paths = np.frombuffer(b"".join(node.path.to_bytes(-(-width // 8), "little") for node in nodes), np.uint8)
            sees = torch.from_numpy(np.unpackbits(paths.reshape(len(nodes), -1), 1, width, "little"))
            mask = torch.where(sees.to(device).bool(), 0.0, -torch.inf).to(dtype)
            slots = torch.tensor([node.slot for node in nodes], device=device)
            most = 1 + max(node.depth for node in nodes)
            few_seen = len(nodes) >= _SPARSE_ROWS and most <= _SPARSE_SHARE * width
            sparse = SparseAttention(mask, most) if few_seen and mask.is_cpu and dtype == torch.float32 else None
            self._parts.append((tree.slots, slice(start, start + len(nodes)), slots, mask, sparse))
            start += len(nodes)

    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float) -> Tensor:
        outputs, group = [], query.shape[1] // key.shape[1]
        for store, rows, slots, mask, sparse in self._parts:
            held = store.store(layer.layer_idx, slots, key[0, :, rows], value[0, :, rows])
            if sparse:
                outputs.append(sparse(query[0, :, rows], held[0], held[1], scale)[None])
                continue
            keys, values = held[:, None, :, : mask.shape[1]]
            if len(mask) * group >= _PRODUCT_ROWS and onednn_pays_in_fp32(query):
                outputs.append(attend_by_products(query[:, :, rows], keys[0], values[0], mask, scale))
                continue
            # The query heads that share a key head go in as further queries, so the keys are read once.
            queries = query[:, :, rows].to(keys.dtype).reshape(1, key.shape[1], -1, query.shape[-1])
            masks = mask if group == 1 or len(mask) == 1 else mask.repeat(group, 1)
            output = scaled_dot_product_attention(queries, keys, values, masks, scale=scale)
            outputs.append(output.reshape(1, query.shape[1], len(mask), -1).transpose(1, 2))
        return torch.cat(outputs, dim=1)
