"""The reader for a CPU. Each tree has a cache of just its own size, and attends by the kernel that suits its shape."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from headway.core.host_memory import keep_freed_blocks
from headway.models.decoding.readers.base import Pass, TreeReader, Work, path_bits
from headway.models.decoding.readers.direct import body_of
from headway.models.decoding.token_tree import Node, TokenTree, by_tree
from headway.models.kernels.attention.blockwise import attend_by_products
from headway.models.kernels.attention.masked import AttentionOptions, additive_mask, folded_attention
from headway.models.kernels.attention.sparse import SparseAttention
from headway.models.kernels.linear import onednn_pays_in_fp32

_PASS_TOKENS = 1024  # A pass's mask grows with its tokens times the tree's.
_GROWTH = 256  # A cache grows by at least so many slots.
_PRODUCT_ROWS = 128  # With fewer queries a key head, SDPA's single call is faster than plain products.
# Lists of keys win with up to so many queries a key head, or if each query sees at most this share of the pass's keys.
_SPARSE_ROWS = 24
_SPARSE_SHARE = 1 / 3
_COPIED_SHARE = 0.8  # If a pass sees less than this share of the slots that it spans, those are copied out first.

# Takes a pass's queries and a layer's whole cache of keys and of values, and returns what `_TreePart.attend` does.
_Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]


class _TreeCache:
    """One tree's keys and values by layer, and the position of the token in each slot."""

    def __init__(self) -> None:
        self.depths = np.zeros(0, np.int64)
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def reserve(self, count: int) -> None:
        """Make room for `count` slots. Each layer grows when it next stores."""
        if count > len(self.depths):
            capacity = count + max(_GROWTH, count // 4)
            self.depths = np.pad(self.depths, (0, capacity - len(self.depths)))

    def store(self, layer: int, slots: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Take [1, key head, token, channel], and return all the layer's keys and values, with slots for tokens."""
        held = self._layers.get(layer)
        if held is None or held[0].shape[2] < len(self.depths):
            grown = value.new_zeros(2, 1, key.shape[1], len(self.depths), key.shape[-1])
            for old, new in zip(held or (), grown, strict=False):
                new[:, :, : old.shape[2]] = old
            held = self._layers[layer] = (grown[0], grown[1])
        keys, values = held
        return keys.index_copy_(2, slots, key.to(keys.dtype)), values.index_copy_(2, slots, value)


class _DenseAttention:
    """The attention of one pass, in which each query is multiplied with each key that any of them sees.

    Args:
        mask: [query, slot], additive.
        seen: The slots that any query sees. The others belong to other branches, such as an agent's other prompts.
        group: How many heads share a key head.
    """

    def __init__(self, mask: Tensor, seen: np.ndarray, group: int, options: AttentionOptions) -> None:
        self._options = options
        self._copied = None
        if len(seen) < _COPIED_SHARE * mask.shape[1]:
            self._copied = torch.from_numpy(seen).to(mask.device)
            mask = mask.index_select(1, self._copied)
        self._mask = mask
        self._group = group

    @cached_property
    def _folded_mask(self) -> Tensor:
        return self._mask.repeat(self._group, 1)

    def _seen_part(self, cache: Tensor) -> Tensor:
        if self._copied is None:
            return cache.narrow(2, 0, self._mask.shape[1])
        return cache.index_select(2, self._copied)

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        keys = self._seen_part(keys)
        values = self._seen_part(values)
        has_many_rows = len(self._mask) * self._group >= _PRODUCT_ROWS
        if has_many_rows and onednn_pays_in_fp32(query) and not self._options.softcap:
            return attend_by_products(query, keys[0], values[0], self._mask, self._options.scale)
        return folded_attention(query, keys, values, self._folded_mask, self._options)


class _TreePart:
    """One tree's share of a pass."""

    def __init__(self, cache: _TreeCache, nodes: Sequence[Node], device: torch.device) -> None:
        slots = [node.slot for node in nodes]
        paths = [node.path for node in nodes]
        self.size = len(nodes)
        self._cache = cache
        self._slots = torch.tensor(slots, device=device)
        self._depths = np.array([node.depth for node in nodes])
        self._width = max(paths).bit_length()
        self._sees = np.unpackbits(path_bits(paths, self._width), 1, self._width, "little").view(bool)
        self._kernels: dict[tuple[AttentionOptions, torch.Size, torch.Size], _Kernel] = {}  # Like layers share one.
        cache.depths[slots] = self._depths

    def _kernel_for(self, query: Tensor, keys: Tensor, options: AttentionOptions) -> _Kernel:
        """Choose the kernel that suits this pass, and give it its mask."""
        sees = self._sees
        most_seen = int(self._depths.max()) + 1
        if options.window:
            sees = sees & (self._depths[:, None] - self._cache.depths[: self._width] < options.window)
            most_seen = min(most_seen, options.window)
        mask = additive_mask(torch.from_numpy(sees).to(keys.device), keys.dtype)

        seen = np.flatnonzero(sees.any(0))
        group = query.shape[1] // keys.shape[1]
        lists_win = self.size * group <= _SPARSE_ROWS or most_seen <= _SPARSE_SHARE * len(seen)
        if lists_win and mask.is_cpu and mask.dtype == torch.float32 and not options.softcap:
            return SparseAttention(mask, most_seen, query.shape[1], keys.shape, options.scale)
        return _DenseAttention(mask, seen, group, options)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Take its own tokens as [1, head, token, channel], and return [1, token, head, channel]."""
        keys, values = self._cache.store(layer, self._slots, key, value)
        kind = (options, query.shape, keys.shape)
        if kind not in self._kernels:
            self._kernels[kind] = self._kernel_for(query, keys, options)
        return self._kernels[kind](query, keys, values)


class _PartsAttention:
    """The attention of a pass whose tokens lie in one row, tree after tree."""

    def __init__(self, parts: Sequence[_TreePart]) -> None:
        self._parts = parts

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Take [1, head, token, channel] and return [1, token, head, channel]."""
        sizes = [part.size for part in self._parts]
        shares = zip(self._parts, query.split(sizes, 2), key.split(sizes, 2), value.split(sizes, 2), strict=True)
        outputs = [part.attend(layer, queries, keys, values, options) for part, queries, keys, values in shares]
        return torch.cat(outputs, dim=1)


class PerTreeReader(TreeReader):
    """Packs all trees' tokens into one row, and makes an attention call for each tree. A CPU wastes no work so."""

    takes_guesses = True

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__(network)
        keep_freed_blocks()
        self._body = body_of(network)
        self._caches: WeakKeyDictionary[TokenTree, _TreeCache] = WeakKeyDictionary()

    def passes(self, leaves: Work) -> Iterator[Pass]:
        """Read these leaves and their unread ancestors."""
        unread = [(tree, node) for tree, nodes in leaves.items() for node in tree.to_read(nodes)]
        for start in range(0, len(unread), _PASS_TOKENS):
            yield self._read(by_tree(unread[start : start + _PASS_TOKENS]))

    def _read(self, work: Work) -> Pass:
        parts = []
        for tree, nodes in work.items():
            cache = self._caches.setdefault(tree, _TreeCache())
            cache.reserve(tree.slots.count)
            parts.append(_TreePart(cache, nodes, self._device))
        row = [node for nodes in work.values() for node in nodes]
        tokens = self._indices([node.token for node in row])
        depths = self._indices([node.depth for node in row])
        states = self._body(tokens, depths, parts[0] if len(parts) == 1 else _PartsAttention(parts))
        for tree, nodes in work.items():
            tree.mark_read(nodes)
        return Pass(states, {node: index for index, node in enumerate(row)})
