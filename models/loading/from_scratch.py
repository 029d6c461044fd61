"""A new causal model, with random weights and a vocabulary that is learned from a corpus.

A small model that has only ever read one corpus can be trained, and played against, far faster than a pretrained one.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import torch
from filelock import FileLock
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from headway.core.errors import HeadwayError
from headway.core.files import atomic, cache_folder, sha256, short_hash
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import SIDES, spoken_turns
from headway.datamodules.text.rendering import SPEAKER_TOKENS
from headway.models.loading.location import FROM_SCRATCH
from headway.models.loading.pretrained import hide_weight_bars

MAX_LAYERS = 24
MAX_WIDTH = 1024
_HEAD_WIDTH = 32
_POSITIONS = 1024
_MAX_VOCABULARY = 8192
_LEAST_OCCURRENCES = 50  # A rarer word or phrase is spelled in pieces, since its embedding could not be learned.
_PUNCTUATION = r" ?[,.;:?!]"
_END = "<|endoftext|>"


def _size(name: str) -> tuple[int, int]:
    """Return the layers and the width that a name such as "scratch:4x128" asks for."""
    found = re.fullmatch(r"([1-9]\d?)x([1-9]\d{1,3})", name.removeprefix(FROM_SCRATCH))
    if not found or int(found[1]) > MAX_LAYERS or int(found[2]) > MAX_WIDTH or int(found[2]) % _HEAD_WIDTH:
        raise HeadwayError(
            f"'{name}' is no size of a new model. Write {FROM_SCRATCH}LAYERSxWIDTH, such as {FROM_SCRATCH}4x128, "
            f"with at most {MAX_LAYERS} layers, and a width of at most {MAX_WIDTH} that {_HEAD_WIDTH} divides."
        )
    return int(found[1]), int(found[2])


def _training_texts(corpus: Corpus) -> Iterator[str]:
    for dialogue in read_dialogues(corpus.file("train")):
        yield from filter(None, map(dialogue.brief, SIDES))
        yield from (turn.content for turn in spoken_turns(dialogue.messages))


def _learn_tokenizer(corpus: Corpus) -> PreTrainedTokenizerFast:
    """Learn byte-pair merges from the training split. Any other text can still be spelled in bytes.

    A merge may span words, though not punctuation. A common phrase is then one token, which shortens the dialogues and
    spares a small model the work of putting it together.
    """
    backend = Tokenizer(models.BPE())
    # With a space before a text, a word is the same token at the start of a turn as anywhere else.
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.normalizer = normalizers.Prepend(" ")
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(_PUNCTUATION), "isolated"), as_bytes])
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=_MAX_VOCABULARY,
        min_frequency=_LEAST_OCCURRENCES,
        special_tokens=[_END, *SPEAKER_TOKENS.values()],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(_training_texts(corpus), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=_END)


def _new_network(layers: int, width: int, tokenizer: PreTrainedTokenizerFast, seed: int) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // _HEAD_WIDTH,
        max_position_embeddings=_POSITIONS,
        initializer_range=0.5 / width**0.5,  # This is about the usual 0.02 at GPT-2's width.
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return LlamaForCausalLM(config)


def new_model(name: str, corpus: Corpus, seed: int) -> Path:
    """Return the folder of an untrained model, which training can start from as it would from a pretrained one.

    Args:
        name: Its size, as in "scratch:4x128" for 4 layers of width 128.
        corpus: The corpus whose training split gives the vocabulary.
        seed: The seed of its weights.
    """
    layers, width = _size(name)
    key = short_hash([layers, width, seed, sha256(corpus.file("train")), sha256(Path(__file__))])
    folder = cache_folder("new-models") / key
    with FileLock(folder.parent / ".lock"):
        if not folder.exists():
            tokenizer = _learn_tokenizer(corpus)
            hide_weight_bars()
            with atomic(folder) as draft:
                _new_network(layers, width, tokenizer, seed).save_pretrained(draft)
                tokenizer.save_pretrained(draft)
    return folder
