"""Loading transformers models, whole or as a base and an adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig

from headway.core.files import read_json
from headway.models.encoders.utterances import hide_weight_bars
from headway.models.loading.for_inference import prepare_for_inference
from headway.models.loading.heads import Head
from headway.models.loading.location import ADAPTER_FILE, find_file, locate, require_family, unloadable


@contextmanager
def _loading(location: str) -> Iterator[None]:
    """Word a failure for the user, and hold back transformers' report on heads that are expected to be new."""
    hide_weight_bars()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise unloadable(location, error) from None
    finally:
        transformers.logging.set_verbosity(verbosity)


def adapter_base(location: str) -> str | None:
    """The model that this adapter applies to, or None if it is a whole model."""
    file = find_file(location, ADAPTER_FILE)
    return read_json(file)["base_model_name_or_path"] if file else None


def load_tokenizer(location: str) -> Any:
    with _loading(location):
        tokenizer = AutoTokenizer.from_pretrained(location)
        # Without its files, transformers makes a tokenizer of special tokens alone, which reads any text as nothing.
        if not set(tokenizer.encode("some text")) - set(tokenizer.all_special_ids):
            raise ValueError("Its tokenizer has no vocabulary: tokenizer.json is missing.")
    return tokenizer


def check_weight_files(folder: Path) -> None:
    with _loading(str(folder)):
        files = list(folder.glob("*.safetensors"))
        if not files:
            raise ValueError("It has no safetensors file.")
        for file in files:
            with safe_open(file, "pt"):
                pass


def load_config(location: str, head: Head) -> PreTrainedConfig:
    base = adapter_base(location) or location
    with _loading(base):
        config = AutoConfig.from_pretrained(base)
    if head.label:
        config.update({"id2label": {0: head.label}, "label2id": {head.label: 0}, "problem_type": head.problem_type})
    return config


def max_positions(config: PreTrainedConfig) -> int:
    reserved = 2 if "roberta" in config.model_type or config.model_type in ("camembert", "mpnet") else 0
    return getattr(config.get_text_config(), "max_position_embeddings", 2**20) - reserved


def load_model(location: str, head: Head, config: PreTrainedConfig | None = None, **options: Any) -> Any:
    """Load a model in eval mode, with its adapter, if it is one, merged in."""
    base = adapter_base(location)
    config = config or load_config(location, head)
    with _loading(base or location):
        # With kernels from the Hub, each switch to training would put back the layers that Headway has replaced.
        model = head.auto_class.from_pretrained(
            base or location, config=config, ignore_mismatched_sizes=bool(head.label), use_kernels=False, **options
        )
        if base is None:
            return model
        from peft import PeftModel

        make_room(model, len(load_tokenizer(location)))
        return PeftModel.from_pretrained(model, location).merge_and_unload()


def load_for_inference(location: str, head: Head, precision: str = "fp32", **options: Any) -> Any:
    """On the best device. `precision` is fp32, bf16, int8, or auto: bf16 on a GPU that has it, else fp32."""
    on_gpu = torch.cuda.is_available()
    half = precision == "bf16" or (precision == "auto" and on_gpu and torch.cuda.is_bf16_supported(False))
    network = load_model(location, head, dtype=torch.bfloat16 if half else torch.float32, **options)
    prepare_for_inference(network.to("cuda" if on_gpu else "cpu"), precision == "int8")
    return network


def load_trained(
    model: str | Path, family: str, head: Head, precision: str = "fp32"
) -> tuple[Any, Any, dict[str, Any]]:
    """A model that Headway trained, ready for inference, with its tokenizer and notes."""
    location, info = locate(model), require_family(model, family)
    return load_for_inference(location, head, precision, use_safetensors=True), load_tokenizer(location), info


def make_room(model: Any, vocabulary: int) -> None:
    """Grow the embeddings to hold added tokens."""
    if vocabulary > model.get_input_embeddings().weight.shape[0]:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
