"""Putting rows of transformers' caches together into a new batch, which transformers has no call for."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache


class CacheRows(NamedTuple):
    """Some rows of a cache whose sequences are padded on the left."""

    cache: Cache
    rows: Tensor


def holds_keys(cache: Cache) -> bool:
    """Say whether any layer of a cache is one of attention, and not recurrent."""
    return any(getattr(layer, "keys", None) is not None for layer in cache.layers)


def _joined_state(values: Sequence[Any], sources: Sequence[CacheRows]) -> Any:
    """Join one attribute of a layer. A layer keeps tensors by row, dictionaries of those, and values for all rows."""
    first = values[0]
    if isinstance(first, dict):
        return {name: _joined_state([value[name] for value in values], sources) for name in first}
    if isinstance(first, Tensor) and first.ndim > 1:
        return torch.cat([value.index_select(0, source.rows) for value, source in zip(values, sources, strict=True)])
    return copy.deepcopy(first)


def _joined_layer(layers: Sequence[Any], sources: Sequence[CacheRows], width: int) -> Any:
    """Join one layer of each cache. Their classes differ by architecture, and share no description of their state."""
    joined = copy.copy(layers[0])
    # A sliding layer holds just the tokens that the next one sees.
    window = getattr(joined, "sliding_window", None)
    held = min(width, window - 1) if window else width
    for name in vars(joined):
        values = [getattr(layer, name) for layer in layers]
        if name in ("keys", "values") and values[0] is not None:  # [row, key head, token, channel]
            values = [
                pad(value, (0, 0, held - value.shape[2], 0)) if value.shape[2] != held else value for value in values
            ]
        state = _joined_state(values, sources)
        if name.startswith("cumulative_length"):
            state = state * 0 + width  # It may be a number or a tensor.
        setattr(joined, name, state)
    return joined


def join_caches(sources: Sequence[CacheRows], width: int) -> Cache:
    """Return a new cache of the sources' rows, in order, each padded or cut on the left to `width` tokens."""
    joined = copy.copy(sources[0].cache)
    layers = zip(*(source.cache.layers for source in sources), strict=True)
    joined.layers = [_joined_layer(same_layer, sources, width) for same_layer in layers]
    return joined
