"""A trained model as a folder of its own, which plain transformers or peft loads if Lightning trained it."""

import shutil
from pathlib import Path

from huggingface_hub import snapshot_download

from headway.core.errors import HeadwayError
from headway.core.files import atomic, require_empty
from headway.models.loading.location import locate, read_info
from headway.models.loading.pretrained import adapter_base, check_weight_files, load_model, load_tokenizer
from headway.train.assembly import module_class
from headway.train.publish.model_card import write_card

# Only what training wrote: a user may have put other things beside it.
_MODEL_FILES = ["*.safetensors", "*.safetensors.index.json", "*config.json", "tokenizer.json", "chat_template.jinja"]


def export(model: str | Path, folder: Path, merge: bool = False, name: str = ".") -> None:
    """With `merge`, an adapter is folded into its base. `name` is what the card's snippet loads."""
    require_empty(folder)
    location = locate(model)
    info = read_info(location)
    if not info:
        raise HeadwayError(f"{model} is not a run, or a model that Headway trained.")
    tokenizer = None if "fitted" in info else load_tokenizer(location)
    with atomic(folder) as draft:
        draft.mkdir()
        if merge and tokenizer and adapter_base(location):
            # The weights keep the precision that training used; rounding them to bf16 would blur a small update.
            dtype = "float32" if info["recipe"]["trainer"]["precision"] == "32-true" else "auto"
            load_model(location, module_class(info["family"]).head, dtype=dtype, use_safetensors=True).save_pretrained(
                draft
            )
            tokenizer.save_pretrained(draft)
        else:
            source = location if Path(location).is_dir() else snapshot_download(location, allow_patterns=_MODEL_FILES)
            check_weight_files(Path(source))
            for pattern in _MODEL_FILES:
                for file in Path(source).glob(pattern):
                    shutil.copyfile(file, draft / file.name)
        write_card(draft, info, name)
