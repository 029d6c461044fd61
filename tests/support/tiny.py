"""Small random models of the real architectures, with tokenizers trained on the sample, so that nothing downloads."""

import copy
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from headway.datamodules.corpora.sample import SOURCE
from headway.datamodules.text.prompts import system_text

_SIZE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
_GROUPED = {
    **_SIZE,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
}
_CHATML = {"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>", "<think>", "</think>"]}
_LLAMA = {
    "bos_token": "<|begin_of_text|>",
    "eos_token": "<|eot_id|>",
    "extra_special_tokens": ["<|start_header_id|>", "<|end_header_id|>"],
}
_ROBERTA = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "mask_token": "<mask>"}
_SLIDING = {**_GROUPED, "sliding_window": 16}
_HALF_SLIDING = {**_SLIDING, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_VISION = {**_SIZE, "num_hidden_layers": 1, "image_size": 16, "patch_size": 8}
_GEMMA4_TEXT = {
    **_SLIDING,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "initializer_range": 0.3,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 1024,
    "final_logit_softcapping": 30.0,
}
_QWEN3_5_TEXT = {
    **_GROUPED,
    "layer_types": ["linear_attention", "full_attention"],
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
}
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "rope_theta": 10000.0}
LONG_ROPE_THRESHOLD = 400
_GEMMA = {
    "bos_token": "<bos>",
    "eos_token": "<eos>",
    "extra_special_tokens": ["<start_of_turn>", "<end_of_turn>"],
}
_GEMMA4 = {**_GEMMA, "extra_special_tokens": ["<|turn>", "<turn|>", "<|channel>", "<channel|>"]}
_PHI = {"eos_token": "<|endoftext|>", "extra_special_tokens": ["<|system|>", "<|user|>", "<|assistant|>", "<|end|>"]}
_MISTRAL = {"bos_token": "<s>", "eos_token": "</s>", "extra_special_tokens": ["[INST]", "[/INST]"]}
# As in a base model, the token that ends a turn is not the one that `generate` stops at.
_BASE_CHATML = {"eos_token": "<|endoftext|>", "extra_special_tokens": ["<|im_start|>", "<|im_end|>"]}
_DEEPSEEK = {
    "bos_token": "<｜begin▁of▁sentence｜>",
    "eos_token": "<｜end▁of▁sentence｜>",
    "extra_special_tokens": ["<｜User｜>", "<｜Assistant｜>", "<think>", "</think>"],
}
_HARMONY = {"eos_token": "<|return|>", "extra_special_tokens": ["<|start|>", "<|end|>", "<|channel|>", "<|message|>"]}
_GLM = {
    "eos_token": "<|endoftext|>",
    "extra_special_tokens": ["[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>", "<think>", "</think>"],
}
# By name: model type, config, special tokens, and the chat template, of which TRL ships the publishers' own.
ARCHITECTURES = {
    "roberta": ("roberta", {**_SIZE, "max_position_embeddings": 130, "type_vocab_size": 1}, _ROBERTA, None),
    "gpt2": (
        "gpt2",
        {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256},
        {"eos_token": "<|endoftext|>"},
        None,
    ),
    "llama": ("llama", _GROUPED, _LLAMA, "llama3_1"),
    "smollm2": ("llama", {**_GROUPED, "tie_word_embeddings": True}, _CHATML, "smollm2"),
    "mistral": ("mistral", {**_GROUPED, "sliding_window": None}, _MISTRAL, "mistral_7b_v0_3"),
    "sliding": ("mistral", _SLIDING, _MISTRAL, "mistral"),
    "qwen2": ("qwen2", _GROUPED, _CHATML, "qwen2_5"),
    "qwen2_base": ("qwen2", _GROUPED, _BASE_CHATML, "qwen2_5_base"),
    "qwen2_moe": (
        "qwen2_moe",
        {**_HALF_SLIDING, **_EXPERTS, "use_sliding_window": True, "shared_expert_intermediate_size": 16},
        _CHATML,
        "qwen2",
    ),
    "qwen3": ("qwen3", _GROUPED, _CHATML, "qwen3"),
    "qwen3_moe": ("qwen3_moe", {**_GROUPED, **_EXPERTS}, _CHATML, "qwen3_thinking_2507"),
    "qwen3_5": (
        "qwen3_5",
        {"text_config": _QWEN3_5_TEXT, "vision_config": {"depth": 1, "hidden_size": 32, "out_hidden_size": 32}},
        _CHATML,
        "qwen3_5_think",
    ),
    "r1": ("qwen2", _GROUPED, _DEEPSEEK, "deepseek_r1_distill"),
    "gemma": ("gemma", _GROUPED, _GEMMA, "gemma"),
    "gemma2": ("gemma2", {**_SLIDING, "final_logit_softcapping": 6.0, "attn_logit_softcapping": 0.1}, _GEMMA, "gemma"),
    "gemma3": (
        "gemma3",
        {"text_config": _HALF_SLIDING, "vision_config": _VISION, "mm_tokens_per_image": 4, "image_token_index": 1},
        _GEMMA,
        "gemma3",
    ),
    "gemma4": ("gemma4", {"text_config": _GEMMA4_TEXT}, _GEMMA4, "gemma4_v10"),
    "phi": ("phi", _GROUPED, _PHI, "phi3"),
    "phi3": ("phi3", _SLIDING, _PHI, "phi3"),
    "phi3_5": (
        "phi3",
        {
            **_GROUPED,
            "num_attention_heads": 2,
            "rope_parameters": _LONG_ROPE,
            "original_max_position_embeddings": LONG_ROPE_THRESHOLD,
        },
        _PHI,
        "phi3_5",
    ),
    # TRL has only OLMo 3's template. OLMo's attention takes its head size from the hidden size.
    **{
        name: (name, {**options, "head_dim": 8}, _BASE_CHATML, "olmo3_instruct")
        for name, options in {"olmo": _GROUPED, "olmo2": _GROUPED, "olmo3": _HALF_SLIDING}.items()
    },
    # These have no token trees.
    "gpt_oss": ("gpt_oss", {**_SLIDING, "num_local_experts": 4, "num_experts_per_tok": 2}, _HARMONY, "gptoss"),
    "glm": ("glm4", _GROUPED, _GLM, "glm4moe"),
    "mamba": ("mamba", {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}, _CHATML, "smollm2"),
}
WITHOUT_TREES = ["qwen3_5", "gpt_oss", "glm", "mamba"]
CHAT_MODELS = [name for name, (*_, template) in ARCHITECTURES.items() if template]


@cache
def tokenizer_for(architecture):
    return train_tokenizer(architecture, [file.read_text() for file in sorted(SOURCE.bundled.glob("*.jsonl"))], 1000)


def train_tokenizer(architecture, texts, size):
    _, _, special, template = ARCHITECTURES[architecture]
    names = [token for value in special.values() for token in ([value] if isinstance(value, str) else value)]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        texts + [system_text("")] * 50,
        trainers.BpeTrainer(vocab_size=size, special_tokens=names, initial_alphabet=alphabet, show_progress=False),
    )
    if architecture == "roberta":
        backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    elif architecture == "llama":  # adds a second BOS to a templated text, unless told not to
        backend.post_processor = processors.TemplateProcessing(f"{names[0]} $A", special_tokens=[(names[0], 0)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)
    if template:
        tokenizer.pad_token = tokenizer.eos_token
        tokenizer.chat_template = (
            Path(find_spec("trl").origin).parent / "chat_templates" / f"{template}.jinja"
        ).read_text()
    return tokenizer


class TinyModels:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, architecture):
        path = self.folder / architecture
        if not path.exists():
            auto = transformers.AutoModelForMaskedLM if architecture == "roberta" else transformers.AutoModelForCausalLM
            self._save(path, architecture, auto)
        return path

    def classifier(self, *labels):
        path = self.folder / "-".join(labels)
        if path.exists():
            return path
        self._save(
            path,
            "roberta",
            transformers.AutoModelForSequenceClassification,
            id2label=dict(enumerate(labels)),
            initializer_range=0.5,
        )
        return path

    def _save(self, path, architecture, auto, **more):
        model_type, options, _, _ = ARCHITECTURES[architecture]
        tokenizer = tokenizer_for(architecture)
        ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos")}
        ids["pad_token_id"] = tokenizer.pad_token_id if architecture in ("roberta", "gemma4") else None
        tokenizer.save_pretrained(path)

        def make_config(size):
            text = {**options.get("text_config", options), "vocab_size": size, **ids, **more}
            whole = {**options, "text_config": text} if "text_config" in options else text
            return transformers.AutoConfig.for_model(model_type, **copy.deepcopy(whole))

        make_config(len(tokenizer)).save_pretrained(path)
        config = make_config(len(transformers.AutoTokenizer.from_pretrained(path)))  # its class may add tokens
        torch.manual_seed(0)
        if architecture == "qwen3_5":  # it is published with its vision tower
            auto = transformers.AutoModelForImageTextToText
        auto.from_config(config).save_pretrained(path)
