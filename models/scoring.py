"""What every kind of progression model offers, and loading one."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headway.datamodules.schema import Message
from headway.models.loading.location import require_family

History = Sequence[Message]
_SCORERS = {"progression": "regressor.Regressor", "clusters": "clusters.ClusterScorer", "blend": "blend.BlendScorer"}
SCORER_FAMILIES = tuple(_SCORERS)


class Trace(NamedTuple):
    """One row a message. Each comes from that message and the ones before it alone."""

    values: np.ndarray
    states: np.ndarray  # the global dialogue state


class Scorer:
    def trace(self, histories: Sequence[History], ends_only: bool = False) -> list[Trace]:
        """With `ends_only`, each trace has just its last row."""
        raise NotImplementedError

    def curves(self, histories: Sequence[History]) -> list[list[float]]:
        return [trace.values.tolist() for trace in self.trace(histories)]

    def final_values(self, histories: Sequence[History]) -> list[float]:
        return [float(trace.values[0]) for trace in self.trace(histories, ends_only=True)]

    def unscaled(self, curve: np.ndarray) -> np.ndarray:
        """One of the model's curves, as it would be without any scaling by position."""
        return curve


def require_scorer(model: str | Path) -> str:
    """Return the family."""
    return require_family(model, *SCORER_FAMILIES)["family"]


def load_scorer(model: str | Path, int8: bool = False, cache: bool = False) -> Scorer:
    """`cache` lets frozen encoders keep their results on disk, as they do in training."""
    module, name = _SCORERS[require_scorer(model)].split(".")
    return getattr(import_module(f"headway.models.scorers.{module}"), name).load(model, int8, cache)
