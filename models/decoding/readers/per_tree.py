"""The reader for a CPU. Each tree has a cache of just its own size, and attends by the kernel that suits its shape."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from headway.models.decoding.readers.base import Pass, TreeReader, Work, path_bits
from headway.models.decoding.token_tree import Node, TokenTree, by_tree
from headway.models.kernels.attention.blockwise import attend_by_products
from headway.models.kernels.attention.hook import tree_inputs
from headway.models.kernels.attention.masked import AttentionOptions, additive_mask, folded_attention
from headway.models.kernels.attention.sparse import SparseAttention
from headway.models.kernels.linear import onednn_pays_in_fp32

_PASS_TOKENS = 1024  # A pass's mask grows with its tokens times the tree's.
_GROWTH = 256  # A cache grows by at least so many slots.
_PRODUCT_ROWS = 128  # With fewer queries a key head, SDPA's single call is faster than plain products.
# Lists of keys win from so many queries, if each sees at most this share of the slots.
_SPARSE_ROWS = 8
_SPARSE_SHARE = 1 / 3


class _TreeCache:
    """One tree's keys and values by layer, and the position of the token in each slot."""

    def __init__(self) -> None:
        self.depths = np.zeros(0, np.int64)
        self._layers: dict[int, Tensor] = {}

    def reserve(self, count: int) -> None:
        """Make room for `count` slots. Each layer grows when it next stores."""
        if count > len(self.depths):
            capacity = count + max(_GROWTH, count // 4)
            self.depths = np.pad(self.depths, (0, capacity - len(self.depths)))

    def store(self, layer: int, slots: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Take [key head, token, channel], and return the layer's cache, [keys or values, key head, slot, channel]."""
        held = self._layers.get(layer)
        if held is None or held.shape[2] < len(self.depths):
            grown = value.new_zeros(2, len(key), len(self.depths), key.shape[-1])
            if held is not None:
                grown[:, :, : held.shape[2]] = held
            held = self._layers[layer] = grown
        held[0].index_copy_(1, slots, key.to(held.dtype))
        held[1].index_copy_(1, slots, value)
        return held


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
        self._masks: dict[int | None, tuple[Tensor, SparseAttention | None]] = {}  # By the layers' window.
        cache.depths[slots] = self._depths

    def _mask(self, held: Tensor, options: AttentionOptions) -> tuple[Tensor, SparseAttention | None]:
        """Return the additive mask, [query, slot], and the same as lists of keys if those would be faster."""
        if options.window not in self._masks:
            sees = self._sees
            most_seen = int(self._depths.max()) + 1
            if options.window:
                sees = sees & (self._depths[:, None] - self._cache.depths[: self._width] < options.window)
                most_seen = min(most_seen, options.window)
            mask = additive_mask(torch.from_numpy(sees).to(held.device), held.dtype)
            few_seen = self.size >= _SPARSE_ROWS and most_seen <= _SPARSE_SHARE * self._width
            has_kernel = mask.is_cpu and mask.dtype == torch.float32 and not options.softcap
            sparse = SparseAttention(mask, most_seen) if few_seen and has_kernel else None
            self._masks[options.window] = (mask, sparse)
        return self._masks[options.window]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Take its own tokens as [1, head, token, channel], and return [1, token, head, channel]."""
        held = self._cache.store(layer, self._slots, key[0], value[0])
        mask, sparse = self._mask(held, options)
        if sparse:
            return sparse(query[0], held[0], held[1], options.scale)[None]
        keys, values = held[:, None, :, : self._width]
        group = query.shape[1] // key.shape[1]
        if self.size * group >= _PRODUCT_ROWS and onednn_pays_in_fp32(query) and not options.softcap:
            return attend_by_products(query, keys[0], values[0], mask, options.scale)
        if group > 1 and self.size > 1:  # A single row is broadcast.
            mask = mask.repeat(group, 1)
        return folded_attention(query, keys, values, mask, options)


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
        inputs = tree_inputs(tokens[None], depths[None], _PartsAttention(parts))
        states = self._body(**inputs).last_hidden_state[0]
        for tree, nodes in work.items():
            tree.mark_read(nodes)
        return Pass(states, {node: index for index, node in enumerate(row)})
