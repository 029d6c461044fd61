"""Plugging attention over a token tree into stock transformers models."""

from typing import Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from headway.models.architectures import sliding_window
from headway.models.kernels.attention.masked import AttentionOptions, additive_mask, masked_attention

IMPLEMENTATION = "headway_tree"


class TreeAttention(Protocol):
    """The attention of one forward pass, which knows what each of the pass's tokens sees."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        """Take the pass's tokens as [batch, head, token, channel], and return [batch, token, head, channel]."""


class _AttentionLayer(Protocol):
    config: PreTrainedConfig
    layer_idx: int


@torch.compiler.disable  # A tree's shape is data, which a compiled layer must not specialise on.
def _over_tree(
    tree: TreeAttention,
    layer: _AttentionLayer,
    inputs: tuple[Tensor, Tensor, Tensor],
    scale: float,
    dropout: float,
    softcap: float | None,
) -> Tensor:
    options = AttentionOptions(scale, dropout, sliding_window(layer.config, layer.layer_idx), softcap)
    return tree.attend(layer.layer_idx, *inputs, options)


def _capped(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: AttentionOptions) -> Tensor:
    """Attend over plain sequences with soft-capped scores, which transformers' SDPA cannot."""
    if mask is None:  # transformers leaves out a mask that is only causal.
        queries, keys = query.shape[2], key.shape[2]
        mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(keys - queries)
    # A padding token sees nothing. A finite mask keeps its output, which nothing reads, from being NaN.
    finite = additive_mask(mask, query.dtype).clamp(min=torch.finfo(query.dtype).min)
    return masked_attention(query, key, value, finite, options).transpose(1, 2)


def _attention(
    module: _AttentionLayer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    tree: TreeAttention | None = None,
    scaling: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    **more: object,
) -> tuple[Tensor, None]:
    """Take the place of transformers' attention function, whose signature this follows."""
    scale = scaling or query.shape[-1] ** -0.5
    if tree is not None:
        return _over_tree(tree, module, (query, key, value), scale, dropout, softcap), None
    if softcap:
        return _capped(query, key, value, attention_mask, AttentionOptions(scale, dropout, softcap=softcap)), None
    return sdpa_attention_forward(module, query, key, value, attention_mask, dropout, scaling, **more)  # type: ignore[arg-type]


def register() -> str:
    """Return the `attn_implementation` under which a model takes `tree_inputs`, and is otherwise as with SDPA."""
    AttentionInterface.register(IMPLEMENTATION, _attention)
    AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
    return IMPLEMENTATION


def tree_inputs(tokens: Tensor, depths: Tensor, tree: TreeAttention) -> dict[str, object]:
    """Return a model's arguments for a pass over a tree. `tokens` and `depths` are [batch, token]."""
    # transformers passes a 4D mask through untouched. Without one, it would build a dense mask of its own.
    placeholder = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=tokens.device)
    return {
        "input_ids": tokens,
        "position_ids": depths,
        "attention_mask": placeholder,
        "use_cache": False,
        "tree": tree,
    }
