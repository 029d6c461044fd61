"""A classifier reads its encoder's last layer at the first token alone, so the rest of that layer is not computed."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_ARCHITECTURES = {"bert", "camembert", "roberta", "xlm-roberta"}


def _attend_from_first(
    attention: Any, hidden_states: Tensor, attention_mask: Tensor | None = None, **_: Any
) -> tuple[Tensor, None]:
    query, key, value = (
        projected.unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)  # [row, head, token, channel]
        for projected in (
            attention.query(hidden_states[:, :1]),
            attention.key(hidden_states),
            attention.value(hidden_states),
        )
    )
    mask = None if attention_mask is None else attention_mask[:, :, :1]
    dropout = attention.dropout.p if attention.training else 0.0
    return scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2).flatten(2), None


def keep_first_token(network: Any) -> None:
    config = network.config
    if config.model_type in _ARCHITECTURES and config._attn_implementation == "sdpa" and not config.is_decoder:
        attention = network.base_model.encoder.layer[-1].attention
        attention.self.forward = partial(_attend_from_first, attention.self)
        attention.output.register_forward_pre_hook(lambda _, inputs: (inputs[0], inputs[1][:, :1]))  # the residual
