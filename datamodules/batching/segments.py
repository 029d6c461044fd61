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

CACHED_SPLITS = 30  # Beyond so many, the least recently used are deleted.
_DATAMODULES = Path(__file__).parents[1]


@dataclass
class Segment:
    """A part of a dialogue that must go through the model in one micro-batch. Its length is in tokens.

    Attributes:
        dialogue: The dialogue's index in its split.
        labels: How many terms it adds to the loss.
        arrays: `tokens`, and whatever else the family needs.
    """

    dialogue: int
    labels: int
    arrays: Arrays

    def __len__(self) -> int:
        return len(self.arrays["tokens"])


def _save(path: Path, segments: list[Segment]) -> None:
    """Store each named array of all the segments as one, with where each segment's part ends."""
    columns: dict[str, Any] = {"owners": np.array([(segment.dialogue, segment.labels) for segment in segments])}
    names = list(segments[0].arrays) if segments else []
    for name in names:
        parts = [segment.arrays[name] for segment in segments]
        columns[f"values.{name}"] = np.concatenate(parts)
        columns[f"ends.{name}"] = np.cumsum([len(part) for part in parts])
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez(file, **columns)


def _load(path: Path) -> list[Segment]:
    with np.load(path) as stored:
        names = [key.removeprefix("values.") for key in stored if key.startswith("values.")]
        parts = {name: np.split(stored[f"values.{name}"], stored[f"ends.{name}"][:-1]) for name in names}
        owners = stored["owners"].tolist()
    return [
        Segment(dialogue, labels, {name: parts[name][index] for name in names})
        for index, (dialogue, labels) in enumerate(owners)
    ]


def cached(inputs: object, encode: Callable[[], list[Segment]]) -> list[Segment]:
    """Run `encode` once for these inputs, which must be JSON, and this code, however many processes ask at once."""
    code = [sha256(file) for file in sorted(_DATAMODULES.rglob("*.py"))]
    key = hashlib.sha256(json.dumps([inputs, code], sort_keys=True).encode()).hexdigest()
    folder = cache_folder("tokens")
    path = folder / f"{key}.npz"
    with FileLock(folder / ".lock"):
        if not path.exists():
            _save(path, encode())
        path.touch()
        oldest_first = sorted(folder.glob("*.npz"), key=lambda file: file.stat().st_mtime_ns)
        for old in oldest_first[:-CACHED_SPLITS]:
            old.unlink()
        return _load(path)
