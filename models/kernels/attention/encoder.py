"""Self-attention for encoders with BERT's layers, such as RoBERTa."""

from functools import partial
from typing import Protocol, cast

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import PreTrainedModel

from headway.models.architectures import architecture_of
from headway.models.kernels.attention.blockwise import attend_within_rows
from headway.models.kernels.availability import takes_gpu_path


class _SelfAttention(Protocol):
    query: nn.Module
    key: nn.Module
    value: nn.Module
    dropout: nn.Dropout
    num_attention_heads: int
    training: bool


def _attend(
    attention: _SelfAttention, queries: slice, hidden_states: Tensor, attention_mask: Tensor | None = None, **_: object
) -> tuple[Tensor, None]:
    """Take [row, token, hidden], and return [row, query, hidden] for the tokens in `queries`."""

    def by_head(projected: Tensor) -> Tensor:
        return projected.unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)

    query = by_head(attention.query(hidden_states[:, queries]))
    key = by_head(attention.key(hidden_states))
    value = by_head(attention.value(hidden_states))
    mask = None if attention_mask is None else attention_mask[:, :, queries]
    dropout = attention.dropout.p if attention.training else 0.0
    if dropout and not takes_gpu_path(query.device):  # With dropout, the CPU's SDPA stores every weight three times.
        output = attend_within_rows(query, key, value, mask, dropout)
    else:
        output = scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2)
    return output.flatten(2), None


def _shorten_residual(_: nn.Module, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    attended, residual = inputs
    return attended, residual[:, :1]


def _attention_layers(network: PreTrainedModel) -> list[nn.Module]:
    numbers = range(network.config.num_hidden_layers)
    return [network.base_model.get_submodule(f"encoder.layer.{number}.attention") for number in numbers]


def _replace_forward(attention: nn.Module, queries: slice) -> None:
    self_attention = attention.get_submodule("self")
    self_attention.forward = partial(_attend, cast(_SelfAttention, self_attention), queries)


def has_plain_bert_layers(network: PreTrainedModel) -> bool:
    """Say whether the network is an encoder with BERT's layers, attending through SDPA."""
    config = network.config
    return architecture_of(config).bert_layers and config._attn_implementation == "sdpa" and not config.is_decoder


def accelerate_attention(network: PreTrainedModel) -> None:
    """Make the encoder attend by plain products when it trains on a CPU, if its architecture allows."""
    if has_plain_bert_layers(network):
        for attention in _attention_layers(network):
            if "forward" not in vars(attention.get_submodule("self")):  # `keep_first_token` may have replaced it.
                _replace_forward(attention, slice(None))


def keep_first_token(network: PreTrainedModel) -> None:
    """Make the encoder's last layer compute its first token only, which is all that a classifier reads."""
    if has_plain_bert_layers(network):
        attention = _attention_layers(network)[-1]
        _replace_forward(attention, slice(1))
        attention.get_submodule("output").register_forward_pre_hook(_shorten_residual)
