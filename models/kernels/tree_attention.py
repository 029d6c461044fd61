"""Attention over a token tree, plugged into stock transformers models."""

from functools import cache, cached_property
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from headway.models.kernels.blockwise_attention import BLOCK_TOKENS, Blocks, blockwise

IMPLEMENTATION = "headway_tree"
KEY_MULTIPLE = 32  # a block's keys are padded to this, so that few shapes occur and their kernels are reused
_ARCHITECTURES = {"gpt2", "llama", "mistral", "qwen2", "qwen3"}


def supports_trees(config: PreTrainedConfig) -> bool:
    """Whether every layer is plain causal attention, and positions mean the same however long the row is."""
    rope_type = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    return (
        config.model_type in _ARCHITECTURES
        and not getattr(config, "sliding_window", None)
        and rope_type not in ("dynamic", "longrope")
    )


class Tree(Protocol):
    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float) -> Tensor:
        """Take [1, head, token, channel] and return [1, token, head, channel]."""


class TreeMask:
    """Which tokens of a row see which: worked out once, used by every layer."""

    def __init__(self, subtree_end: Tensor) -> None:
        self.subtree_end = subtree_end
        self._blocks: dict[torch.dtype, Blocks] = {}

    def sees(self, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < self.subtree_end[key])

    def blocks(self, dtype: torch.dtype) -> Blocks:
        """For each run of queries, the keys that any of them sees, and an additive mask over just those keys."""
        if dtype not in self._blocks:
            self._blocks[dtype] = []
            for queries in torch.arange(len(self.subtree_end), device=self.subtree_end.device).split(BLOCK_TOKENS):
                ancestors = (self.subtree_end[: queries[0]] > queries[0]).nonzero()[:, 0]
                keys = torch.cat([ancestors, queries])
                mask = torch.where(self.sees(queries[:, None], keys), 0.0, -torch.inf).to(dtype)
                spare = (0, -len(keys) % KEY_MULTIPLE)
                keys, mask = pad(keys, spare), pad(mask, spare, value=-torch.inf)
                self._blocks[dtype].append((keys, mask))
        return self._blocks[dtype]

    @cached_property
    def block_mask(self) -> Any:
        from torch.nn.attention.flex_attention import create_block_mask

        length, device = len(self.subtree_end), self.subtree_end.device
        ends = pad(self.subtree_end, (0, -length % 128))  # the kernel reads whole blocks
        return create_block_mask(lambda _b, _h, q, k: (k <= q) & (q < ends[k]), None, None, length, length, device)

    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float) -> Tensor:
        query, key = query.to(value.dtype), key.to(value.dtype)  # rotary embeddings undo autocast
        if query.is_cuda and not dropout and query.shape[-1] >= 16:  # FlexAttention has no dropout and no CPU backward
            output = _compiled_flex()(query, key, value, block_mask=self.block_mask, scale=scale, enable_gqa=True)
            return output.transpose(1, 2)
        return blockwise(query, key, value, self.blocks(query.dtype), scale, dropout)


@cache
def _compiled_flex() -> Any:
    from torch.nn.attention.flex_attention import flex_attention

    return torch.compile(flex_attention, dynamic=True)


@torch.compiler.disable  # a tree's shape is data, which a compiled layer must not specialise on
def _over_tree(tree: Tree, layer: Any, *inputs: Any) -> Tensor:
    return tree.attend(layer, *inputs)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    tree: Tree | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if tree is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return _over_tree(tree, module, query, key, value, scale, options.get("dropout", 0.0)), None


def register() -> str:
    """Return the `attn_implementation` under which a model takes `tree_inputs`, and is otherwise as with SDPA."""
    AttentionInterface.register(IMPLEMENTATION, _attention)
    AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
    return IMPLEMENTATION


def model_inputs(depth: Tensor, tree: Tree) -> dict[str, Any]:
    # transformers passes a 4D mask through untouched; without one it would build a dense mask of its own.
    placeholder = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=depth.device)
    return {"position_ids": depth[None], "attention_mask": placeholder, "tree": tree}


def tree_inputs(depth: Tensor, subtree_end: Tensor) -> dict[str, Any]:
    return model_inputs(depth, TreeMask(subtree_end))
