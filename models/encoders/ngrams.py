"""TF-IDF over hashed, speaker-tagged n-grams. A model that uses them stores numbers, never words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import mmh3
import numpy as np
from scipy import sparse

from headway.datamodules.schema import Message, Role

ROLES: tuple[Role, ...] = ("user", "assistant", "system")  # Stored weights are in this order.
BUCKETS_PER_ROLE = 2**20
# A token is a number, a Chinese character, a word or a punctuation mark.
_TOKEN = re.compile(r"\d*[.,]?\d+|[\u3400-\u9fff]|[^\W\d\u3400-\u9fff]+|[^\w\s]")
# Several models read each message, and rollouts share their history, so the counts of so many texts are kept.
_RECENT_TEXTS = 1024


def _ngrams(text: str) -> list[str]:
    """Return a text's tokens in lower case, and then each pair of neighbouring ones."""
    tokens = _TOKEN.findall(text.lower())
    return [*tokens, *map(" ".join, pairwise(tokens))]


def _buckets(ngrams: Sequence[str]) -> np.ndarray:
    """Hash each n-gram as scikit-learn's `HashingVectorizer` does, which takes most of a second to import."""
    hashes = np.fromiter(map(mmh3.hash, map(str.encode, ngrams)), np.int64, len(ngrams))
    return np.abs(hashes) % BUCKETS_PER_ROLE


def _first_bucket(role: Role) -> int:
    return ROLES.index(role) * BUCKETS_PER_ROLE


@lru_cache(maxsize=_RECENT_TEXTS)
def _count_text(role: Role, text: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the buckets that occur in one message, in ascending order, and how often each does."""
    return np.unique(_first_bucket(role) + _buckets(_ngrams(text)), return_counts=True)


def count_ngrams(messages: Sequence[Message]) -> sparse.coo_array:
    """Count each message's words and word pairs, as a sparse [messages, buckets] array.

    Each role has its own range of buckets, so a word is a different feature for each speaker.
    """
    shape = (len(messages), len(ROLES) * BUCKETS_PER_ROLE)
    if not messages:
        return sparse.coo_array(shape)
    buckets, counts = zip(*(_count_text(message.role, message.content) for message in messages), strict=True)
    rows = np.repeat(np.arange(len(messages)), [len(own) for own in buckets])
    return sparse.coo_array((np.concatenate(counts, dtype=float), (rows, np.concatenate(buckets))), shape)


def first_messages(counts: sparse.coo_array, length: int) -> sparse.coo_array:
    """Return the counts of a dialogue's first `length` messages."""
    kept = counts.row < length
    return sparse.coo_array((counts.data[kept], (counts.row[kept], counts.col[kept])), (length, counts.shape[1]))


class _Entries(NamedTuple):
    """The non-zero entries of a sparse [messages, features] array, as three arrays of one length."""

    messages: np.ndarray
    features: np.ndarray
    counts: np.ndarray


@dataclass
class Tfidf:
    """A vocabulary of hash buckets. A feature's value is log(1 + count) times its inverse document frequency.

    The methods take each dialogue as the result of `count_ngrams`.

    Attributes:
        buckets: [features] The bucket of each feature, in ascending order.
        idf: [features] The smoothed inverse document frequency of each feature.
    """

    buckets: np.ndarray
    idf: np.ndarray

    @classmethod
    def fit(cls, dialogues: Sequence[sparse.coo_array]) -> "Tfidf":
        """Learn the vocabulary.

        An n-gram that occurs in only one dialogue is left out: it teaches nothing, and could identify that dialogue.
        """
        buckets_by_dialogue = [np.unique(counts.col) for counts in dialogues]
        buckets, document_frequency = np.unique(np.concatenate(buckets_by_dialogue), return_counts=True)
        kept = document_frequency > 1
        idf = 1 + np.log((1 + len(dialogues)) / (1 + document_frequency[kept]))
        return cls(buckets[kept], idf)

    def look_up(self, buckets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each bucket's feature, and whether it is in the vocabulary. If it is not, the feature is no use."""
        features = np.searchsorted(self.buckets, buckets)
        # The search only says where a bucket would go. The bucket is known if it is the one that is there.
        known = features < len(self.buckets)
        known[known] = self.buckets[features[known]] == buckets[known]
        return features, known

    def _in_vocabulary(self, counts: sparse.coo_array) -> _Entries:
        """Keep the entries whose bucket is in the vocabulary, and number them by feature instead of by bucket."""
        features, known = self.look_up(counts.col)
        return _Entries(counts.row[known], features[known], counts.data[known])

    def rows(self, dialogues: Sequence[sparse.coo_array]) -> sparse.csr_matrix:
        """Return the [dialogues, features] TF-IDF matrix of whole dialogues, with each row at unit length."""
        from sklearn.preprocessing import normalize

        by_dialogue = [self._in_vocabulary(counts) for counts in dialogues]
        rows = np.repeat(np.arange(len(dialogues)), [len(entries.features) for entries in by_dialogue])
        columns = np.concatenate([entries.features for entries in by_dialogue])
        counts = np.concatenate([entries.counts for entries in by_dialogue])
        # Entries in the same place are added up, which sums a feature's counts over the dialogue's messages.
        matrix = sparse.csr_matrix((counts, (rows, columns)), (len(dialogues), len(self.buckets)))
        matrix.data = np.log1p(matrix.data) * self.idf[matrix.indices]
        return normalize(matrix) if len(self.buckets) else matrix

    def running(self, counts: sparse.coo_array, weights: np.ndarray) -> np.ndarray:
        """Apply a linear model to the TF-IDF row of every prefix of one dialogue.

        The result equals `rows(prefixes) @ weights`, but takes one pass: each entry adds only what it changes in the
        dot product and in the row's squared length.

        Args:
            counts: [messages, buckets] The dialogue's n-gram counts.
            weights: [features] The model's weights, or [features, outputs] for several models.

        Returns:
            [messages] or [messages, outputs]: the output after each message.
        """
        entries = self._in_vocabulary(counts)
        by_feature_then_message = np.lexsort((entries.messages, entries.features))
        messages = entries.messages[by_feature_then_message]
        features = entries.features[by_feature_then_message]
        added = entries.counts[by_feature_then_message]

        # A running total that restarts at each feature gives that feature's count before each entry's message.
        earlier = np.cumsum(added) - added
        first_of_feature = np.searchsorted(features, features)
        earlier -= earlier[first_of_feature]

        before = np.log1p(earlier) * self.idf[features]
        after = np.log1p(earlier + added) * self.idf[features]
        message_count = counts.shape[0]
        changes = sparse.csr_array((after - before, (messages, features)), (message_count, len(self.buckets)))
        dot_products = (changes @ weights).cumsum(0)
        squared_lengths = np.bincount(messages, after**2 - before**2, message_count).cumsum()
        return (dot_products.T / np.sqrt(np.maximum(squared_lengths, 1e-12))).T

    def continued(
        self, earlier: sparse.coo_array | None, counts: sparse.coo_array, weights: np.ndarray
    ) -> tuple[np.ndarray, sparse.coo_array]:
        """Do what `running` does, for messages that follow those of an earlier call.

        Args:
            earlier: The total that the earlier call returned, or None at the start of a dialogue.
            counts: [new messages, buckets]
            weights: As for `running`.

        Returns:
            The output after each new message, and the [1, buckets] total of all known n-grams so far.
        """
        whole = counts if earlier is None else sparse.vstack([earlier, counts], format="coo")
        entries = self._in_vocabulary(whole)
        features, places = np.unique(entries.features, return_inverse=True)
        coordinates = (np.zeros_like(features), self.buckets[features])
        total = sparse.coo_array((np.bincount(places, entries.counts), coordinates), (1, counts.shape[1]))
        return self.running(whole, weights)[-counts.shape[0] :], total

    def effects(self, message: Message, weights: np.ndarray) -> dict[str, float]:
        """Return how strongly each known word or pair in the message pushes a linear model's output up."""
        ngrams = list(dict.fromkeys(_ngrams(message.content)))
        features, known = self.look_up(_first_bucket(message.role) + _buckets(ngrams))
        return {
            ngram: float(weights[feature] * self.idf[feature])
            for ngram, feature, is_known in zip(ngrams, features, known, strict=True)
            if is_known
        }
