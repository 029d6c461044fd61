"""A pass of a Llama or a GPT-2 on a CPU, in a third of the operations that transformers takes.

A decoding pass has few rows. Its products are quick, and stream the weights through the processor's cache, so every
other operation starts cold and on one core. Calling the model's modules would then cost as much as the arithmetic.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from headway.models.architectures import has_llama_layers, is_narrow, language_model_of, sliding_window
from headway.models.kernels.attention.hook import TreeAttention, tree_inputs
from headway.models.kernels.attention.masked import AttentionOptions
from headway.models.kernels.int8 import Int8Linear
from headway.models.loading.packed_layers import Columns, PackedLinear

# Takes tokens and their positions, both [token], and returns the last layer's output, [token, hidden].
Body = Callable[[Tensor, Tensor, TreeAttention], Tensor]
_Function = Callable[[Tensor], Tensor]
_KNOWN_LAYERS: list[type] = [PackedLinear, Int8Linear, Columns]
_PRODUCT_NAMES = ("_proj", "c_attn", "c_fc")  # The name of each linear layer in these models ends so.


class _Layer(NamedTuple):
    """The parts of one layer. Each reads the network's own weights, so it follows a network that is being trained."""

    attention_norm: _Function
    queries_keys_values: _Function
    options: AttentionOptions
    attention_output: _Function
    mlp_norm: _Function
    mlp_input: _Function
    activation: _Function
    mlp_output: _Function


def _product(parent: nn.Module, *names: str) -> _Function:
    """Return the function that gives the outputs of these linear layers side by side."""
    layers = [parent.get_submodule(name) for name in names]
    if isinstance(layers[0], Columns):
        return layers[0].joined.forward
    # Training may have given a layer another `forward`, which is slower for products as narrow as these.
    products = [partial(type(layer).forward, layer) for layer in layers]
    if len(products) == 1:
        return products[0]
    return lambda x: torch.cat([product(x) for product in products], dim=1)


def _gated_silu(gates_and_values: Tensor) -> Tensor:
    gates, values = gates_and_values.chunk(2, dim=1)
    return silu(gates).mul_(values)


class _DirectBody:
    """What both forms share: layers that add attention and then an MLP to the states, each after a norm."""

    _layers: list[_Layer]
    _last_norm: _Function
    _head_width: int

    def _through_layers(
        self, states: Tensor, split: Callable[[Tensor], tuple[Tensor, ...]], attention: TreeAttention
    ) -> Tensor:
        """Run all layers. `split` makes queries, keys and values of all their heads, [1, head, token, channel]."""
        count = len(states)
        for index, layer in enumerate(self._layers):
            projected = layer.queries_keys_values(layer.attention_norm(states))
            query, key, value = split(projected.view(1, count, -1, self._head_width).transpose(1, 2))
            attended = attention.attend(index, query, key, value, layer.options)
            states += layer.attention_output(attended.reshape(count, -1))
            states += layer.mlp_output(layer.activation(layer.mlp_input(layer.mlp_norm(states))))
        return self._last_norm(states)


class _DirectLlama(_DirectBody):
    def __init__(self, network: PreTrainedModel) -> None:
        config = network.config
        body = network.base_model

        def norm(parent: nn.Module, name: str) -> _Function:
            weight = parent.get_parameter(f"{name}.weight")
            return partial(rms_norm, normalized_shape=weight.shape, weight=weight, eps=config.rms_norm_eps)

        self._embed = body.get_submodule("embed_tokens")
        self._rotary = body.get_submodule("rotary_emb")
        self._head_width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._query_heads = config.num_attention_heads
        self._key_heads = config.num_key_value_heads
        self._last_norm = norm(body, "norm")
        self._layers = [
            _Layer(
                attention_norm=norm(layer, "input_layernorm"),
                queries_keys_values=_product(layer, "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
                options=AttentionOptions(self._head_width**-0.5, window=sliding_window(config, index)),
                attention_output=_product(layer, "self_attn.o_proj"),
                mlp_norm=norm(layer, "post_attention_layernorm"),
                mlp_input=_product(layer, "mlp.gate_proj", "mlp.up_proj"),
                activation=_gated_silu,
                mlp_output=_product(layer, "mlp.down_proj"),
            )
            for index, layer in enumerate(body.get_submodule("layers").children())
        ]

    def __call__(self, tokens: Tensor, depths: Tensor, attention: TreeAttention) -> Tensor:
        states = self._embed(tokens)
        cos, sin = self._rotary(states, position_ids=depths[None])
        half = self._head_width // 2
        sin[..., :half].neg_()  # A rotation then only has to swap the two halves of a head.

        def split(heads: Tensor) -> tuple[Tensor, ...]:
            to_rotate, value = heads.split_with_sizes([self._query_heads + self._key_heads, self._key_heads], dim=1)
            rotated = to_rotate.roll(half, -1).mul_(sin).addcmul_(to_rotate, cos)
            return *rotated.split_with_sizes([self._query_heads, self._key_heads], dim=1), value

        return self._through_layers(states, split, attention)


class _DirectGpt2(_DirectBody):
    def __init__(self, network: PreTrainedModel) -> None:
        config = network.config
        body = network.base_model
        self._embed = body.get_submodule("wte")
        self._embed_positions = body.get_submodule("wpe")
        self._head_width = config.hidden_size // config.num_attention_heads
        self._last_norm = body.get_submodule("ln_f").forward
        self._layers = [
            _Layer(
                attention_norm=layer.get_submodule("ln_1").forward,
                queries_keys_values=_product(layer, "attn.c_attn"),
                options=AttentionOptions(self._head_width**-0.5),
                attention_output=_product(layer, "attn.c_proj"),
                mlp_norm=layer.get_submodule("ln_2").forward,
                mlp_input=_product(layer, "mlp.c_fc"),
                activation=layer.get_submodule("mlp.act").forward,
                mlp_output=_product(layer, "mlp.c_proj"),
            )
            for layer in body.get_submodule("h").children()
        ]

    def __call__(self, tokens: Tensor, depths: Tensor, attention: TreeAttention) -> Tensor:
        states = self._embed(tokens) + self._embed_positions(depths)
        return self._through_layers(states, partial(torch.chunk, chunks=3, dim=1), attention)


def _direct_form(network: PreTrainedModel) -> Callable[[PreTrainedModel], Body] | None:
    """Return the class that computes this model, if there is one."""
    config = network.config
    if network.dtype != torch.float32 or network.device.type != "cpu":
        return None
    # Adapters are left to transformers, and so are wide layers that are being trained, which have a faster `forward`.
    known = [*_KNOWN_LAYERS, nn.Linear, Conv1D] if is_narrow(config) else _KNOWN_LAYERS
    if any(type(module) not in known for name, module in network.named_modules() if name.endswith(_PRODUCT_NAMES)):
        return None
    if config.model_type == "gpt2" and config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx:
        return _DirectGpt2
    return _DirectLlama if has_llama_layers(config) else None


def _through_transformers(body: nn.Module, tokens: Tensor, depths: Tensor, attention: TreeAttention) -> Tensor:
    return body(**tree_inputs(tokens[None], depths[None], attention)).last_hidden_state[0]


def body_of(network: PreTrainedModel) -> Body:
    """Return what runs a model, up to its head, on tokens that lie in one row."""
    form = _direct_form(network)
    return form(network) if form else partial(_through_transformers, language_model_of(network))
