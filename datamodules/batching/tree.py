"""Token trees: examples that share a prefix, laid out in one row in which each shared token appears once.

Tokens are in depth-first order, so a token's descendants are those from it up to its `subtree_end`: token i attends
to token j exactly when j <= i < subtree_end[j]. A token's position is its depth.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Example:
    prompt: Sequence[int]
    target: Sequence[int]
    task: int = 0

    @cached_property
    def inputs(self) -> np.ndarray:
        """The last target token is predicted but never read."""
        return np.array([*self.prompt, *self.target[:-1]], dtype=np.int32)


def _shared_length(a: np.ndarray, b: np.ndarray) -> int:
    length = min(len(a), len(b))
    differences = np.flatnonzero(a[:length] != b[:length])
    return int(differences[0]) if len(differences) else length


def build_tree(examples: Sequence[Example]) -> Arrays:
    """Return `tokens`, `depth` and `subtree_end` by token, and `label_source`, `label` and `label_task` by label."""
    capacity = sum(len(example.inputs) for example in examples)
    tokens, depth, subtree_end = (np.empty(capacity, dtype=np.int32) for _ in range(3))
    labels = []
    path = np.empty(0, dtype=np.int32)  # the row index of each token of the previous example
    size = 0
    for example in sorted(examples, key=lambda example: example.inputs.tobytes()):  # sorted order is depth-first
        shared = _shared_length(tokens[path], example.inputs)
        new = np.arange(size, size + len(example.inputs) - shared, dtype=np.int32)
        path = np.concatenate([path[:shared], new])
        size += len(new)
        tokens[new], depth[new] = example.inputs[shared:], np.arange(shared, len(path))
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
        "separate_tokens": np.array([capacity]),  # what the examples would take without sharing
    }


def group_examples(examples: Sequence[Example], max_tokens: int) -> Iterator[list[Example]]:
    """Group a dialogue's examples into trees of at most `max_tokens`, or of one example.

    Groups fill from the end, since what is computed twice is the history of the earlier group.
    """
    group: list[Example] = []
    size = 0
    for example in reversed(examples):
        added = len(example.inputs) - (_shared_length(group[-1].inputs, example.inputs) if group else 0)
        if group and size + added > max_tokens:
            yield group
            group, size, added = [], 0, len(example.inputs)
        group.append(example)
        size += added
    if group:
        yield group


def join_trees(trees: Sequence[Arrays]) -> Arrays:
    """Put trees side by side in one row. None can see another."""
    offsets = np.cumsum([0, *(len(tree["tokens"]) for tree in trees[:-1])])
    return {
        name: np.concatenate(
            [
                tree[name] + offset if name in ("subtree_end", "label_source") else tree[name]
                for tree, offset in zip(trees, offsets, strict=True)
            ]
        )
        for name in trees[0]
    }
