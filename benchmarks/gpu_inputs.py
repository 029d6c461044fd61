"""What the GPU benchmark runs on: random weights at the published sizes, and real dialogues where they are at hand."""

import gc
import random
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
import transformers

from headway.datamodules.corpora import source_named
from headway.datamodules.corpus import write_corpus
from headway.datamodules.schema import Dialogue, said_by

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.tiny import train_tokenizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# The configs of Qwen2.5-7B, RoBERTa-large and DialoGPT-large.
SIZES = {
    "qwen2": {
        "num_hidden_layers": 28,
        "hidden_size": 3584,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "intermediate_size": 18944,
        "vocab_size": 152064,
    },
    "roberta": {
        "num_hidden_layers": 24,
        "hidden_size": 1024,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
        "vocab_size": 50265,
        "max_position_embeddings": 514,
    },
    "gpt2": {"num_hidden_layers": 36, "hidden_size": 1280, "num_attention_heads": 20, "vocab_size": 50257},
}
_TOKENIZER_SIZE = 30_000  # Trained on the dialogues, it splits them about as finely as the published ones do.
_TOY_TOKENIZER_SIZE = 1000
_TOY = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "vocab_size": 1100,
}
_ENVIRONMENT = """
def scenarios(split):
    return [{{"messages": [{{"role": "user", "content": text}}]}} for text in {openings!r}]


def outcome(scenario, messages):
    return len(messages[-1]["content"])
"""
_OPENINGS = 64
_STAND_INS = 600  # So many dialogues are made up for a corpus that is not at hand.


def release_memory():
    gc.collect()
    if DEVICE == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def _read(name, path):
    return [dialogue for group in source_named(name).read(path).groups.values() for dialogue in group]


@dataclass
class GpuInputs:
    """Makes each input once, in `folder`. `corpora` holds p4g/ and esconv/, and `toy` shrinks everything."""

    folder: Path
    corpora: Path | None
    toy: bool

    @property
    def precision(self):
        return "bf16-mixed" if DEVICE == "cuda" else "32-true"

    @property
    def dtype(self):
        return torch.bfloat16 if DEVICE == "cuda" else torch.float32

    @cached_property
    def dialogues(self):
        """By corpus, in a fixed random order. A stand-in joins three of the sample, to be about as long."""
        draw = random.Random(0)
        if self.corpora:
            found = {name: _read(name, self.corpora / name) for name in ("p4g", "esconv")}
            return {name: draw.sample(dialogues, len(dialogues)) for name, dialogues in found.items()}
        sample = _read("sample", source_named("sample").bundled)
        joined = [[message for part in draw.sample(sample, 3) for message in part.messages] for _ in range(_STAND_INS)]
        return dict.fromkeys(("p4g", "esconv"), tuple(Dialogue(messages=messages) for messages in joined))

    def corpus(self, name, count):
        """A corpus of so many training dialogues, with random targets."""
        folder = self.folder / f"{name}-{count}"
        if not folder.exists():
            draw = random.Random(0)
            chosen = [d.model_copy(update={"acceptability": draw.gauss(0, 1)}) for d in self.dialogues[name][:count]]
            write_corpus(folder, {"train": chosen, "validation": [], "test": []}, {})
        return folder

    def model(self, architecture):
        folder = self.folder / architecture
        if folder.exists():
            return folder
        texts = [m.content for dialogues in self.dialogues.values() for d in dialogues for m in d.messages]
        tokenizer = train_tokenizer(architecture, texts, _TOY_TOKENIZER_SIZE if self.toy else _TOKENIZER_SIZE)
        tokenizer.save_pretrained(folder)
        ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
        sizes = SIZES[architecture] | (_TOY if self.toy else {})
        config = transformers.AutoConfig.for_model(architecture, **sizes, **ids)
        auto = transformers.AutoModelForMaskedLM if architecture == "roberta" else transformers.AutoModelForCausalLM
        torch.manual_seed(0)
        with torch.device(DEVICE):
            network = auto.from_config(config, dtype=self.dtype if architecture == "qwen2" else torch.float32)
        network.save_pretrained(folder)
        del network
        release_memory()
        return folder

    def environment(self):
        """An environment's file. Its outcome costs next to nothing, so that the time is all playing and learning."""
        openings = [said_by("user", d.messages)[0].content[:80] for d in self.dialogues["p4g"][-_OPENINGS:]]
        file = self.folder / "environment.py"
        file.write_text(_ENVIRONMENT.format(openings=openings), encoding="utf-8")
        return file

    def run_folder(self, recipe):
        return self.folder / "runs" / recipe
