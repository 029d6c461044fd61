"""The outcome that a forecast is of, in its own units: dollars, points on a survey, or yes and no."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from headway.core.errors import HeadwayError
from headway.datamodules.preparation.acceptability import attribute_value, default_attributes
from headway.datamodules.schema import Dialogue

ACCEPTABILITY = "acceptability"  # It stands in for the outcome in a corpus that names none.


def outcome_name(manifest: dict[str, Any], training: Sequence[Dialogue], named: str | None) -> str | None:
    """Return the attribute that the user named, or else the corpus's outcome, or else its only numeric attribute."""
    stored = (manifest.get("acceptability") or {}).get("primary")
    candidates = default_attributes(training)
    only = candidates[0] if len(candidates) == 1 else None
    return named or stored or only


def _raw_values(dialogues: Sequence[Dialogue], name: str) -> np.ndarray:
    if name == ACCEPTABILITY:
        return np.array([dialogue.acceptability for dialogue in dialogues], dtype=float)
    return np.array([attribute_value(dialogue, name) for dialogue in dialogues], dtype=float)


class Outcome(BaseModel):
    """What is forecast, with the statistics of the dialogues that the model learned from. Higher is better.

    Attributes:
        name: The attribute that holds it.
        yes_above: For a yes/no outcome, the value above which the attribute counts as yes. Otherwise None.
        mean: Its mean, which for yes/no is the share of yes.
        lowest: Its lowest value. Yes and no count as 1 and 0.
        highest: Its highest value.
        bad_up_to: The highest value that counts as a bad ending, which is what an alert warns of.
    """

    name: str
    yes_above: float | None
    mean: float
    lowest: float
    highest: float
    bad_up_to: float

    @classmethod
    def fit(cls, training: Sequence[Dialogue], name: str | None, threshold: float | None = None) -> "Outcome":
        """Describe an attribute of the training dialogues, which must all have an acceptability.

        Args:
            training: The dialogues that the model learns from.
            name: The attribute. If it is None or some dialogue lacks it, acceptability itself is forecast.
            threshold: Makes it a yes/no outcome, with yes above this value. One with only two values is that already.
        """
        if name is None or np.isnan(_raw_values(training, name)).any():
            name = ACCEPTABILITY
        values = _raw_values(training, name)
        distinct = np.unique(values)
        if threshold is not None and not distinct[0] <= threshold < distinct[-1]:
            raise HeadwayError(
                f"--data.threshold is {threshold:g}, but '{name}' runs from {distinct[0]:g} to {distinct[-1]:g} in "
                "training. Some dialogues must be above it, and some not."
            )
        if threshold is None and len(distinct) == 2 and name != ACCEPTABILITY:
            threshold = distinct[0]
        if threshold is not None:
            values = (values > threshold).astype(float)
        # A bad ending is one below the median. Where the median is the lowest value, it is that value.
        bad_up_to = values[values < np.median(values)].max(initial=values.min())
        return cls(
            name=name,
            yes_above=threshold,
            mean=values.mean(),
            lowest=values.min(),
            highest=values.max(),
            bad_up_to=bad_up_to,
        )

    @property
    def is_yes_or_no(self) -> bool:
        """Whether a forecast of it is a probability."""
        return self.yes_above is not None

    @property
    def label(self) -> str:
        """What a forecast of it is, in words, such as "the chance that donation is above 0"."""
        if self.is_yes_or_no:
            return f"the chance that {self.name} is above {self.yes_above:g}"
        return f"the expected {self.name}"

    def values(self, dialogues: Sequence[Dialogue]) -> np.ndarray:
        """Return [dialogues]: each one's outcome in the forecast's units, or NaN if it has none."""
        values = _raw_values(dialogues, self.name)
        if self.yes_above is None:
            return values
        return np.where(np.isnan(values), np.nan, values > self.yes_above)

    def ended_badly(self, values: np.ndarray) -> np.ndarray:
        """Say of each of these outcomes whether an alert should have warned of it."""
        return values <= self.bad_up_to
