"""The cache on a GPU: one buffer a layer, with a lane for each dialogue, within a budget of memory."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from headway.models.decoding.token_tree import TokenTree

MAX_LANES = 128
MIN_CAPACITY = 1024  # In slots.
_SCRATCH_SLOTS = 8  # Padding tokens store into the first of these. The others keep each lane aligned.


def power_of_two(least: int) -> int:
    """Return the smallest power of two that is at least `least`."""
    return 1 << (least - 1).bit_length()


class CachePool:
    """Keys and values for many trees, at addresses that change only when the pool is resized.

    A tree that loses its lane is read again when it next needs one.

    Args:
        budget: The bytes that the buffers may take. One tree alone may take more.
        on_resize: Called when the buffers have moved.

    Attributes:
        capacity: The slots of each lane. The slot of that number is for padding tokens, and nothing attends to it.
        depths: [lane, slot], the position of the token in each slot.
    """

    def __init__(self, device: torch.device, budget: int, on_resize: Callable[[], None]) -> None:
        self.budget = budget
        self.lanes = 0
        self.capacity = MIN_CAPACITY
        self.depths = torch.zeros(0, self.capacity + _SCRATCH_SLOTS, dtype=torch.long, device=device)
        self.lane_of: WeakKeyDictionary[TokenTree, int] = WeakKeyDictionary()  # The least recently used is first.
        self._on_resize = on_resize
        self._layers: dict[int, Tensor] = {}  # Each is [lane, slot, keys or values, key head, channel].
        self._slot_bytes = 0  # Over all layers. It is known once they have each stored something.

    @property
    def nbytes(self) -> int:
        """The memory that the keys and values take."""
        return sum(buffer.nbytes for buffer in self._layers.values())

    def store(self, layer: int, lanes: Tensor, slots: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Write a pass's keys and values.

        Args:
            lanes: [tree, 1].
            slots: [tree, token].
            key: [tree, key head, token, channel]. `value` has the same shape.

        Returns:
            The layer's whole buffer, [lane, slot, keys or values, key head, channel].
        """
        if layer not in self._layers:
            self._layers[layer] = value.new_zeros(*self.depths.shape, 2, key.shape[1], key.shape[-1])
            self._slot_bytes += self._layers[layer][0, 0].nbytes
        buffer = self._layers[layer]
        buffer[lanes, slots, 0] = key.transpose(1, 2).to(buffer.dtype)
        buffer[lanes, slots, 1] = value.transpose(1, 2)
        return buffer

    def admit(self, trees: Sequence[TokenTree]) -> list[TokenTree]:
        """Give lanes to as many of the trees as fit, and return those. Any that has a lane already goes first."""
        admitted: list[TokenTree] = []
        capacity = MIN_CAPACITY
        for tree in sorted(trees, key=lambda tree: tree not in self.lane_of):
            needed = max(capacity, power_of_two(tree.slots.count))
            if len(admitted) >= self._most_lanes(needed):
                break
            admitted.append(tree)
            capacity = needed
        newcomers = [tree for tree in admitted if tree not in self.lane_of]
        for tree in admitted:
            if tree in self.lane_of:
                self.lane_of[tree] = self.lane_of.pop(tree)
        if newcomers or capacity > self.capacity:
            try:
                self._make_room(len(admitted), len(newcomers), capacity)
            except torch.OutOfMemoryError:
                self._empty()
                if len(admitted) == 1:
                    raise
                # Something else has taken memory since the budget was set, so fewer dialogues go at a time.
                self.budget = len(admitted) // 2 * self._lane_bytes(capacity)
                return self.admit(trees)
            free = sorted(set(range(self.lanes)) - set(self.lane_of.values()))
            self.lane_of.update(zip(newcomers, free, strict=False))
        return admitted

    def _lane_bytes(self, capacity: int) -> int:
        return max(1, (capacity + _SCRATCH_SLOTS) * self._slot_bytes)

    def _most_lanes(self, capacity: int) -> int:
        return max(1, min(MAX_LANES, self.budget // self._lane_bytes(capacity)))

    def _empty(self) -> None:
        """Evict every tree and free the buffers. After a resize that failed midway, no lane can be trusted."""
        for tree in list(self.lane_of):
            self._evict(tree)
        self._resize(0, MIN_CAPACITY)

    def _make_room(self, active: int, newcomers: int, capacity: int) -> None:
        """Resize and evict until there is a free lane for each newcomer, and each lane has `capacity` slots."""
        if active <= self._most_lanes(self.capacity):  # Shrinking is for when it lets more dialogues in.
            capacity = max(capacity, self.capacity)
        # Some idle dialogues keep their lanes, since they are likely to speak again.
        useful = min(len(self.lane_of) + newcomers, max(4, 2 * active))
        lanes = min(max(self.lanes, power_of_two(useful)), self._most_lanes(capacity))
        for tree in list(self.lane_of):
            if tree.slots.count > capacity:
                self._evict(tree)
        while len(self.lane_of) + newcomers > lanes:
            self._evict(next(iter(self.lane_of)))
        if (lanes, capacity) != (self.lanes, self.capacity):
            self._resize(lanes, capacity)

    def _evict(self, tree: TokenTree) -> None:
        tree.forget()
        del self.lane_of[tree]

    def _resize(self, lanes: int, capacity: int) -> None:
        """Move the trees to the first lanes of new buffers, a layer at a time, so that little is ever held twice."""
        self._on_resize()
        residents = list(self.lane_of.items())
        old_lanes = torch.tensor([lane for _, lane in residents], dtype=torch.long, device=self.depths.device)
        slots = min(capacity, self.capacity)

        def moved(old: Tensor) -> Tensor:
            new = old.new_zeros(lanes, capacity + _SCRATCH_SLOTS, *old.shape[2:])
            if residents:
                new[: len(residents), :slots] = old[old_lanes, :slots]
            return new

        self.depths = moved(self.depths)
        for layer in self._layers:
            self._layers[layer] = moved(self._layers[layer])
        self.lane_of.update((tree, lane) for lane, (tree, _) in enumerate(residents))
        self.lanes = lanes
        self.capacity = capacity
