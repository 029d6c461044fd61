"""The reader for any causal model, with its stock layers and transformers' own cache.

A recurrent layer's state cannot be cut back to an earlier token, so a dialogue's prefix is reused through snapshots of
the cache. They are taken at growing distances from the end of a prompt, since the next prompt most often differs near
its end.
"""

import copy
import inspect
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers import PreTrainedModel

from headway.models.decoding.readers.base import Reader
from headway.models.decoding.readers.stock_caches import CacheRows, holds_keys, join_caches
from headway.models.decoding.token_tree import Leaf, Node, TokenTree
from headway.models.kernels.availability import free_memory

MEMORY_SHARE = 0.2  # Of the free memory: once for the running batch, and once for snapshots.
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")  # It goes by all these names.
_SNAPSHOT_DISTANCES = (16, 64, 256, 1024, 4096)
_SNAPSHOTS_OF_A_TREE = 8
_BATCHED_TOKENS = 3  # A leaf with more unread tokens is read alone, in one pass.
_BATCH_COPIES = 4  # The last two batches are kept, and the next one is copied as it grows.


class CacheUse(NamedTuple):
    """What a model's cache can be trusted with.

    Attributes:
        steps: Reading one more token after the cached ones.
        continues: Reading several more in one pass.
        joins: Sharing a batch with sequences of other lengths, padded on the left.
    """

    steps: bool = True
    continues: bool = True
    joins: bool = True


@dataclass(frozen=True, eq=False)
class _State:
    """The model's cache after reading a node. It is never changed, since several paths may go on from it."""

    cache: Any  # Most models have a `transformers.Cache`. Some have a class or a list of their own.
    row: int
    generation: int


def _size_of(value: object) -> int:
    """Return the bytes of the tensors in a cache of any kind."""
    if isinstance(value, Tensor):
        return value.nbytes
    if isinstance(value, dict):
        return sum(map(_size_of, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_size_of, value))
    is_part = "Cache" in type(value).__name__ or "Layer" in type(value).__name__
    return _size_of(vars(value)) if is_part and not isinstance(value, type) else 0


class _Snapshots:
    """Each tree's snapshots. The least recently used go when a tree has too many, or all take too much memory."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._of_tree: WeakKeyDictionary[TokenTree, dict[Node, tuple[_State, int]]] = WeakKeyDictionary()

    def use(self, tree: TokenTree, node: Node) -> _State | None:
        """Return the snapshot after a node, if there is one, and count it as just used."""
        snapshots = self._of_tree.get(tree, {})
        if node not in snapshots:
            return None
        snapshots[node] = snapshots.pop(node)
        return snapshots[node][0]

    def add(self, tree: TokenTree, node: Node, state: _State) -> None:
        """Keep a snapshot."""
        snapshots = self._of_tree.pop(tree, {})
        self._of_tree[tree] = snapshots
        snapshots[node] = (state, _size_of(state.cache))
        if len(snapshots) > _SNAPSHOTS_OF_A_TREE:
            del snapshots[next(iter(snapshots))]
        while sum(size for kept in self._of_tree.values() for _, size in kept.values()) > self._budget:
            del self._of_tree[next(iter(self._of_tree))]


class StockReader(Reader):
    """Reads each prompt alone, from the nearest snapshot, and then all paths together, a token a pass."""

    def __init__(self, network: PreTrainedModel, use: CacheUse) -> None:
        super().__init__(network)
        self.use = use
        self._device = network.device
        self._accepted = inspect.signature(network.forward).parameters
        self._cache_name = next((name for name in _CACHE_ARGUMENTS if name in self._accepted), "past_key_values")
        self._budget = int(MEMORY_SHARE * free_memory(self._device))
        self._token_bytes = 0  # What a token adds to a cache, by the last prompt.
        self._snapshots = _Snapshots(self._budget)
        self._recent: deque[dict[Node, _State]] = deque(maxlen=3)  # The states from this call and the last two.

    def admit(self, trees: Sequence[TokenTree]) -> Sequence[TokenTree]:
        """Return the first of the trees, at least one, whose padded batch fits the budget."""
        longest = 0
        for count, tree in enumerate(trees):
            longest = max(longest, tree.slots.count)
            if count and (count + 1) * longest * self._token_bytes * _BATCH_COPIES > self._budget:
                return trees[:count]
        return trees

    def logits(self, leaves: Sequence[Leaf]) -> Tensor:
        """Return the next token's logits after each leaf, [leaf, vocabulary], in fp32."""
        self._recent.append({})
        found: dict[Node, Tensor] = {}
        short_paths = []
        for tree, leaf in sorted(dict.fromkeys(leaves), key=lambda pair: pair[1].depth):
            state, unread = self._nearest_state(tree, leaf)
            if state and len(unread) <= _BATCHED_TOKENS:
                short_paths.append((tree, unread))
                assert unread[0].parent is not None
                self._recent[-1][unread[0].parent] = state  # If it is a snapshot, a later prompt could push it out.
            else:
                found[leaf] = self._read_alone(tree, state, unread)
        for index in range(_BATCHED_TOKENS):
            due = {path[index]: tree for tree, path in short_paths if index < len(path) and path[index] not in found}
            groups = [due] if self.use.joins and due else [{node: tree} for node, tree in due.items()]
            for group in groups:
                found.update(self._read_together(group))
        return torch.stack([found[node] for _, node in leaves]).float()

    def _state_after(self, tree: TokenTree, node: Node) -> _State | None:
        for states in reversed(self._recent):
            if node in states and states[node].generation == tree.generation:
                return states[node]
        snapshot = self._snapshots.use(tree, node)
        return snapshot if snapshot and snapshot.generation == tree.generation else None

    def _nearest_state(self, tree: TokenTree, leaf: Node) -> tuple[_State | None, list[Node]]:
        """Return the state from which to reach a leaf, and the nodes to read from there, the leaf last."""
        unread: list[Node] = []
        for node in leaf.lineage():
            usable = self.use.steps and unread and (self.use.continues or len(unread) <= _BATCHED_TOKENS)
            state = self._state_after(tree, node) if usable else None
            if state:
                return state, unread[::-1]
            unread.append(node)
        return None, unread[::-1]

    def _batch_of(self, groups: Sequence[Sequence[tuple[Node, _State]]]) -> Any:
        """Return a new cache with a row for each node, from its parent's state. A group's states share a cache."""
        if not self.use.joins:
            (((_, state),),) = groups
            return copy.deepcopy(state.cache)
        sources = []
        for group in groups:
            states = [state for _, state in group]
            sources.append(CacheRows(states[0].cache, torch.tensor([s.row for s in states], device=self._device)))
        return join_caches(sources, width=max(node.depth for group in groups for node, _ in group))

    def _snapshot_points(self, tree: TokenTree, unread: Sequence[Node]) -> list[int]:
        """Return how many of the nodes have been read at each point where a snapshot is due."""
        if not (self.use.steps and self.use.continues):
            return []
        points = {len(unread) - distance for distance in _SNAPSHOT_DISTANCES}
        # Where this prompt leaves the earlier ones, the next may leave it too.
        points.add(sum(node.read_in == tree.generation for node in unread))
        return sorted(point for point in points if _SNAPSHOT_DISTANCES[0] <= point < len(unread))

    def _read_alone(self, tree: TokenTree, state: _State | None, unread: Sequence[Node]) -> Tensor:
        """Read a path, taking snapshots on the way, and return the logits after its last node."""
        cache = self._batch_of([[(unread[0], state)]]) if state else None
        start = 0
        for point in self._snapshot_points(tree, unread):
            _, cache = self._forward([unread[start:point]], cache)
            self._snapshots.add(tree, unread[point - 1], _State(copy.deepcopy(cache), 0, tree.generation))
            start = point
        logits, cache = self._forward([unread[start:]], cache)
        tree.mark_read(unread)
        self._recent[-1][unread[-1]] = _State(cache, 0, tree.generation)
        self._token_bytes = _size_of(cache) // (unread[-1].depth + 1)
        return logits[0]

    def _read_together(self, due: dict[Node, TokenTree]) -> dict[Node, Tensor]:
        """Read nodes whose parents' states are at hand, and return the logits after each."""
        by_cache: dict[int, list[tuple[Node, _State]]] = {}
        for node, tree in due.items():
            state = self._state_after(tree, node.parent) if node.parent else None
            assert state is not None
            by_cache.setdefault(id(state.cache), []).append((node, state))
        nodes = [node for members in by_cache.values() for node, _ in members]
        cache = self._batch_of(list(by_cache.values()))
        logits, cache = self._forward([[node] for node in nodes], cache)
        for row, node in enumerate(nodes):
            due[node].mark_read([node])
            self._recent[-1][node] = _State(cache, row, due[node].generation)
        return dict(zip(nodes, logits, strict=True))

    def _forward(self, rows: Sequence[Sequence[Node]], cache: Any) -> tuple[Tensor, Any]:
        """Read rows of equal length after a cache. Return the last logits, [row, vocabulary], and the grown cache."""
        tokens = torch.tensor([[node.token for node in row] for row in rows], device=self._device)
        positions = torch.tensor([[node.depth for node in row] for row in rows], device=self._device)
        optional = {"position_ids": positions, "logits_to_keep": 1}
        depths = {row[-1].depth for row in rows}
        if len(depths) > 1 and holds_keys(cache):  # A recurrent state has no padding to hide.
            padding = max(depths) - positions[:, -1:]
            optional["attention_mask"] = (torch.arange(max(depths) + 1, device=self._device) >= padding).long()
        arguments = {name: value for name, value in optional.items() if name in self._accepted}
        if not self.use.steps:
            return self.network(input_ids=tokens, use_cache=False, **arguments).logits[:, -1], None
        output = self.network(input_ids=tokens, use_cache=True, **arguments, **{self._cache_name: cache})
        return output.logits[:, -1], output[self._cache_name]
