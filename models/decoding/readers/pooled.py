"""The reader for a GPU. A pass is a grid with a row of tokens for each dialogue, and makes one attention call a layer.

A small pass is bound by kernel launches, so it is padded to one of a few shapes and replayed as a CUDA graph. A large
one, which reads prompts, is bound by arithmetic, so it keeps its own shape and runs plainly.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from headway.models.architectures import language_model_of
from headway.models.decoding.readers.base import Pass, TreeReader, Work, path_bits
from headway.models.decoding.readers.pool import CachePool, power_of_two
from headway.models.decoding.token_tree import TokenTree
from headway.models.kernels.attention.hook import tree_inputs
from headway.models.kernels.attention.masked import AttentionOptions, additive_mask, folded_attention
from headway.models.kernels.availability import free_memory
from headway.models.kernels.gpu.cuda_graphs import Graphs, Outputs, Tensors
from headway.models.kernels.self_check import compute_dtype

MEMORY_SHARE = 0.4  # Of what is free once the model is loaded. The rest is for activations and for other models.
_FREE_TOKENS = 32  # A pass of so many tokens takes no longer than a pass of one.
_GRAPH_ROW = 64  # The longest row of a pass that is replayed.
_GRAPH_TOKENS = 2048
_PASS_TOKENS = 8192
_MASK_CELLS = 2**25  # A pass's tokens times the slots that they attend over.
_SPARE_TOKENS = 2048  # More padding than this costs more than another pass.


class _Grid(NamedTuple):
    """The shape of a pass.

    Attributes:
        rows: How many trees it has room for.
        length: The tokens in each row.
        width: The slots that attention spans.
        in_place: Whether row i is lane i, so that attention reads the pool itself and not a copy of some lanes.
        replayed: Whether it runs as a CUDA graph.
    """

    rows: int
    length: int
    width: int
    in_place: bool
    replayed: bool


def _rounded_width(slots: int) -> int:
    """Round up to 256, 512, 768, 1024, 1536, 2048, 3072 and so on."""
    step = max(256, power_of_two(slots) // 4)
    return -(-slots // step) * step


class _GridAttention:
    """The attention of one pass. `inputs` is what `PooledReader._fill` returns, on the device."""

    def __init__(self, pool: CachePool, grid: _Grid, inputs: Tensors) -> None:
        self._pool = pool
        self._grid = grid
        self._lanes = inputs["lanes"]
        _, self._depths, self._slots = inputs["nodes"]
        bits = torch.arange(8, dtype=torch.uint8, device=self._lanes.device)
        self._sees = (inputs["paths"][..., None] >> bits & 1).flatten(2).bool()  # [row, token, slot]
        self._masks: dict[tuple[int | None, int], Tensor] = {}
        pool.depths[self._lanes[:, None], self._slots] = self._depths

    def _own_lanes(self, buffer: Tensor) -> Tensor:
        """Take [lane, slot, ...] and return [row, slot within the pass's width, ...]."""
        spanned = buffer[:, : self._grid.width]
        return spanned[: self._grid.rows] if self._grid.in_place else spanned.index_select(0, self._lanes)

    def _mask(self, window: int | None, group: int, dtype: torch.dtype) -> Tensor:
        """Return the additive mask, [row, 1, head of a group and token, slot]."""
        if (window, group) not in self._masks:
            sees = self._sees
            if window:
                distances = self._depths[:, :, None] - self._own_lanes(self._pool.depths)[:, None]
                sees = sees & (distances < window)
            self._masks[window, group] = additive_mask(sees, dtype).repeat(1, group, 1)[:, None]
        return self._masks[window, group]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Take [row, head, token, channel] and return [row, token, head, channel]."""
        buffer = self._pool.store(layer, self._lanes[:, None], self._slots, key, value)
        keys, values = self._own_lanes(buffer).permute(2, 0, 3, 1, 4)
        mask = self._mask(options.window, query.shape[1] // key.shape[1], keys.dtype)
        return folded_attention(query, keys, values, mask, options)


class PooledReader(TreeReader):
    """Reads over a `CachePool`, with operations whose number does not grow with the dialogues."""

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__(network)
        self._body = language_model_of(network)
        self.graphs = Graphs("decoding", self._device, compute_dtype(next(network.parameters())))
        self.pool = CachePool(self._device, int(MEMORY_SHARE * free_memory(self._device)), self.graphs.clear)

    def admit(self, trees: Sequence[TokenTree]) -> Sequence[TokenTree]:
        """Return those of the trees, at least one, that the pool has room for at once."""
        return self.pool.admit(trees)

    def passes(self, leaves: Work) -> Iterator[Pass]:
        """Read these leaves and their unread ancestors. A pass's states last only until the next is asked for."""
        waiting = dict(leaves)
        while waiting:
            unread = {tree: tree.to_read(waiting.pop(tree)) for tree in self.pool.admit(list(waiting))}
            while unread:
                work = self._next_work(unread)
                yield self._read(work)
                for tree, nodes in work.items():
                    unread[tree] = unread[tree][len(nodes) :]
                    if not unread[tree]:
                        del unread[tree]

    def _next_work(self, unread: Work) -> Work:
        """Choose a pass's nodes: those of the tree with the most, and of the others that need little padding."""
        most_tokens = min(_PASS_TOKENS, max(1, _MASK_CELLS // max(tree.slots.count for tree in unread)))
        trees = sorted(unread, key=lambda tree: -len(unread[tree]))
        length = min(len(unread[trees[0]]), most_tokens)
        work: Work = {}
        padding = 0
        for tree in trees[: most_tokens // length]:
            nodes = unread[tree][:length]
            padding += length - len(nodes)
            if padding > _SPARE_TOKENS:
                break
            work[tree] = nodes
        return work

    def _grid_for(self, work: Work) -> _Grid:
        length = max(map(len, work.values()))
        width = _rounded_width(max(tree.slots.count for tree in work))
        rows = power_of_two(len(work))
        if length > _GRAPH_ROW or rows * power_of_two(length) > _GRAPH_TOKENS:
            return _Grid(len(work), length, width, in_place=False, replayed=False)
        # Reading idle lanes along with these is cheaper than copying these, until the idle ones are the most.
        span = min(power_of_two(1 + max(self.pool.lane_of[tree] for tree in work)), self.pool.lanes)
        in_place = span <= 2 * rows
        if in_place:
            rows = span
        return _Grid(rows, max(power_of_two(length), _FREE_TOKENS // rows), width, in_place, replayed=True)

    def _fill(self, work: Work, grid: _Grid) -> tuple[Tensors, list[int]]:
        """Lay the nodes out on the host.

        Returns:
            The pass's inputs, and each node's index among the grid's tokens. The inputs are `lanes`, [row]; `nodes`,
            [token id or depth or slot, row, token]; and `paths`, [row, token, byte].
        """
        lanes = np.arange(grid.rows) if grid.in_place else np.zeros(grid.rows, np.int64)
        places: list[int] = []
        for number, (tree, nodes) in enumerate(work.items()):
            row = self.pool.lane_of[tree] if grid.in_place else number
            lanes[row] = self.pool.lane_of[tree]
            places += range(row * grid.length, row * grid.length + len(nodes))
        nodes = [node for nodes in work.values() for node in nodes]
        # A padding token stores where nothing looks. It attends to slot 0, since attending to nothing would give NaN.
        fields = np.zeros((3, grid.rows * grid.length), np.int64)
        fields[2] = self.pool.capacity
        fields[:, places] = [[n.token for n in nodes], [n.depth for n in nodes], [n.slot for n in nodes]]
        paths = np.zeros((grid.rows * grid.length, grid.width // 8), np.uint8)
        paths[:, 0] = 1
        paths[places] = path_bits([node.path for node in nodes], grid.width)
        inputs = {
            "lanes": torch.from_numpy(lanes),
            "nodes": torch.from_numpy(fields.reshape(3, grid.rows, grid.length)),
            "paths": torch.from_numpy(paths.reshape(grid.rows, grid.length, -1)),
        }
        return inputs, places

    def _forward(self, grid: _Grid, inputs: Tensors) -> Outputs:
        tokens, depths, _ = inputs["nodes"]
        arguments = tree_inputs(tokens, depths, _GridAttention(self.pool, grid, inputs))
        return [self._body(**arguments).last_hidden_state.flatten(0, 1)]

    def _read(self, work: Work) -> Pass:
        grid = self._grid_for(work)
        inputs, places = self._fill(work, grid)
        if grid.replayed:
            (states,) = self.graphs.run(partial(self._forward, grid), inputs, variant=grid)
        else:
            on_device = {name: tensor.to(self._device, non_blocking=True) for name, tensor in inputs.items()}
            (states,) = self._forward(grid, on_device)
        for tree, nodes in work.items():
            tree.mark_read(nodes)
        read = (node for nodes in work.values() for node in nodes)
        return Pass(states, dict(zip(read, places, strict=True)))
