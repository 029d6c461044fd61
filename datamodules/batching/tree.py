"""Token trees: examples that share a prefix, laid out in one row in which each shared token appears once.

Tokens are in depth-first order, so a token's descendants are those from it up to its `subtree_end`: token i attends
to token j exactly when j <= i < subtree_end[j]. A token's position is its depth.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Arrays = dict[str, np.ndarray]
_INDICES_INTO_ROW = ("subtree_end", "label_source")


@dataclass(frozen=True)
class Example:
    """Token ids to read, and those to predict after them. `task` is a number by which its labels are told apart."""

    prompt: Sequence[int]
    target: Sequence[int]
    task: int = 0

    @cached_property
    def inputs(self) -> np.ndarray:
        """The tokens that the model reads. The target's last is predicted, but never read."""
        return np.array([*self.prompt, *self.target[:-1]], dtype=np.int32)


def shared_length(first: np.ndarray, second: np.ndarray) -> int:
    """Return the number of tokens with which two sequences begin alike."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


def build_tree(examples: Sequence[Example]) -> Arrays:
    """Lay examples out as one tree.

    Returns:
        By token: `tokens`, `depth` and `subtree_end`. By label: `label`, its `label_task`, and `label_source`, which is
        the token whose output predicts it. And `separate_tokens`, the one number of tokens without any sharing.
    """
    capacity = sum(len(example.inputs) for example in examples)
    tokens = np.empty(capacity, dtype=np.int32)
    depth = np.empty_like(tokens)
    subtree_end = np.empty_like(tokens)
    labels = []
    path = np.empty(0, dtype=np.int32)  # Where each token of the last example lies in the row.
    size = 0
    depth_first = sorted(examples, key=lambda example: example.inputs.tobytes())
    for example in depth_first:
        shared = shared_length(tokens[path], example.inputs)
        new = np.arange(size, size + len(example.inputs) - shared, dtype=np.int32)
        path = np.concatenate([path[:shared], new])
        size += len(new)
        tokens[new] = example.inputs[shared:]
        depth[new] = np.arange(shared, len(path))
        subtree_end[path] = size
        sources = path[len(example.prompt) - 1 :]
        labels.append(np.array([sources, example.target, np.full(len(sources), example.task)], dtype=np.int32))
    label_source, label, label_task = np.concatenate(labels, axis=1)
    return {
        "tokens": tokens[:size].copy(),
        "depth": depth[:size].copy(),
        "subtree_end": subtree_end[:size].copy(),
        "label_source": label_source,
        "label": label,
        "label_task": label_task,
        "separate_tokens": np.array([capacity]),
    }


def group_examples(examples: Sequence[Example], max_tokens: int, whole_chains: bool = False) -> Iterator[list[Example]]:
    """Group a dialogue's examples into trees of at most `max_tokens`, or of one example.

    Groups fill from the end, since what is computed twice is the history of the earlier group. With `whole_chains`,
    an example that is only the beginning of the next stays with it whatever the limit, since it adds no token.
    """
    group: list[Example] = []
    size = 0
    for example in reversed(examples):
        shared = shared_length(group[-1].inputs, example.inputs) if group else 0
        size += len(example.inputs) - shared
        is_free = whole_chains and shared == len(example.inputs)
        if group and size > max_tokens and not is_free:
            yield group
            group = []
            size = len(example.inputs)
        group.append(example)
    if group:
        yield group


def join_trees(trees: Sequence[Arrays]) -> Arrays:
    """Put trees side by side in one row. None can see another."""
    offsets = np.cumsum([0, *(len(tree["tokens"]) for tree in trees[:-1])])
    row = {}
    for name in trees[0]:
        parts = [tree[name] for tree in trees]
        if name in _INDICES_INTO_ROW:
            parts = [part + offset for part, offset in zip(parts, offsets, strict=True)]
        row[name] = np.concatenate(parts)
    return row


def leaf_paths(subtree_end: np.ndarray) -> list[np.ndarray]:
    """Return, for each leaf of a row of trees, the indices of the tokens from its root to it."""
    leaves = np.flatnonzero(subtree_end == np.arange(1, len(subtree_end) + 1))
    return [np.flatnonzero(subtree_end[: leaf + 1] > leaf) for leaf in leaves]
