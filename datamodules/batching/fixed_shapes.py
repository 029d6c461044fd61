"""Padding micro-batches to a few shapes, so that a GPU can replay the work that it recorded for an earlier one."""

import numpy as np
import torch
from torch.nn.functional import pad

from headway.datamodules.batching.steps import Tensors
from headway.datamodules.batching.tree import leaf_paths

_WIDTH_MULTIPLE = 64
_LEAST_BRANCHES = 16


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _doubled_to_hold(size: int, needed: int) -> int:
    while size < needed:
        size *= 2
    return size


def branches_of(row: Tensors) -> Tensors:
    """Cut a row of trees after each leaf, and list each part's keys: its ancestors, and then itself.

    Spare keys are given to the last branch, so the row must come from `pad_tree`. Spare branches are empty.

    Returns:
        The three tensors of `models.kernels.attention.flash.Branches`.
    """
    length = len(row["subtree_end"])
    keys = leaf_paths(row["subtree_end"].numpy())
    ends = np.array([path[-1] + 1 for path in keys])
    key_count = sum(map(len, keys))
    keys[-1] = np.pad(keys[-1], (0, _doubled_to_hold(length, key_count) - key_count), "edge")
    spare_branches = _doubled_to_hold(_LEAST_BRANCHES, len(ends)) - len(ends)

    def boundaries(ends: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.pad([0, *ends], (0, spare_branches), "edge").astype(np.int32))

    return {
        "branch_starts": boundaries(ends),
        "branch_key_starts": boundaries(np.cumsum([len(branch) for branch in keys])),
        "branch_keys": torch.from_numpy(np.concatenate(keys)),
    }


def pad_tree(batch: Tensors, multiple: int) -> Tensors:
    """Pad a row of token trees to a multiple of tokens.

    The padding is a chain that no real token sees, and then one token alone, which can take the spare keys.

    Returns:
        `tokens`, `depth` and `subtree_end`.
    """
    length = _rounded_up(len(batch["tokens"]) + 1, multiple)
    spare = (0, length - len(batch["tokens"]))
    subtree_end = pad(batch["subtree_end"], spare, value=length - 1)
    subtree_end[-1] = length
    return {"tokens": pad(batch["tokens"], spare), "depth": pad(batch["depth"], spare), "subtree_end": subtree_end}


def pad_labels(batch: Tensors, tokens: int) -> Tensors:
    """Pad the labels to a quarter of the padded `tokens`, or to as many times two of that as they need.

    Returns:
        `label_source` and `label`, and `label_weight`, which is 0 for the padding.
    """
    count = len(batch["label"])
    spare = (0, _doubled_to_hold(max(1, tokens // 4), count) - count)
    return {
        "label_source": pad(batch["label_source"], spare),
        "label": pad(batch["label"], spare),
        "label_weight": pad(torch.ones(count), spare),
    }


def pad_rows(batch: Tensors, pad_token: int, most_tokens: int, row_multiple: int = 1) -> Tensors:
    """Pad an encoder's `tokens` and `mask` to one of a few widths, at most `most_tokens`, and to a multiple of rows."""
    rows, width = batch["tokens"].shape
    spare_columns = min(_rounded_up(width, _WIDTH_MULTIPLE), most_tokens) - width
    spare = (0, spare_columns, 0, _rounded_up(rows, row_multiple) - rows)
    mask = pad(batch["mask"], spare)
    mask[:, 0] = True  # A spare row must attend to something, or it would be NaN.
    return {"tokens": pad(batch["tokens"], spare, value=pad_token), "mask": mask}
