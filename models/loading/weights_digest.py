"""Telling whether a model's weights are still those that something else was trained on.

An adapter, and a model that is fitted over frozen encoders, name their base by its path or Hub id. Other weights may
take that place later, and would load without complaint.
"""

import hashlib
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from pickle import UnpicklingError
from typing import TYPE_CHECKING

from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError, safe_open

from headway.core.errors import HeadwayError
from headway.core.files import read_json, short_hash

if TYPE_CHECKING:
    from torch import Tensor

# A model is loaded from the first of these files that it has.
_WEIGHT_FILES = (
    "adapter_model.safetensors",
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# This matches the weights of the embeddings and of the numbered layers. Saving a model again may add or drop the
# others, such as a pooler, a tied head or a buffer.
_BODY_WEIGHT = re.compile(r".*(\.\d+\.|embed|wte).*weight")


def weights_digest(location: str) -> str | None:
    """Return a short hash of a model's weights, or None if they cannot be read from this machine's disk.

    It reads one row of each matrix, since training changes them all. Names, shards and the file format do not count,
    and values count as bf16, so a model that was only moved or saved again keeps its digest. Nothing is downloaded:
    for a Hub id, this describes the version that was last loaded.
    """
    import torch

    try:
        rows = [row for file in _weight_files(location) for row in _middle_rows(file)]
    except (OSError, RuntimeError, SafetensorError, UnpicklingError):
        return None  # Loading the model says what is wrong with it.
    hashes = {hashlib.sha256(row.to(torch.bfloat16).float().numpy().tobytes()).hexdigest() for row in rows}
    return short_hash(sorted(hashes)) if hashes else None


def weights_changed(location: str, recorded: str | None) -> bool:
    """Say whether a model's weights differ from a recorded digest. What release 0.1.0 stored has no such record."""
    return recorded is not None and weights_digest(location) not in (None, recorded)


def require_same_weights(base: str, recorded: str | None, model: str | Path) -> None:
    """Refuse to use `model` on a base whose weights are not those that it was trained on. Load the base first."""
    if weights_changed(base, recorded):
        raise HeadwayError(
            f"{model} was trained on other weights than those that {base} holds now. "
            "Put the earlier weights back there, or train again on these."
        )


def _on_disk(location: str, name: str) -> Path | None:
    """Return a model's file from its folder or from the Hub's cache, or None if it is not there."""
    if Path(location).is_dir() or Path(location).is_absolute():
        file = Path(location, name)
        return file if file.is_file() else None
    cached = try_to_load_from_cache(location, name)
    return Path(cached) if isinstance(cached, str) else None


def _weight_files(location: str) -> list[Path]:
    for name in _WEIGHT_FILES:
        file = _on_disk(location, name)
        if file is None:
            continue
        if file.suffix != ".json":
            return [file]
        shards = set(read_json(file).get("weight_map", {}).values())
        return [file.parent / shard for shard in shards]
    return []


def _middle_rows(file: Path) -> Iterator["Tensor"]:
    """Yield the middle row of each matrix of the model's body. The file is mapped, so the rest of it is never read."""
    import torch

    if file.suffix == ".bin":
        # Only the newer of PyTorch's two formats, which is a zip file, can be mapped.
        weights = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        for name, weight in weights.items():
            if _BODY_WEIGHT.fullmatch(name) and weight.ndim == 2:
                yield weight.detach()[len(weight) // 2].clone()
        return
    with safe_open(file, "pt") as stored:
        for name in filter(_BODY_WEIGHT.fullmatch, stored.keys()):
            matrix = stored.get_slice(name)
            shape = matrix.get_shape()
            if len(shape) == 2:
                yield matrix[shape[0] // 2].clone()
