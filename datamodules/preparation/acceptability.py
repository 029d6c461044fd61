"""Acceptability, equation 1 of the progression paper: one number that says how well a dialogue ended.

It is the standardised outcome plus each other attribute, standardised too and weighted by how it moves with the
outcome.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from headway.core.errors import HeadwayError, suggest
from headway.datamodules.corpus import Splits
from headway.datamodules.schema import Attribute, Dialogue

# Error messages use this phrase for what a dialogue lacks.
NEEDS_ACCEPTABILITY = "an acceptability (--data.outcome names an attribute to compute it from)"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # This finds the words in snake_case and in camelCase alike.
_DEMOGRAPHIC = re.compile(
    r"age[ds]?|birth\w*|dob|sex\w*|gender|(fe)?male|race|racial|ethnic\w*|nationality|citizenship|edu|education\w*|"
    r"marital|married|(un)?employ(ed|ment)|occupation|income|salary|religio\w*|ideology|politic\w*|disab\w*|"
    r"zip(code)?|postcode|demographics?"
)
_IDENTIFIER = re.compile(r"ids?|[ug]uid|index|idx|unnamed|timestamp|date|phone")


class Attributed(Protocol):
    """What acceptability needs of a dialogue, which a packed one has too."""

    attributes: dict[str, Attribute]

    @property
    def origin(self) -> str:
        """Where an error message should point."""


def _has_word(name: str, pattern: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(word.lower()) for word in _WORD.findall(name))


def is_demographic(name: str) -> bool:
    """Return whether an attribute's name suggests that it describes who a person is, as age or income does."""
    return _has_word(name, _DEMOGRAPHIC)


def _is_identifier(name: str) -> bool:
    return _has_word(name, _IDENTIFIER)


def numeric_attributes(dialogues: Sequence[Attributed]) -> list[str]:
    """Return the sorted names of the attributes that hold a number in at least one dialogue."""
    names = set()
    for dialogue in dialogues:
        for name, value in dialogue.attributes.items():
            if isinstance(value, float):
                names.add(name)
    return sorted(names)


def default_attributes(dialogues: Sequence[Attributed]) -> list[str]:
    """Return the numeric attributes that are used without being asked for: all but demographics and identifiers."""
    return [name for name in numeric_attributes(dialogues) if not is_demographic(name) and not _is_identifier(name)]


def attribute_value(dialogue: Attributed, name: str) -> float:
    """Return an attribute's value, or NaN if it is missing or blank. Any other text is an error."""
    value = dialogue.attributes.get(name)
    if isinstance(value, str) and value.strip():
        raise HeadwayError(f"{dialogue.origin}: attribute '{name}' must be a number or null, not {value[:40]!r}.")
    return value if isinstance(value, float) else np.nan


def _attribute_matrix(training: Sequence[Attributed], names: Sequence[str]) -> np.ndarray:
    """Return the attributes' values as an array of shape [dialogues, names], with NaN for a missing value."""
    rows = []
    for dialogue in training:
        rows.append([attribute_value(dialogue, name) for name in names])
    available = numeric_attributes(training)
    for name in names:
        if name not in available:
            hint = suggest(name, available) if available else f'It belongs in "attributes": {{"{name}": 1}}.'
            raise HeadwayError(f"No training dialogue has a number for the attribute '{name}'. {hint}")
    return np.array(rows)


@dataclass(frozen=True)
class Term:
    """One attribute's term in the sum, which is `weight * (value - mean) / sd`."""

    mean: float
    sd: float
    weight: float


@dataclass(frozen=True)
class Acceptability:
    """The formula for acceptability, with the statistics of one training split. Call it on a dialogue.

    Attributes:
        primary: The name of the outcome.
        terms: Each attribute's term, by its name. The outcome's is first, and has the weight 1.
    """

    primary: str
    terms: dict[str, Term]

    @classmethod
    def fit(cls, training: Sequence[Attributed], primary: str, others: Sequence[str] | None = None) -> "Acceptability":
        """Fit the formula. Each other attribute's weight is its correlation with the outcome.

        Args:
            training: The training split. Only the dialogues that have an outcome count.
            primary: The name of the outcome.
            others: The names of the other attributes, by default `default_attributes`. One that never varies is
                left out.
        """
        if others is None:
            others = default_attributes(training)
        names = list(dict.fromkeys([primary, *others]))
        values = _attribute_matrix(training, names)  # The outcome is column 0.
        has_outcome = ~np.isnan(values[:, 0])
        values = values[has_outcome]

        varies = np.fmax.reduce(values) > np.fmin.reduce(values)  # These two ignore NaN.
        if not varies[0]:
            raise HeadwayError(f"'{primary}' is the same in all {len(values)} training dialogues that have it.")
        values = values[:, varies]
        names = [name for name, keep in zip(names, varies, strict=True) if keep]

        means = np.nanmean(values, axis=0)
        sds = np.nanstd(values, axis=0)
        standardised = np.nan_to_num((values - means) / sds)  # A missing value becomes 0, which is the mean.
        correlations = standardised[:, 0] @ standardised[:, 1:] / len(standardised)
        weights = [1.0, *correlations]
        terms = {}
        for name, mean, sd, weight in zip(names, means, sds, weights, strict=True):
            terms[name] = Term(float(mean), float(sd), float(weight))
        return cls(primary, terms)

    def __call__(self, dialogue: Attributed) -> float | None:
        """Return a dialogue's acceptability, or None if it has no outcome.

        Any other missing attribute counts as its training mean.
        """
        if np.isnan(attribute_value(dialogue, self.primary)):
            return None
        parts = [
            term.weight * (attribute_value(dialogue, name) - term.mean) / term.sd for name, term in self.terms.items()
        ]
        return float(np.nansum(parts))


def with_acceptability(splits: Splits, outcome: str | None = None) -> Splits:
    """Return the dialogues of each split that have an acceptability, computing it first if need be.

    If `outcome` is given, acceptability is computed from it, and overwrites what the dialogues hold. Otherwise the
    stored values are used. If the training split has none, and has exactly one of the `default_attributes`, that
    attribute is taken as the outcome.
    """
    training = splits["train"]
    if outcome is None and all(dialogue.acceptability is None for dialogue in training):
        candidates = default_attributes(training)
        if len(candidates) == 1:
            outcome = candidates[0]
    if outcome:
        formula = Acceptability.fit(training, outcome)
        for dialogues in splits.values():
            for dialogue in dialogues:
                dialogue.acceptability = formula(dialogue)
    scored = {}
    for split, dialogues in splits.items():
        scored[split] = [dialogue for dialogue in dialogues if dialogue.acceptability is not None]
    return scored


def targets(dialogues: Sequence[Dialogue]) -> np.ndarray:
    """Return the acceptabilities as an array of shape [dialogues], with NaN for a dialogue that has none."""
    return np.array([dialogue.acceptability for dialogue in dialogues], dtype=float)
