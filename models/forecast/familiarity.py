"""Telling when a chat is unlike the training data: by its words, and by its topics if a model has embeddings."""

from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import BaseModel

from headway.datamodules.schema import Message
from headway.models.encoders.ngrams import Tfidf, count_ngrams
from headway.models.forecast.calibration import knot_weights, knots_for, positions_of

_FLAGGED_SHARE = 0.015  # Each test flags about this share of the chats that are like the training data.
_USUAL_NGRAMS = 60  # A chat is judged as if it began with so many usual n-grams, so that one odd word cannot flag it.
_LEAST_SPREAD = 0.02  # Where all chats open with the same greeting, a slightly different one should not be flagged.


def _limit(curves: Iterable[np.ndarray]) -> float:
    """Return the value that only `_FLAGGED_SHARE` of these curves ever pass."""
    return float(np.quantile([curve.max() for curve in curves], 1 - _FLAGGED_SHARE, method="higher")) + 1e-6


def word_tallies(messages: Sequence[Message], vocabulary: Tfidf) -> np.ndarray:
    """Return [messages, 2]: how many words and pairs so far the vocabulary lacks, and how many there are in all."""
    counts = count_ngrams(messages)
    _, known = vocabulary.look_up(counts.col)
    unknown = np.bincount(counts.row, counts.data * ~known, len(messages))
    total = np.bincount(counts.row, counts.data, len(messages))
    return np.column_stack([unknown, total]).cumsum(0)


class UsualWords(BaseModel):
    """How many unknown words and word pairs are normal.

    Attributes:
        usual_share: The share of unknown ones in held-out dialogues.
        limit: The share above which a chat is flagged.
    """

    usual_share: float
    limit: float = 1

    def _shares(self, tallies: np.ndarray) -> np.ndarray:
        unknown, total = tallies.T
        return (unknown + self.usual_share * _USUAL_NGRAMS) / (total + _USUAL_NGRAMS)

    def flags(self, tallies: np.ndarray) -> np.ndarray:
        """Say, after each message of these `word_tallies`, whether the chat so far is unlike the training data."""
        return self._shares(tallies) > self.limit

    @classmethod
    def fit(cls, histories: Sequence[Sequence[Message]], vocabulary: Tfidf) -> "UsualWords":
        """Measure training dialogues as if each had been left out when `vocabulary` was made from them."""
        # A word needs two dialogues to be in the vocabulary. Those that have just two have the highest idf.
        in_three = vocabulary.idf < vocabulary.idf.max(initial=0)
        without_own = Tfidf(vocabulary.buckets[in_three], vocabulary.idf[in_three])
        tallies = [word_tallies(history, without_own) for history in histories]
        unknown, total = np.sum([tally[-1] for tally in tallies], axis=0)
        usual = cls(usual_share=unknown / max(1, total))
        usual.limit = _limit(map(usual._shares, tallies))
        return usual


class UsualTopics(BaseModel):
    """How far the mean embedding of a chat's messages normally lies from that of the training data.

    Attributes:
        knots: The positions at which that is given. The distance falls as more messages are averaged.
        means: The mean distance at each.
        spreads: Its standard deviation at each.
        limit: The number of those above the mean at which a chat is flagged.
    """

    knots: list[float]
    means: list[float]
    spreads: list[float]
    limit: float = 0

    def _excess(self, positions: np.ndarray, distances: np.ndarray) -> np.ndarray:
        spreads = np.maximum(np.interp(positions, self.knots, self.spreads), _LEAST_SPREAD)
        return (distances - np.interp(positions, self.knots, self.means)) / spreads

    def flags(self, positions: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Say at each position whether the chat so far is unlike the training data."""
        return self._excess(positions, distances) > self.limit

    @classmethod
    def fit(cls, curves: Sequence[np.ndarray]) -> "UsualTopics":
        """Learn what is normal from each training dialogue's [messages] distances."""
        positions = positions_of(curves)
        distances = np.concatenate(curves)
        knots = knots_for(positions)
        belonging = knot_weights(positions, knots)
        means = distances @ belonging / belonging.sum(0)
        spreads = np.sqrt((distances - belonging @ means) ** 2 @ belonging / belonging.sum(0))
        usual = cls(knots=knots, means=means.tolist(), spreads=spreads.tolist())
        usual.limit = _limit(usual._excess(positions_of([curve]), curve) for curve in curves)
        return usual


def topic_distances(
    embeddings: np.ndarray, centre: np.ndarray, positions: np.ndarray, earlier_total: np.ndarray | float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return how far the mean embedding so far is from `centre` at each message, and the total to go on with."""
    totals = earlier_total + (embeddings - centre).cumsum(0, dtype=float)
    return np.linalg.norm(totals, axis=1) / positions, totals[-1].copy()
