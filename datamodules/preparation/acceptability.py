"""Acceptability, equation 1 of the progression paper: the outcome plus the attributes that move with it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headway.core.errors import HeadwayError, suggest
from headway.datamodules.corpus import Splits
from headway.datamodules.schema import Dialogue

NEEDS_ACCEPTABILITY = "an acceptability (--data.outcome names an attribute to compute it from)"
_DEMOGRAPHIC = re.compile(
    r"age[ds]?|birth\w*|dob|sex\w*|gender|(fe)?male|race|racial|ethnic\w*|nationality|citizenship|edu|education\w*|"
    r"marital|married|(un)?employ(ed|ment)|occupation|income|salary|religio\w*|ideology|politic\w*|disab\w*|"
    r"zip(code)?|postcode|demographics?"
)


_IDENTIFIER = re.compile(r"ids?|[ug]uid|index|idx|unnamed|timestamp|date|phone")


def _has_word(name: str, pattern: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(word.lower()) for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def is_demographic(name: str) -> bool:
    return _has_word(name, _DEMOGRAPHIC)


def numeric_attributes(dialogues: Sequence[Dialogue]) -> list[str]:
    """The attributes that hold a number in at least one dialogue."""
    return sorted({name for d in dialogues for name, value in d.attributes.items() if isinstance(value, float)})


def default_attributes(dialogues: Sequence[Dialogue]) -> list[str]:
    """The numeric attributes that are neither demographic nor identifiers."""
    return [n for n in numeric_attributes(dialogues) if not is_demographic(n) and not _has_word(n, _IDENTIFIER)]


def _number(dialogue: Dialogue, name: str) -> float:
    value = dialogue.attributes.get(name)
    if isinstance(value, str) and value.strip():
        raise HeadwayError(f"{dialogue.origin}: attribute '{name}' must be a number or null, not {value[:40]!r}.")
    return value if isinstance(value, float) else np.nan


@dataclass(frozen=True)
class Term:
    mean: float
    sd: float
    weight: float


@dataclass(frozen=True)
class Acceptability:
    primary: str
    terms: dict[str, Term]

    @classmethod
    def fit(cls, training: Sequence[Dialogue], primary: str, others: Sequence[str] | None = None) -> "Acceptability":
        """Fit on the training split."""
        available = numeric_attributes(training)
        if others is None:
            others = default_attributes(training)
        names = list(dict.fromkeys([primary, *others]))
        values = np.array([[_number(dialogue, name) for name in names] for dialogue in training])  # [dialogue, name]
        for name in names:
            if name not in available:
                hint = suggest(name, available) if available else f'It belongs in "attributes": {{"{name}": 1}}.'
                raise HeadwayError(f"No training dialogue has a number for the attribute '{name}'. {hint}")
        values = values[~np.isnan(values[:, 0])]
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        if not varies[0]:
            raise HeadwayError(f"'{primary}' is the same in all {len(values)} training dialogues that have it.")
        values, names = values[:, varies], [name for name, keep in zip(names, varies, strict=True) if keep]
        means, sds = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        standard = np.nan_to_num((values - means) / sds)
        weights = [1.0, *(standard[:, 0] @ standard[:, 1:] / len(standard))]
        terms = zip(names, means, sds, weights, strict=True)
        return cls(primary, {name: Term(float(mean), float(sd), float(weight)) for name, mean, sd, weight in terms})

    def __call__(self, dialogue: Dialogue) -> float | None:
        """None without an outcome. Any other missing attribute counts as its training mean."""
        if np.isnan(_number(dialogue, self.primary)):
            return None
        return float(
            np.nansum([t.weight * (_number(dialogue, name) - t.mean) / t.sd for name, t in self.terms.items()])
        )


def with_acceptability(splits: Splits, outcome: str | None = None) -> Splits:
    """The dialogues that have one: computed from `outcome`, else as stored, else from the only numeric attribute."""
    if outcome is None and all(dialogue.acceptability is None for dialogue in splits["train"]):
        candidates = default_attributes(splits["train"])
        outcome = candidates[0] if len(candidates) == 1 else None
    if outcome:
        formula = Acceptability.fit(splits["train"], outcome)
        for dialogues in splits.values():
            for dialogue in dialogues:
                dialogue.acceptability = formula(dialogue)
    return {split: [d for d in dialogues if d.acceptability is not None] for split, dialogues in splits.items()}


def targets(dialogues: Sequence[Dialogue]) -> np.ndarray:
    return np.array([dialogue.acceptability for dialogue in dialogues], dtype=float)
