"""A trained model as a folder of its own, which plain transformers or peft loads if Lightning trained it."""

import shutil
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import PreTrainedModel

from headway.core.errors import HeadwayError
from headway.core.files import atomic, require_empty
from headway.models.loading.location import FORECAST_FILE, Notes, find_file, locate, read_info
from headway.models.loading.pretrained import (
    adapter_base,
    check_weight_files,
    head_of_adapter,
    load_model,
    load_tokenizer,
)
from headway.models.loading.trained_task import copy_task_files
from headway.train.families import FAMILIES, lightning_classes
from headway.train.publish.model_card import write_card

# Only what training wrote is exported, since a user may have put other things beside it.
_MODEL_FILES = [
    "*.safetensors",
    "*.safetensors.index.json",
    "*config.json",
    "tokenizer.json",
    "chat_template.jinja",
    FORECAST_FILE,
]


def export(model: str | Path, folder: Path, merge: bool = False, name: str = ".") -> None:
    """Write a model that Headway trained, with its card, to a folder. Any other adapter can be written merged.

    Args:
        model: A finished run, a model folder or a Hub id.
        folder: Where to write. It must be new or empty.
        merge: Whether to fold an adapter into its base model. Any other model is copied as it is.
        name: What the card's code loads: the Hub id that the model will have, or "." for the folder itself.
    """
    require_empty(folder)
    location = locate(model)
    info = read_info(location)
    merging = merge and adapter_base(location) is not None
    if not (info or merging):
        raise HeadwayError(
            f"{model} is not a run, or a model that Headway trained. Another tool's adapter needs --merge."
        )
    if info and info.get("family") not in FAMILIES:
        raise HeadwayError(
            f"{model} is of the family '{info.get('family')}', which this release does not have. Upgrade Headway."
        )
    # A model that was fitted over frozen encoders has neither a tokenizer nor an adapter.
    fitted = "fitted" in info
    tokenizer = None if fitted else load_tokenizer(location)
    with atomic(folder) as draft:
        draft.mkdir()
        if merging and tokenizer is not None:
            _merged(location, info).save_pretrained(draft)
            tokenizer.save_pretrained(draft)
            if forecast := find_file(location, FORECAST_FILE):
                shutil.copyfile(forecast, draft / forecast.name)
        else:
            _copy_model_files(location, draft)
        if not info:  # Headway knows nothing of how another tool trained its adapter, so it writes no card.
            return
        # A user's own system prompt and task may be private, so they go only into a folder that stays on this machine.
        if name == ".":
            copy_task_files(location, draft)
        if not fitted and adapter_base(str(draft)) is None:
            lightning_classes(info["family"]).module.finish_export(draft, info)
        write_card(draft, info, name)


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
