"""What each architecture supports, by transformers' `model_type`.

A model that is not listed still trains and decodes, with stock layers and transformers' own cache.
"""

from dataclasses import dataclass

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel


@dataclass(frozen=True)
class Architecture:
    """The fast paths that are known to equal an architecture's stock layers.

    Attributes:
        token_trees: Tokens meet only in causal attention that goes through transformers' attention interface, and
            a token's place comes from `position_ids` alone. Sliding windows and soft-capped scores are allowed.
        bare_head: The logits are the output of the vocabulary head, at most capped by `final_logit_softcapping`.
        bert_layers: It is an encoder whose layers are laid out as BERT's.
        gated_mlp: The class of an MLP that computes `down_proj(act_fn(gate_proj(x)) * up_proj(x))`.
        rms_norm: The class of a norm that computes `weight * x / sqrt(mean(x ** 2) + variance_epsilon)`.
        restarts_scan: Its state-space layers forget their cache whenever they read several tokens at once.
        transposed_weights: Its linear layers are transformers' `Conv1D`.
        reserved_positions: How many of its position embeddings no token can have.
    """

    token_trees: bool = False
    bare_head: bool = False
    bert_layers: bool = False
    gated_mlp: str | None = None
    rms_norm: str | None = None
    restarts_scan: bool = False
    transposed_weights: bool = False
    reserved_positions: int = 0


def decoder(gated_mlp: str | None = None, rms_norm: str | None = None) -> Architecture:
    """Describe a causal model in the style of Llama."""
    return Architecture(token_trees=True, bare_head=True, gated_mlp=gated_mlp, rms_norm=rms_norm)


_NARROW_WIDTH = 256
_UNLISTED = Architecture()
ARCHITECTURES = {
    "bert": Architecture(bare_head=True, bert_layers=True),
    "camembert": Architecture(bert_layers=True, reserved_positions=2),
    "distilbert": Architecture(bare_head=True),
    "mpnet": Architecture(reserved_positions=2),
    "roberta": Architecture(bare_head=True, bert_layers=True, reserved_positions=2),
    "roberta-prelayernorm": Architecture(reserved_positions=2),
    "xlm-roberta": Architecture(bare_head=True, bert_layers=True, reserved_positions=2),
    "xlm-roberta-xl": Architecture(reserved_positions=2),
    "falcon_mamba": Architecture(restarts_scan=True),
    "gemma": decoder("GemmaMLP"),
    "gemma2": decoder("Gemma2MLP"),
    "gemma3_text": decoder("Gemma3MLP"),
    "gemma4_text": decoder("Gemma4TextMLP"),
    "gpt2": Architecture(token_trees=True, bare_head=True, transposed_weights=True),
    "jamba": Architecture(restarts_scan=True),
    "llama": decoder("LlamaMLP", "LlamaRMSNorm"),
    "mamba": Architecture(restarts_scan=True),
    "mistral": decoder("MistralMLP", "MistralRMSNorm"),
    "olmo": decoder("OlmoMLP"),
    "olmo2": decoder("Olmo2MLP", "Olmo2RMSNorm"),
    "olmo3": decoder("Olmo3MLP", "Olmo3RMSNorm"),
    "phi": decoder(),
    "phi3": decoder(rms_norm="Phi3RMSNorm"),
    "qwen2": decoder("Qwen2MLP", "Qwen2RMSNorm"),
    "qwen2_moe": decoder("Qwen2MoeMLP", "Qwen2MoeRMSNorm"),
    "qwen3": decoder("Qwen3MLP", "Qwen3RMSNorm"),
    "qwen3_5_text": Architecture(bare_head=True, gated_mlp="Qwen3_5MLP"),  # Most of its layers are recurrent.
    "qwen3_moe": decoder("Qwen3MoeMLP", "Qwen3MoeRMSNorm"),
}


def architecture_of(config: PreTrainedConfig) -> Architecture:
    """Look a model up. One that also takes images or sound goes by its language model."""
    text_config = config.get_text_config()
    if getattr(text_config, "use_bidirectional_attention", None) in (True, "all"):
        return _UNLISTED  # This is Gemma used as an encoder.
    return ARCHITECTURES.get(text_config.model_type, _UNLISTED)


def has_llama_layers(config: PreTrainedConfig) -> bool:
    """Say whether a model's layers are Llama's, apart from any biases and sliding windows."""
    return config.model_type in ("llama", "mistral", "qwen2") and config.hidden_act == "silu"


def language_model_of(network: PreTrainedModel) -> nn.Module:
    """Return the body of a model, without its head or any towers for images and sound."""
    is_multimodal = network.config.get_text_config() is not network.config
    return network.get_decoder() if is_multimodal else network.base_model


def max_positions(config: PreTrainedConfig) -> int:
    """Return the number of tokens that the model can read at once."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 2**20
    return positions - architecture_of(config).reserved_positions


def is_narrow(config: PreTrainedConfig) -> bool:
    """Say whether a model is so small that calling an operation on a CPU costs about as much as its arithmetic."""
    return getattr(config.get_text_config(), "hidden_size", _NARROW_WIDTH + 1) <= _NARROW_WIDTH


def sliding_window(config: PreTrainedConfig, layer: int) -> int | None:
    """Return how many tokens a query of this layer sees, itself included, or None if it sees all before it."""
    layer_types = getattr(config, "layer_types", None)
    if layer_types and layer_types[layer] != "sliding_attention":
        return None
    return getattr(config, "sliding_window", None) or None


def attention_dropout(config: PreTrainedConfig) -> float:
    """Return the share of attention weights that a causal model drops in training."""
    text_config = config.get_text_config()
    return getattr(text_config, "attention_dropout", None) or getattr(text_config, "attn_pdrop", 0.0)


def logit_cap(config: PreTrainedConfig) -> float | None:
    """Return the bound to which the model squashes its logits with a tanh, if it does."""
    return getattr(config.get_text_config(), "final_logit_softcapping", None)


def long_rope_threshold(config: PreTrainedConfig) -> int | None:
    """Return the length past which LongRoPE, as in Phi-3.5, rotates every token of a sequence differently."""
    parameters = getattr(config.get_text_config(), "rope_parameters", None) or {}
    if parameters.get("rope_type") != "longrope":
        return None
    return parameters["original_max_position_embeddings"]
