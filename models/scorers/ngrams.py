"""TF-IDF over hashed, speaker-tagged n-grams. A model that uses them stores numbers, never words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from headway.datamodules.schema import Message, Role

BUCKETS = 2**20  # for each speaker
ROLES = get_args(Role)
_WORD = r"\d*[.,]?\d+|[\u3400-\u9fff]|[^\W\d\u3400-\u9fff]+|[^\w\s]"  # a number, a Chinese character, a word or a mark
_HASHER = HashingVectorizer(
    n_features=BUCKETS, alternate_sign=False, norm=None, token_pattern=_WORD, ngram_range=(1, 2)
)


def count_ngrams(messages: Sequence[Message]) -> sparse.coo_array:
    """[message, bucket] for words and pairs of words, in the order of the messages."""
    if not messages:
        return sparse.coo_array((0, 3 * BUCKETS))
    counts = _HASHER.transform([message.content for message in messages]).tocoo()
    offsets = np.array([ROLES.index(message.role) * BUCKETS for message in messages])
    return sparse.coo_array((counts.data, (counts.row, counts.col + offsets[counts.row])), (len(messages), 3 * BUCKETS))


@dataclass
class Tfidf:
    buckets: np.ndarray  # sorted
    idf: np.ndarray

    @classmethod
    def fit(cls, dialogues: Sequence[sparse.coo_array]) -> "Tfidf":
        """What occurs in one dialogue alone is left out: it teaches nothing, and could identify that dialogue."""
        buckets, seen_in = np.unique(
            np.concatenate([np.unique(counts.col) for counts in dialogues]), return_counts=True
        )
        return cls(buckets[seen_in > 1], 1 + np.log((1 + len(dialogues)) / (1 + seen_in[seen_in > 1])))

    def _known(self, counts: sparse.coo_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The message, feature and count of each entry that has a feature."""
        features = np.searchsorted(self.buckets, counts.col)
        known = features < len(self.buckets)
        known[known] = self.buckets[features[known]] == counts.col[known]
        return counts.row[known], features[known], counts.data[known]

    def rows(self, dialogues: Sequence[sparse.coo_array]) -> sparse.csr_matrix:
        """[dialogue, feature], at unit length."""
        _, features, counts = zip(*map(self._known, dialogues), strict=True)
        owners = np.repeat(np.arange(len(dialogues)), list(map(len, features)))
        entries = np.concatenate(counts), (owners, np.concatenate(features))
        matrix = sparse.csr_matrix(entries, (len(dialogues), len(self.buckets)))
        matrix.data = np.log1p(matrix.data) * self.idf[matrix.indices]
        return normalize(matrix) if len(self.buckets) else matrix

    def running(self, counts: sparse.coo_array, weights: np.ndarray) -> np.ndarray:
        """`rows` of every prefix, times `weights`, in one pass: each entry adds what it changes."""
        messages, features, added = self._known(counts)
        order = np.lexsort((messages, features))
        messages, features, added = messages[order], features[order], added[order]
        earlier = np.cumsum(added) - added
        earlier -= earlier[np.searchsorted(features, features)]  # this feature's count before this message
        before, after = (np.log1p(count) * self.idf[features] for count in (earlier, earlier + added))
        dot, square = (
            np.bincount(messages, change, counts.shape[0]).cumsum()
            for change in ((after - before) * weights[features], after**2 - before**2)
        )
        return dot / np.sqrt(np.maximum(square, 1e-12))
