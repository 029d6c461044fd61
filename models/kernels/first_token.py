"""A classifier reads its encoder's last layer at the first token alone, so the rest of that layer is not computed."""

from functools import partial
from typing import Protocol, cast

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import PreTrainedModel

from headway.models.architectures import architecture_of


class _SelfAttention(Protocol):
    query: nn.Module
    key: nn.Module
    value: nn.Module
    dropout: nn.Dropout
    num_attention_heads: int
    training: bool


def _attend_from_first(
    attention: _SelfAttention, hidden_states: Tensor, attention_mask: Tensor | None = None, **_: object
) -> tuple[Tensor, None]:
    """Take [row, token, hidden] and return [row, 1, hidden]."""

    def by_head(projected: Tensor) -> Tensor:
        return projected.unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)

    query = by_head(attention.query(hidden_states[:, :1]))
    key = by_head(attention.key(hidden_states))
    value = by_head(attention.value(hidden_states))
    mask = None if attention_mask is None else attention_mask[:, :, :1]
    dropout = attention.dropout.p if attention.training else 0.0
    output = scaled_dot_product_attention(query, key, value, mask, dropout)
    return output.transpose(1, 2).flatten(2), None


def _shorten_residual(_: nn.Module, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    attended, residual = inputs
    return attended, residual[:, :1]


def has_plain_bert_layers(network: PreTrainedModel) -> bool:
    """Say whether the network is an encoder with BERT's layers, attending through SDPA."""
    config = network.config
    return architecture_of(config).bert_layers and config._attn_implementation == "sdpa" and not config.is_decoder


def keep_first_token(network: PreTrainedModel) -> None:
    """Make the encoder's last layer return its first token only, if its architecture allows."""
    if has_plain_bert_layers(network):
        attention = network.base_model.get_submodule(f"encoder.layer.{network.config.num_hidden_layers - 1}.attention")
        self_attention = attention.get_submodule("self")
        self_attention.forward = partial(_attend_from_first, cast(_SelfAttention, self_attention))
        attention.get_submodule("output").register_forward_pre_hook(_shorten_residual)
