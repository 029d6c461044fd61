"""A dialogue's token tree for decoding, in which a token appears once, however many paths share it.

The tree says which slot of a cache holds each token. A reader, which runs the model, owns the cache itself.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from weakref import ref

import numpy as np

from headway.datamodules.batching.tree import shared_length

_NO_PARENT = -1


class Slots:
    """Hands out places in a cache. A dead branch's places are used again, so nothing is ever moved to make room."""

    def __init__(self) -> None:
        self.count = 0  # How many have ever been in use at once.
        self.free: list[int] = []  # A heap.
        self.children: dict[tuple[int, int], ref[Node]] = {}  # The living nodes, by their parent's slot and token.

    def take(self) -> int:
        """Return the lowest free slot, so that attention spans as few slots as it can."""
        if self.free:
            return heapq.heappop(self.free)
        self.count += 1
        return self.count - 1


class Node:
    """A token. It lives, with its ancestors, for as long as anything refers to it.

    Attributes:
        depth: Its position in the text.
        path: A bit for each slot that it attends to, which are its own and its ancestors'.
        read_in: The `generation` of its tree in which the model last read it.
    """

    __slots__ = ("__weakref__", "_key", "_slots", "depth", "parent", "path", "read_in", "slot", "token")

    def __init__(self, slots: Slots, parent: "Node | None", token: int) -> None:
        self._slots = slots
        self.parent = parent
        self.token = token
        self.slot: int = slots.take()
        self._key = (parent.slot if parent else _NO_PARENT, token)
        self.depth: int = parent.depth + 1 if parent else 0
        self.path: int = (parent.path if parent else 0) | 1 << self.slot
        self.read_in = -1
        slots.children[self._key] = ref(self)

    # The function is bound early, because modules are gone by the time that the interpreter exits.
    def __del__(self, push: Callable[[list[int], int], None] = heapq.heappush) -> None:
        self._slots.children.pop(self._key, None)
        push(self._slots.free, self.slot)

    def lineage(self) -> Iterator["Node"]:
        """Yield this node, then its ancestors from the nearest to the root."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent


class TokenTree:
    """The tokens of one dialogue and of its possible continuations.

    Attributes:
        kept: Whatever holds the nodes that the next call may want again. All others give their slots back.
        generation: Counts the times that the tree's cache was dropped.
    """

    def __init__(self) -> None:
        self.slots = Slots()
        self.kept: object = None
        self.generation = 0
        self._last_prompt: tuple[np.ndarray, ref[Node]] | None = None

    def grow(self, node: Node | None, tokens: Iterable[int]) -> Node:
        """Return the end of a path that starts after `node`, or at the root. Only tokens that are new are added."""
        slots = self.slots
        for token in tokens:
            known = slots.children.get((node.slot if node else _NO_PARENT, token))
            node = (known and known()) or Node(slots, node, token)
        assert node is not None, "A path needs at least one token."
        return node

    def grow_prompt(self, prompt: np.ndarray) -> Node:
        """Like `grow` from the root, but quick where the prompt begins as the last one did, as rollouts' prompts do."""
        node = None
        shared = 0
        if self._last_prompt:
            last_prompt, last_end = self._last_prompt
            node = last_end()
            shared = shared_length(last_prompt, prompt) if node else 0
        while node and node.depth >= shared:
            node = node.parent
        end = self.grow(node, prompt[shared:].tolist())
        self._last_prompt = (prompt, ref(end))
        return end

    def to_read(self, leaves: Iterable[Node]) -> list[Node]:
        """Return the nodes that the model must read to give these leaves' outputs, each after its unread parent.

        A leaf that was read before is read again, since only its keys and values were kept.
        """
        found: dict[Node, None] = {}
        for leaf in leaves:
            unread = [leaf]
            node = leaf.parent
            while node and node.read_in != self.generation and node not in found:
                unread.append(node)
                node = node.parent
            for node in reversed(unread):
                found[node] = None
        return list(found)

    def mark_read(self, nodes: Iterable[Node]) -> None:
        """Note that the cache now holds these nodes."""
        for node in nodes:
            node.read_in = self.generation

    def forget(self) -> None:
        """Note that the cache no longer holds any node."""
        self.generation += 1


Leaf = tuple[TokenTree, Node]  # A node after which the next token is wanted, and its tree.


def by_tree(leaves: Sequence[Leaf]) -> dict[TokenTree, list[Node]]:
    """Group leaves by their tree, in the order in which the trees first appear."""
    grouped: dict[TokenTree, list[Node]] = {}
    for tree, node in leaves:
        grouped.setdefault(tree, []).append(node)
    return grouped
