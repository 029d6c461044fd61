"""A pass of a very small Llama model, computed from its weights in a third of the operations that transformers takes.

A generator that is trained from scratch is such a model. Calling its modules would cost more than their arithmetic.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, rms_norm, silu
from transformers import PreTrainedModel

from headway.models.kernels.attention.hook import TreeAttention
from headway.models.kernels.attention.masked import AttentionOptions


def is_plain_llama(network: PreTrainedModel) -> bool:
    """Say whether `DirectLlama` computes this model. It does not if the layers have adapters, or were replaced."""
    config = network.config
    if config.model_type != "llama" or config.hidden_act != "silu" or config.attention_bias or config.mlp_bias:
        return False
    products = [module for name, module in network.named_modules() if name.endswith("_proj")]
    return network.dtype == torch.float32 and all(type(module) is nn.Linear for module in products)


class DirectLlama:
    """Reads the network's own weights in each pass, so it follows a network that is being trained."""

    def __init__(self, network: PreTrainedModel) -> None:
        config = network.config
        body = network.base_model
        self._embed = body.get_submodule("embed_tokens")
        self._rotary = body.get_submodule("rotary_emb")
        self._layers = [dict(layer.named_parameters()) for layer in body.get_submodule("layers").children()]
        self._last_norm = body.get_parameter("norm.weight")
        self._epsilon = config.rms_norm_eps
        self._head_width = config.head_dim
        self._options = AttentionOptions(config.head_dim**-0.5, 0.0)

    def _norm(self, states: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(states, weight.shape, weight, self._epsilon)

    def _heads(self, states: Tensor, weight: Tensor) -> Tensor:
        """Project [token, hidden] to [1, head, token, channel]."""
        return linear(states, weight).view(1, len(states), -1, self._head_width).transpose(1, 2)

    def __call__(self, tokens: Tensor, depths: Tensor, attention: TreeAttention) -> Tensor:
        """Take tokens and their positions, both [token], and return the last layer's output, [token, hidden]."""
        states = self._embed(tokens)
        cos, sin = self._rotary(states, position_ids=depths[None])
        half = self._head_width // 2
        sin[..., :half].neg_()  # A rotation then only has to swap the two halves of a head.

        def rotated(heads: Tensor) -> Tensor:
            return heads.roll(half, -1).mul_(sin).addcmul_(heads, cos)

        for index, weights in enumerate(self._layers):
            normed = self._norm(states, weights["input_layernorm.weight"])
            query = rotated(self._heads(normed, weights["self_attn.q_proj.weight"]))
            key = rotated(self._heads(normed, weights["self_attn.k_proj.weight"]))
            value = self._heads(normed, weights["self_attn.v_proj.weight"])
            attended = attention.attend(index, query, key, value, self._options).reshape(len(states), -1)
            states = states + linear(attended, weights["self_attn.o_proj.weight"])

            normed = self._norm(states, weights["post_attention_layernorm.weight"])
            gate = silu(linear(normed, weights["mlp.gate_proj.weight"]), inplace=True)
            hidden = gate.mul_(linear(normed, weights["mlp.up_proj.weight"]))
            states += linear(hidden, weights["mlp.down_proj.weight"])
        return self._norm(states, self._last_norm)
