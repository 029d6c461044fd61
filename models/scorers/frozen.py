"""What the progression models that are fitted over frozen encoders share: their inputs and their files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from headway.datamodules.batching.tree import Arrays
from headway.models.loading.location import find_file, locate, read_info, unloadable
from headway.models.loading.weights_digest import require_same_weights
from headway.models.scorers.base import History, Scorer

WEIGHTS_FILE = "model.safetensors"


@dataclass
class Fit:
    """The result of fitting. `settings` and `arrays` are enough to load the scorer again, and hold no dialogue text.

    Attributes:
        scorer: The fitted model.
        settings: The JSON that is stored under "fitted" in the model's notes.
        arrays: The arrays that are stored in the weights file.
        validation: The validation scores, measured before that split was added to the model's training data.
        held_out: For calibration, the [messages] sum of the evidence on dialogues from fits that left them out. The
            keys are indices into the training split followed by the validation split.
        search: One row for each setting that was tried, with its scores.
    """

    scorer: Scorer
    settings: dict[str, Any]
    arrays: Arrays
    validation: dict[str, float]
    held_out: dict[int, np.ndarray]
    search: list[dict[str, Any]] = field(default_factory=list)


def read_fitted(model: str | Path) -> tuple[dict[str, Any], Arrays]:
    """Read back the `settings` and `arrays` of a stored `Fit`."""
    location = locate(model)
    try:
        file = find_file(location, WEIGHTS_FILE)
        if file is None:
            raise ValueError(f"It has no {WEIGHTS_FILE}.")
        return read_info(location)["fitted"], load_file(file)
    except (ValueError, SafetensorError) as error:
        raise unloadable(location, error) from None


def require_same_encoders(model: str | Path, settings: dict[str, Any]) -> None:
    """Refuse a stored model whose encoders, which must have been loaded, are not those that it was fitted over."""
    for role, digest in settings.get("encoder_weights", {}).items():
        require_same_weights(settings["encoders"][role], digest, model)


def by_message(encode: Callable[[Sequence[str]], np.ndarray], histories: Sequence[History]) -> list[np.ndarray]:
    """Encode all the messages in one call, so that they share batches. Each history gets a [messages, width] array."""
    if not histories:
        return []
    texts = [message.content for history in histories for message in history]
    ends = np.cumsum([len(history) for history in histories])
    return np.split(encode(texts), ends[:-1])
