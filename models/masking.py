"""Masking a trained model's input as its training data was masked.

Each class that turns messages into a model's tokens asks `input_masker` for that model's masker. So no way of calling a
model gets round it, and models that were trained differently can work together.
"""

from functools import lru_cache

from headway.datamodules.privacy.masker import Masker, NameFinder
from headway.models.loading.location import Notes


@lru_cache(maxsize=1)  # An agent's models were mostly trained on one corpus, and so share one names model.
def load_names(model: str) -> NameFinder:
    """Load a named-entity model from a folder or a Hub id. This is the `LoadNames` that `prepare` takes."""
    from headway.models.encoders.names import Names  # Masking without names should not wait for torch.

    return Names(model)


def input_masker(info: Notes) -> Masker | None:
    """Return the masker for a model with these notes, or None if its training data was not masked."""
    details = info.get("personal_details", {})
    if not details.get("masked"):
        return None
    names_model = details["names_model"]
    return Masker(load_names(names_model) if names_model else None)
