"""What the progression models that are fitted over frozen encoders share: their inputs, and their files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from headway.datamodules.batching.tree import Arrays
from headway.models.loading.location import find_file, locate, read_info, unloadable
from headway.models.scoring import History, Scorer

WEIGHTS_FILE = "model.safetensors"


@dataclass
class Fit:
    """The result of fitting. `settings` and `arrays` are all that the scorer needs, and hold no text."""

    scorer: Scorer
    settings: dict[str, Any]
    arrays: Arrays
    validation: dict[str, float]  # of the model before the validation split was added to its data
    search: list[dict[str, Any]] = field(default_factory=list)  # each setting that was tried, with its scores


def read_fitted(model: str | Path) -> tuple[dict[str, Any], Arrays]:
    location = locate(model)
    try:
        file = find_file(location, WEIGHTS_FILE)
        if file is None:
            raise ValueError(f"It has no {WEIGHTS_FILE}.")
        return read_info(location)["fitted"], load_file(file)
    except (ValueError, SafetensorError) as error:
        raise unloadable(location, error) from None


def by_message(reader: Callable[[Sequence[str]], np.ndarray], histories: Sequence[History]) -> list[np.ndarray]:
    """For each history, one row a message. All go through the model together."""
    if not histories:
        return []
    rows = reader([message.content for history in histories for message in history])
    return np.split(rows, np.cumsum([len(history) for history in histories])[:-1])
