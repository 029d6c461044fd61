"""Small random models of the real architectures, with tokenizers trained on the sample, so that nothing downloads."""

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
    "mistral": ("mistral", {**_GROUPED, "sliding_window": None}, _CHATML, "smollm2"),
    "qwen2": ("qwen2", _GROUPED, _CHATML, "qwen2_5"),
    "qwen3": ("qwen3", _GROUPED, _CHATML, "qwen3"),
    "sliding": ("mistral", {**_GROUPED, "sliding_window": 16}, _CHATML, "smollm2"),
    "capped": ("gemma2", {**_GROUPED, "final_logit_softcapping": 1.0}, _CHATML, "smollm2"),
}


@cache
def tokenizer_for(architecture):
    _, _, special, template = ARCHITECTURES[architecture]
    names = [token for value in special.values() for token in ([value] if isinstance(value, str) else value)]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    texts = [file.read_text() for file in sorted(SOURCE.bundled.glob("*.jsonl"))] + [system_text("")] * 50
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        texts,
        trainers.BpeTrainer(vocab_size=1000, special_tokens=names, initial_alphabet=alphabet, show_progress=False),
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
        ids["pad_token_id"] = tokenizer.pad_token_id if architecture == "roberta" else None
        tokenizer.save_pretrained(path)
        config = transformers.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **ids, **options, **more)
        config.save_pretrained(path)
        config.vocab_size = len(transformers.AutoTokenizer.from_pretrained(path))  # its class may add tokens
        torch.manual_seed(0)
        auto.from_config(config).save_pretrained(path)
