"""The reader for a small model on a CPU. All trees share one cache, and a layer attends for all of them at once.

With a model this small, the calls that the per-tree reader makes for each tree would cost many times the arithmetic.
Here each token gets the list of its ancestors' places in the cache, so there is no padding either.
"""

import warnings
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from transformers import PreTrainedConfig, PreTrainedModel

from headway.models.architectures import is_narrow, sliding_window
from headway.models.decoding.readers.base import Pass, TreeReader, Work, path_bits
from headway.models.decoding.readers.direct import body_of
from headway.models.decoding.token_tree import Leaf, TokenTree
from headway.models.kernels.attention.masked import AttentionOptions

_PAGE = 16  # In slots.
_PASS_TOKENS = 1024
_NO_PAGE = -1


def suits_pages(config: PreTrainedConfig) -> bool:
    """Say whether a model is small, and has the plain attention that this reader computes."""
    config = config.get_text_config()
    has_window = any(sliding_window(config, layer) for layer in range(config.num_hidden_layers))
    return is_narrow(config) and not has_window and not getattr(config, "attn_logit_softcapping", None)


class _PagedCache:
    """Keys and values by layer. A tree has a lane in a table, which says on which page each of its slots lies."""

    def __init__(self) -> None:
        self._lanes: weakref.WeakKeyDictionary[TokenTree, int] = weakref.WeakKeyDictionary()
        self._table = np.full((0, 1), _NO_PAGE)  # [lane, page of that tree]
        self._free_lanes: list[int] = []
        self._abandoned_lanes: list[int] = []  # A tree may die at any time, so its pages are taken back later.
        self._free_pages: list[int] = []
        self._page_count = 0
        self._layers: dict[int, Tensor] = {}

    def lane(self, tree: TokenTree) -> int:
        """Return a tree's lane, which it keeps for as long as it lives."""
        lane = self._lanes.get(tree)
        if lane is None:
            if not self._free_lanes:
                count = len(self._table)
                self._table = np.pad(self._table, ((0, count + 1), (0, 0)), constant_values=_NO_PAGE)
                self._free_lanes += range(count, len(self._table))
            lane = self._lanes[tree] = self._free_lanes.pop()
            weakref.finalize(tree, self._abandoned_lanes.append, lane)
        return lane

    def reclaim(self) -> None:
        """Take back the lanes and pages of the trees that have died."""
        while self._abandoned_lanes:
            lane = self._abandoned_lanes.pop()
            pages = self._table[lane]
            self._free_pages += pages[pages != _NO_PAGE].tolist()
            pages[:] = _NO_PAGE
            self._free_lanes.append(lane)

    def reserve(self, lanes: np.ndarray, slots: np.ndarray) -> None:
        """Give a page to each of these slots that has none. Each layer grows when it next stores."""
        columns = slots // _PAGE
        if columns.max() >= self._table.shape[1]:
            self._table = np.pad(self._table, ((0, 0), (0, columns.max())), constant_values=_NO_PAGE)
        cells = lanes * self._table.shape[1] + columns
        lacking = np.unique(cells[self._table.take(cells) == _NO_PAGE])
        if len(lacking) > len(self._free_pages):
            added = max(len(lacking), self._page_count)
            self._free_pages += range(self._page_count, self._page_count + added)
            self._page_count += added
        self._table.put(lacking, [self._free_pages.pop() for _ in lacking])

    def places(self, lanes: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Return where in the cache these slots of these lanes lie."""
        columns = slots // _PAGE
        pages = self._table.take(lanes * self._table.shape[1] + columns)
        return slots + (pages - columns) * _PAGE

    def store(self, layer: int, places: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Take [key head, token, channel], and return the layer's cache, [keys or values, key head, place, channel]."""
        held = self._layers.get(layer)
        capacity = self._page_count * _PAGE
        if held is None or held.shape[2] < capacity:
            grown = torch.empty(2, len(key), capacity, key.shape[-1], dtype=torch.float32)
            if held is not None:
                grown[:, :, : held.shape[2]] = held
            held = self._layers[layer] = grown
        held.index_copy_(2, places, torch.stack([key.float(), value.float()]))
        return held


class _Pairs(NamedTuple):
    """The scores that a pass computes.

    Attributes:
        matrix: Sparse, [head and token, key head and place].
        lengths: How many scores each of its rows has.
    """

    matrix: Tensor
    lengths: np.ndarray


class _ListAttention:
    """The attention of one pass, in which each token reads a list of places."""

    def __init__(self, cache: _PagedCache, tokens: Sequence[Leaf]) -> None:
        self._cache = cache
        self._nodes = [node for _, node in tokens]
        self._lanes = np.array([cache.lane(tree) for tree, _ in tokens])
        self.depths = np.array([node.depth for node in self._nodes])
        slots = np.array([node.slot for node in self._nodes])
        cache.reserve(self._lanes, slots)
        self._places = torch.from_numpy(cache.places(self._lanes, slots))
        self._pairs: dict[tuple[int, ...], _Pairs] = {}  # Layers of one shape share these.

    @cached_property
    def _seen(self) -> np.ndarray:
        """The places that the first token sees, then those that the second sees, and so on."""
        paths = [node.path for node in self._nodes]
        width = max(paths).bit_length()
        sees = np.unpackbits(path_bits(paths, width), 1, width, "little").view(bool)
        slots = np.flatnonzero(sees) - np.repeat(np.arange(len(paths)) * width, self.depths + 1)
        return self._cache.places(np.repeat(self._lanes, self.depths + 1), slots)

    def _pair_up(self, heads: int, key_heads: int, capacity: int) -> _Pairs:
        starts = np.arange(key_heads).repeat(heads // key_heads) * capacity
        columns = torch.from_numpy(np.add.outer(starts, self._seen).ravel())
        lengths = np.tile(self.depths + 1, heads)
        rows = torch.from_numpy(np.concatenate([[0], lengths.cumsum()]))
        size = (len(lengths), key_heads * capacity)
        scores = torch.zeros(len(columns), dtype=torch.float32)
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that the layout is in beta.
            return _Pairs(torch.sparse_csr_tensor(rows, columns, scores, size, check_invariants=False), lengths)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Take [1, head, token, channel] and return [1, token, head, channel]."""
        with torch.autocast("cpu", enabled=False):  # The sparse product has no kernel in half precision.
            held = self._cache.store(layer, self._places, key[0], value[0])
            shape = (query.shape[1], *held.shape[1:3])
            if shape not in self._pairs:
                self._pairs[shape] = self._pair_up(*shape)
            pairs, lengths = self._pairs[shape]
            keys, values = held.flatten(1, 2)
            queries = query.flatten(0, 2).float()
            torch.sparse.sampled_addmm(pairs, queries, keys.T, beta=0, alpha=options.scale, out=pairs)

            # This is a softmax over rows of different lengths. The division waits until the values have been summed.
            starts = pairs.crow_indices()[:-1]
            scores = pairs.values().numpy()
            weights = torch.from_numpy(scores - np.maximum.reduceat(scores, starts.numpy()).repeat(lengths)).exp_()
            totals = torch.from_numpy(np.add.reduceat(weights.numpy(), starts.numpy()))
            output = embedding_bag(pairs.col_indices(), values, starts, mode="sum", per_sample_weights=weights)
            return output.div_(totals[:, None]).view(query.shape).transpose(1, 2).to(value.dtype)


class PagedReader(TreeReader):
    """Packs all trees' tokens into one row, with a number of operations that does not grow with the trees."""

    takes_guesses = True

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__(network)
        self._cache = _PagedCache()
        self._body = body_of(network)

    def passes(self, leaves: Work) -> Iterator[Pass]:
        """Read these leaves and their unread ancestors."""
        self._cache.reclaim()
        unread = [(tree, node) for tree, nodes in leaves.items() for node in tree.to_read(nodes)]
        for start in range(0, len(unread), _PASS_TOKENS):
            yield self._read(unread[start : start + _PASS_TOKENS])

    def _read(self, tokens: Sequence[Leaf]) -> Pass:
        attention = _ListAttention(self._cache, tokens)
        ids = self._indices([node.token for _, node in tokens])
        states = self._body(ids, torch.from_numpy(attention.depths), attention)
        for tree, node in tokens:
            node.read_in = tree.generation
        return Pass(states, {node: index for index, (_, node) in enumerate(tokens)})
