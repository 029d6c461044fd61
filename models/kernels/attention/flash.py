"""A token tree's attention, dropout included, in one call of FlashAttention.

In depth-first order, a tree is a series of branches that each run down to a leaf. A branch is a causal sequence whose
keys are its ancestors and then itself. FlashAttention aligns a causal mask at the end of the keys, which is just that.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from headway.models.kernels.attention.masked import AttentionOptions

FLASH_DEVICES = {"cuda"}  # Tests add "cpu", where they supply the operator.


class Branches(NamedTuple):
    """A tree as FlashAttention takes it. `datamodules.batching.fixed_shapes` makes these.

    Attributes:
        query_starts: [branch + 1], where each branch begins among the tokens.
        key_starts: [branch + 1], where each branch's keys begin in `keys`.
        keys: [key], indices of tokens.
    """

    query_starts: Tensor
    key_starts: Tensor
    keys: Tensor


def suits_flash(query: Tensor, options: AttentionOptions) -> bool:
    """Say whether the kernel takes this device, this precision and these options."""
    in_half = query.dtype in (torch.bfloat16, torch.float16)
    return query.device.type in FLASH_DEVICES and in_half and not (options.window or options.softcap)


def flash_attention(query: Tensor, key: Tensor, value: Tensor, branches: Branches, options: AttentionOptions) -> Tensor:
    """Take [1, head, token, channel] and return [1, token, head, channel]."""
    queries = query[0].transpose(0, 1)
    keys = key[0].transpose(0, 1).index_select(0, branches.keys)
    values = value[0].transpose(0, 1).index_select(0, branches.keys)
    # PyTorch's public `varlen_attn` calls this operator too, but offers no dropout.
    output, *_ = torch.ops.aten._flash_attention_forward(
        queries,
        keys,
        values,
        branches.query_starts,
        branches.key_starts,
        # The longest branch may be overstated. Its real length would differ between passes of one shape.
        max_q=len(queries),
        max_k=len(keys),
        dropout_p=options.dropout,
        is_causal=True,
        return_debug_mask=False,
        scale=options.scale,
    )
    return output[None]
