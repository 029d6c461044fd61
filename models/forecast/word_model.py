"""A TF-IDF classifier or regression that learns the outcome from the beginnings of dialogues.

Every forecast weighs it beside the progression model's own output. By itself, it is the baseline for forecasts.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy import sparse
from scipy.special import expit, logit

from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Message
from headway.models.encoders.ngrams import Tfidf, count_ngrams, first_messages
from headway.models.forecast.folds import assign_folds, held_out_sample

_PREFIXES = 4  # So many beginnings of each dialogue are learned from, one from each quarter, and its whole.
_PENALTIES = (3, 10, 30, 100)
_LOGIT_PENALTY_SHARE = 0.2  # A logit moves about five times as far as the probability does.


class WordModel(BaseModel):
    """A linear model over the TF-IDF of hashed words and word pairs. Its score is 0 for an average dialogue."""

    buckets: list[int]
    idf: list[float]
    weights: list[float]
    mean_score: float  # This is subtracted from the product of the features and the weights.
    intercept: float

    @cached_property
    def tfidf(self) -> Tfidf:
        """The vocabulary."""
        return Tfidf(np.array(self.buckets, dtype=int), np.array(self.idf))

    @cached_property
    def weight_array(self) -> np.ndarray:
        """The weights, [features]."""
        return np.array(self.weights)

    def scores(
        self, messages: Sequence[Message], earlier: sparse.coo_array | None = None
    ) -> tuple[np.ndarray, sparse.coo_array]:
        """Return the score after each message, and the `earlier` with which to go on to further messages."""
        products, total = self.tfidf.continued(earlier, count_ngrams(messages), self.weight_array)
        return products - self.mean_score, total

    def forecast(self, messages: Sequence[Message], outcome: Outcome) -> np.ndarray:
        """Return [messages]: the outcome that this model alone expects."""
        return self.expected(self.scores(messages)[0], outcome)

    def expected(self, scores: np.ndarray, outcome: Outcome) -> np.ndarray:
        """Turn scores into the outcome's units."""
        return _in_units(scores + self.intercept, outcome)


def _in_units(scores: np.ndarray, outcome: Outcome) -> np.ndarray:
    return expit(scores) if outcome.is_yes_or_no else np.clip(scores, outcome.lowest, outcome.highest)


class _Linear(NamedTuple):
    """A fitted model. See `WordModel`."""

    weights: np.ndarray
    mean_score: float
    intercept: float

    def scores(self, rows: sparse.csr_matrix) -> np.ndarray:
        return rows @ self.weights - self.mean_score


def _fit_linear(rows: sparse.csr_matrix, targets: np.ndarray, penalty: float, outcome: Outcome) -> _Linear:
    from sklearn.linear_model import LogisticRegression, Ridge

    if not rows.nnz or np.ptp(targets) == 0:  # There is nothing to learn.
        return _Linear(np.zeros(rows.shape[1]), 0, logit(outcome.mean) if outcome.is_yes_or_no else outcome.mean)
    if outcome.is_yes_or_no:
        model = LogisticRegression(C=1 / (penalty * _LOGIT_PENALTY_SHARE), tol=1e-3)
    else:
        model = Ridge(penalty, tol=1e-3)
    weights = model.fit(rows, targets).coef_.ravel()
    mean_score = float((rows @ weights).mean())
    return _Linear(weights, mean_score, np.ravel(model.intercept_)[0] + mean_score)


class WordFitting:
    """Fits the word model to dialogues, and each fold's model to the other folds.

    Args:
        histories: The dialogues' spoken messages.
        values: [dialogues] Their outcomes, in the forecast's units.
        outcome: What those are.
        seed: The seed of the folds, and of the choice of beginnings.
    """

    def __init__(self, histories: Sequence[Sequence[Message]], values: np.ndarray, outcome: Outcome, seed: int) -> None:
        self.outcome = outcome
        self._counts = [count_ngrams(history) for history in histories]
        self.tfidf = Tfidf.fit(self._counts)
        self._folds = assign_folds(len(histories), seed)

        random = np.random.default_rng(seed)
        shares = (np.arange(_PREFIXES) + random.random((len(histories), _PREFIXES))) / _PREFIXES
        rows = []
        for counts, own_shares in zip(self._counts, shares, strict=True):
            lengths = [*(1 + (own_shares * counts.shape[0]).astype(int)), counts.shape[0]]
            rows.append(self.tfidf.rows([first_messages(counts, length) for length in lengths]))
        self._rows = sparse.vstack(rows, format="csr")
        self._owners = np.repeat(np.arange(len(histories)), _PREFIXES + 1)  # The dialogue of each row.
        self._targets = values[self._owners]

        searched = np.isin(self._owners, held_out_sample(len(histories), seed))
        self._penalty = min(_PENALTIES, key=lambda penalty: self._held_out_error(penalty, searched))

    def _fit(self, rows: np.ndarray, penalty: float) -> _Linear:
        """Fit on the rows that a boolean mask selects."""
        return _fit_linear(self._rows[rows], self._targets[rows], penalty, self.outcome)

    def _held_out_error(self, penalty: float, searched: np.ndarray) -> float:
        error = 0.0
        for fold in np.unique(self._folds):
            in_fold = self._folds[self._owners] == fold
            model = self._fit(searched & ~in_fold, penalty)
            scores = model.scores(self._rows[searched & in_fold]) + model.intercept
            error += np.square(_in_units(scores, self.outcome) - self._targets[searched & in_fold]).sum()
        return error

    def model(self) -> WordModel:
        """Return the model of all the dialogues."""
        fitted = self._fit(np.ones(len(self._owners), dtype=bool), self._penalty)
        return WordModel(
            buckets=self.tfidf.buckets.tolist(),
            idf=self.tfidf.idf.round(4).tolist(),
            weights=[float(f"{weight:.5g}") for weight in fitted.weights],  # The model is stored as text.
            mean_score=fitted.mean_score,
            intercept=fitted.intercept,
        )

    def held_out_scores(self, indices: Sequence[int]) -> list[np.ndarray]:
        """Return each of these dialogues' [messages] scores, by the model of the folds that it is not in."""
        models = {}
        for fold in np.unique(self._folds[indices]):
            rows = self._folds[self._owners] != fold
            # With the same penalty for each row, its scores spread as widely as the final model's do on new chats.
            models[fold] = self._fit(rows, self._penalty * rows.mean())
        scores = []
        for index in indices:
            model = models[self._folds[index]]
            scores.append(self.tfidf.running(self._counts[index], model.weights) - model.mean_score)
        return scores
