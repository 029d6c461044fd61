"""A trained model as a folder of its own, which plain transformers or peft loads if Lightning trained it."""

import shutil
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import PreTrainedModel

from headway.core.errors import HeadwayError
from headway.core.files import atomic, require_empty
from headway.models.loading.location import FORECAST_FILE, Notes, find_file, locate, read_info, used_as
from headway.models.loading.pretrained import (
    adapter_base,
    check_weight_files,
    head_of_adapter,
    load_model,
    load_tokenizer,
)
from headway.train.families import FAMILIES, lightning_classes
from headway.train.publish.asking import SPEAKING, write_asking
from headway.train.publish.base_files import PROCESSOR_FILES, TOKENIZER_FILES, restore_base_files
from headway.train.publish.chat_template import write_template
from headway.train.publish.gguf import GgufConverter
from headway.train.publish.model_card import write_card
from headway.train.publish.ollama import write_modelfile

LOCAL = "."  # This is the name of an export that stays on this machine.
# Only what training wrote is exported, since a user may have put other things beside it.
_MODEL_FILES = [
    "*.safetensors",
    "*.safetensors.index.json",
    "config.json",
    "adapter_config.json",
    *TOKENIZER_FILES,
    *PROCESSOR_FILES,
    FORECAST_FILE,
]


def export(
    model: str | Path,
    folder: Path,
    merge: bool = False,
    name: str = LOCAL,
    include_system_prompt: bool = False,
    gguf: GgufConverter | None = None,
) -> None:
    """Write a model that Headway trained, with its card, to a folder. Any other adapter can be written merged.

    Args:
        model: A finished run, a model folder or a Hub id.
        folder: Where to write. It must be new or empty.
        merge: Whether to fold an adapter into its base model. Any other model is copied as it is.
        name: What the card's code loads: the Hub id that the model will have, or "." for the folder itself.
        include_system_prompt: Whether a model for the Hub gets the user's own system prompt and task, which may be
            private. A folder that stays on this machine always does.
        gguf: What adds a GGUF file, for which an adapter is merged.
    """
    require_empty(folder)
    location = locate(model)
    info = read_info(location)
    merging = (merge or gguf is not None) and adapter_base(location) is not None
    check_exportable(model, info, merging, gguf)
    with atomic(folder) as draft:
        draft.mkdir()
        if merging:
            _write_merged(location, info, draft)
        else:
            _copy_model_files(location, draft)
        has_tokenizer = "fitted" not in info  # A model that was fitted over frozen encoders has none, and no config.
        if has_tokenizer:
            restore_base_files(draft, location)
        asking = None
        if used_as(info) in SPEAKING:
            asking = write_asking(draft, location, info, include_system_prompt or name == LOCAL)
        elif has_tokenizer and (template := load_tokenizer(location).chat_template):
            write_template(draft, template)
        if asking and gguf:
            gguf.convert(draft, folder.resolve().name if name == LOCAL else name)
            write_modelfile(draft, asking.sampling, asking.stop_token, info["context_tokens"])
        if info:  # Headway knows nothing of how another tool trained its adapter, so that gets no card.
            write_card(draft, info, name, asking)


def check_exportable(model: str | Path, info: Notes, merging: bool, gguf: GgufConverter | None) -> None:
    """Refuse a model with these notes if it cannot be exported in this form."""
    if not (info or merging):
        raise HeadwayError(
            f"{model} is not a run, or a model that Headway trained. Another tool's adapter needs --merge."
        )
    if info and info.get("family") not in FAMILIES:
        raise HeadwayError(
            f"{model} is of the family '{info.get('family')}', which this release does not have. Upgrade Headway."
        )
    if gguf and used_as(info) not in SPEAKING:
        raise HeadwayError(f"--gguf is for the chat models and generators that Headway tuned, and {model} is neither.")


def _write_merged(location: str, info: Notes, folder: Path) -> None:
    tokenizer = load_tokenizer(location)
    _merged(location, info).save_pretrained(folder)
    tokenizer.chat_template = None  # The caller writes it.
    tokenizer.save_pretrained(folder)
    # Safetensors lets only the owner read its files, and a server often runs as another user.
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", weights)
    if forecast := find_file(location, FORECAST_FILE):
        shutil.copyfile(forecast, folder / forecast.name)


def _merged(location: str, info: Notes) -> PreTrainedModel:
    if not info:
        return load_model(location, head_of_adapter(location), dtype="auto")
    # The weights keep the precision that training used, since rounding them to bf16 would blur a small update.
    dtype = "float32" if info["recipe"]["trainer"]["precision"] == "32-true" else "auto"
    return load_model(location, lightning_classes(info["family"]).module.head, dtype=dtype)


def _copy_model_files(location: str, folder: Path) -> None:
    source = Path(location)
    if not source.is_dir():
        source = Path(snapshot_download(location, allow_patterns=_MODEL_FILES))
    check_weight_files(source)
    for pattern in _MODEL_FILES:
        for file in source.glob(pattern):
            shutil.copyfile(file, folder / file.name)
