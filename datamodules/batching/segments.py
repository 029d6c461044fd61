"""Tokenised dialogues, and the cache that spares other processes and later runs from tokenising them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from headway.core.files import atomic, cache_folder, sha256
from headway.datamodules.batching.tree import Arrays

CACHED_SPLITS = 30  # the least recently used beyond these are deleted


@dataclass
class Segment:
    """The part of a dialogue that must go through the model in one pass."""

    dialogue: int  # its index in the split
    labels: int  # how many terms it adds to the loss
    arrays: Arrays  # `tokens`, and whatever else the family needs

    def __len__(self) -> int:
        return len(self.arrays["tokens"])


def _save(path: Path, segments: list[Segment]) -> None:
    columns: dict[str, Any] = {"owners": np.array([(segment.dialogue, segment.labels) for segment in segments])}
    for name in segments[0].arrays if segments else ():
        columns[f"values.{name}"] = np.concatenate([segment.arrays[name] for segment in segments])
        columns[f"ends.{name}"] = np.cumsum([len(segment.arrays[name]) for segment in segments])
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez(file, **columns)


def _load(path: Path) -> list[Segment]:
    with np.load(path) as stored:
        names = [key.removeprefix("values.") for key in stored if key.startswith("values.")]
        columns = {name: np.split(stored[f"values.{name}"], stored[f"ends.{name}"][:-1]) for name in names}
        owners = stored["owners"].tolist()
    return [Segment(owner[0], owner[1], {name: columns[name][i] for name in names}) for i, owner in enumerate(owners)]


def cached(inputs: Any, encode: Callable[[], list[Segment]]) -> list[Segment]:
    """Run `encode` once for these inputs and this code, however many processes ask at once."""
    code = [sha256(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    folder = cache_folder("tokens")
    path = folder / f"{hashlib.sha256(json.dumps([inputs, code], sort_keys=True).encode()).hexdigest()}.npz"
    with FileLock(folder / ".lock"):
        if not path.exists():
            _save(path, encode())
        path.touch()
        for old in sorted(folder.glob("*.npz"), key=lambda file: file.stat().st_mtime_ns)[:-CACHED_SPLITS]:
            old.unlink()
        return _load(path)
