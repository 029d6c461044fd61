"""Loading transformers models, whole or as a base and an adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import transformers
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from safetensors import SafetensorError, safe_open
from transformers import (
    AutoConfig,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)

from headway.core.errors import HeadwayError
from headway.core.files import read_json
from headway.datamodules.text.template_additions import without_additions
from headway.models.loading.heads import CAUSAL_LM, Head
from headway.models.loading.location import ADAPTER_FILE, find_file, read_info, unloadable
from headway.models.loading.merging import merge_adapter
from headway.models.loading.weights_digest import require_same_weights


def hide_weight_bars() -> None:
    """Hide the progress bars of reading and writing weights. Downloads keep theirs."""
    if not are_progress_bars_disabled():
        transformers.logging.disable_progress_bar()
        enable_progress_bars()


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
    """Return the model that this adapter applies to, or None if it is a whole model."""
    file = find_file(location, ADAPTER_FILE)
    return read_json(file)["base_model_name_or_path"] if file else None


def head_of_adapter(location: str) -> Head:
    """Return the kind of network that another tool's adapter was trained on, if Headway can merge it."""
    settings = read_json(find_file(location, ADAPTER_FILE) or Path(location, ADAPTER_FILE))
    if "num_virtual_tokens" in settings:
        raise HeadwayError(f"{location} adds learned tokens to the prompt, so it cannot be merged into weights.")
    if settings.get("task_type") == "CAUSAL_LM":
        return CAUSAL_LM
    # An adapter that names no task was trained on its base as that was published.
    config = load_config(location, CAUSAL_LM)
    published = getattr(transformers, (config.architectures or [""])[0], None)
    if settings.get("task_type") or published is None:
        raise HeadwayError(f"{location} is not the adapter of a causal language model. Merge it with peft.")
    return Head(published)


def load_tokenizer(location: str) -> PreTrainedTokenizerFast:
    """Load a model's tokenizer. An adapter that was saved without one has its base's.

    An export's chat template comes without what was added to it for other programs.
    """
    base = adapter_base(location)
    if base and not find_file(location, "tokenizer_config.json"):
        location = base
    with _loading(location):
        tokenizer = AutoTokenizer.from_pretrained(location)
        # Without its files, transformers makes a tokenizer of special tokens alone, which reads any text as nothing.
        if not set(tokenizer.encode("some text")) - set(tokenizer.all_special_ids):
            raise ValueError("Its tokenizer has no vocabulary: tokenizer.json is missing.")
    template = tokenizer.chat_template
    if isinstance(template, dict):
        tokenizer.chat_template = {name: without_additions(text) for name, text in template.items()}
    elif template:
        tokenizer.chat_template = without_additions(template) or None
    return cast(PreTrainedTokenizerFast, tokenizer)


def check_weight_files(folder: Path) -> None:
    """Refuse a model folder whose safetensors files are missing or damaged."""
    with _loading(str(folder)):
        files = list(folder.glob("*.safetensors"))
        if not files:
            raise ValueError("It has no safetensors file.")
        for file in files:
            with safe_open(file, "pt"):
                pass


def load_config(location: str, head: Head) -> PreTrainedConfig:
    """Load the config of a model, or of an adapter's base, and set it up for a head."""
    base = adapter_base(location) or location
    if base != location and Path(base).is_absolute() and not Path(base).exists():
        raise HeadwayError(
            f"The adapter {location} needs its base model, but there is no folder {base}. "
            f"If that has moved, write its new path as base_model_name_or_path in the adapter's {ADAPTER_FILE}."
        )
    with _loading(base):
        config = AutoConfig.from_pretrained(base)
    if head.label:
        config.update({"id2label": {0: head.label}, "label2id": {head.label: 0}, "problem_type": head.problem_type})
    return config


def load_model(
    location: str,
    head: Head,
    config: PreTrainedConfig | None = None,
    own: bool = False,
    merge: bool = True,
    tokenizer: PreTrainedTokenizerFast | None = None,
    **options: Any,
) -> PreTrainedModel:
    """Load a model in eval mode. An adapter is merged into its base, which must be the one that it was trained on.

    Args:
        own: Whether Headway wrote the model, which must then be safetensors. An adapter's base may be in any format.
        merge: False gives an adapter's base alone, ready for the adapter to be put on it.
        tokenizer: The model's tokenizer, if the caller has loaded it already.
        options: Further arguments of `from_pretrained`.
    """
    base = adapter_base(location)
    if own and base is None:
        options["use_safetensors"] = True
    config = config or load_config(location, head)
    with _loading(base or location):
        # With kernels from the Hub, each switch to training would put back the layers that Headway has replaced.
        network = head.auto_class.from_pretrained(
            base or location, config=config, ignore_mismatched_sizes=bool(head.label), use_kernels=False, **options
        )
        if base is None:
            return network
        require_same_weights(base, read_info(location).get("base_weights"), location)
        make_room(network, len(load_tokenizer(location) if tokenizer is None else tokenizer))
        return merge_adapter(network, location, own) if merge else network


def make_room(network: PreTrainedModel, vocabulary_size: int) -> None:
    """Grow the embeddings to hold added tokens."""
    if vocabulary_size > len(network.get_input_embeddings().get_parameter("weight")):
        network.resize_token_embeddings(vocabulary_size, mean_resizing=False)


def add_stop_token(settings: GenerationConfig, stop: int) -> None:
    """Make `generate` stop at a token too.

    A base model that has a chat template does not name the token that the template ends a turn with.
    """
    known = settings.eos_token_id
    stops = [known] if isinstance(known, int) else list(known or ())
    if stop not in stops:
        settings.eos_token_id = [stop, *stops]
