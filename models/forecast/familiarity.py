"""Telling when a chat is unlike the training data, by how many of the user's words the model has never learned."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from headway.datamodules.schema import Message
from headway.models.encoders.ngrams import Tfidf, count_ngrams

_FLAGGED_SHARE = 0.02  # About this share of the chats that are like the training data are flagged too.
_USUAL_WORDS = 20  # A chat is judged as if it began with so many usual words, so that one odd word cannot flag it.


def word_tallies(messages: Sequence[Message], vocabulary: Tfidf) -> np.ndarray:
    """Return [messages, 2]: how many of the user's words so far the vocabulary lacks, and how many there are in all."""
    counts = count_ngrams(messages, pairs=False)
    _, known = vocabulary.look_up(counts.col)
    unknown_words = np.bincount(counts.row, counts.data * ~known, len(messages))
    all_words = np.bincount(counts.row, counts.data, len(messages))
    is_users = np.array([message.role == "user" for message in messages])
    return (np.column_stack([unknown_words, all_words]) * is_users[:, None]).cumsum(0)


class Familiarity(BaseModel):
    """How many unknown words are normal.

    Attributes:
        usual_share: The share of unknown words in held-out dialogues.
        limit: The share above which a chat is flagged.
    """

    usual_share: float
    limit: float

    def _shares(self, tallies: np.ndarray) -> np.ndarray:
        unknown_words, all_words = tallies.T
        return (unknown_words + self.usual_share * _USUAL_WORDS) / (all_words + _USUAL_WORDS)

    def flags(self, tallies: np.ndarray) -> np.ndarray:
        """Say, after each message of these `word_tallies`, whether the chat so far is unlike the training data."""
        return self._shares(tallies) > self.limit + 1e-9

    @classmethod
    def fit(cls, histories: Sequence[Sequence[Message]], vocabulary: Tfidf) -> "Familiarity":
        """Measure training dialogues as if each had been left out when `vocabulary` was made from them."""
        # A word needs two dialogues to be in the vocabulary. Those that have just two have the highest idf.
        in_three = vocabulary.idf < vocabulary.idf.max(initial=0)
        without_own = Tfidf(vocabulary.buckets[in_three], vocabulary.idf[in_three])
        tallies = [word_tallies(history, without_own) for history in histories]
        unknown_words, all_words = np.sum([tally[-1] for tally in tallies], axis=0)
        familiarity = cls(usual_share=unknown_words / max(1, all_words), limit=1)
        highest_shares = [familiarity._shares(tally).max() for tally in tallies]
        familiarity.limit = float(np.quantile(highest_shares, 1 - _FLAGGED_SHARE, method="higher"))
        return familiarity
