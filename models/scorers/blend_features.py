"""The features of the blended progression model. Each speaker has one block of features of each kind."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.signal import lfilter

from headway.datamodules.schema import Role, said_by
from headway.models.encoders.embedding import Embedder
from headway.models.encoders.sentiment import Sentiment
from headway.models.scorers.base import History
from headway.models.scorers.frozen import by_message
from headway.models.scorers.ngrams import count_ngrams

SPEAKERS: tuple[Role, ...] = ("user", "assistant")
KINDS = ("words", "sentiment", "recent", "peak", "last_number", "numbers_in_context")
# A block's weights are stored under its name, and the stored offsets are in this order.
BLOCKS = tuple(f"{speaker}_{kind}" for speaker in SPEAKERS for kind in KINDS)

# A number has thousands separators, or a decimal point, or is plain digits.
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3}){1,5}(?:\.\d{1,9})?|\d{0,18}\.\d{1,9}|\d{1,18}")
_SMALLEST_NUMBER = 0.03  # It is added to every number, so that zero has a logarithm.
_BIN_WIDTH = 0.6
_BIN_CENTRES = np.arange(np.log(_SMALLEST_NUMBER), np.log(1e6), _BIN_WIDTH)


class FrozenEncoders:
    """The sentence encoder and the optional sentiment classifier that encode each message.

    Args:
        locations: Where the models are, under the keys "embedding" and, optionally, "sentiment".
        cache: Whether to keep their results on disk.
        int8: Whether to run them in 8 bits.
    """

    def __init__(self, locations: dict[str, str], cache: bool, int8: bool = False) -> None:
        self.embedder = Embedder(locations["embedding"], cache, int8)
        self.sentiment: Sentiment | None = None
        if "sentiment" in locations:
            self.sentiment = Sentiment(locations["sentiment"], cache=cache, int8=int8)

    def __call__(self, histories: Sequence[History]) -> list[np.ndarray]:
        """Return a [messages, embedding size + 1] array for each history. The last column is the sentiment."""
        return by_message(self._encode, histories)

    def _encode(self, texts: Sequence[str]) -> np.ndarray:
        sentiments = self.sentiment.score(texts) if self.sentiment else np.zeros(len(texts))
        return np.column_stack([self.embedder(texts), sentiments]).astype(np.float32)


def magnitudes(text: str) -> np.ndarray:
    """Encode the size of the numbers in a text, since an embedding hardly tells 2 from 200.

    Returns:
        [bins] Soft bins over the logarithm. Each number makes a Gaussian bump, cut off three bins from its centre,
        and each bin keeps its highest value. A text without numbers gives zeros.
    """
    numbers = [float(number.replace(",", "")) for number in _NUMBER.findall(text)]
    logs = np.log([number + _SMALLEST_NUMBER for number in numbers])
    capped = np.minimum(logs, _BIN_CENTRES[-1])
    distances = (capped[:, None] - _BIN_CENTRES) / _BIN_WIDTH  # [numbers, bins]
    bumps = np.where(np.abs(distances) < 3, np.exp(-(distances**2) / 2), 0)
    return bumps.max(0, initial=0).astype(np.float32)


def word_counts(history: History, speaker: Role) -> sparse.coo_array:
    """Return the [speaker's messages, buckets] n-gram counts from which the "words" block is made."""
    return count_ngrams(said_by(speaker, history))


def _mean_from_neutral(sentiments: np.ndarray) -> np.ndarray:
    """Return the running mean of a [messages, 1] column, as if one neutral message had come first."""
    counts = np.arange(2, len(sentiments) + 2)
    return sentiments.cumsum(0) / counts[:, None]


def _moving_average(rows: np.ndarray, decay: float) -> np.ndarray:
    """Return the running mean of [messages, features], in which each row weighs `decay` times as much as the next."""
    # This filter computes total[t] = rows[t] + decay * total[t - 1].
    numerator = np.array([1], dtype=np.float32)
    denominator = np.array([1, -decay], dtype=np.float32)
    totals = lfilter(numerator, denominator, rows, axis=0)
    total_weights = lfilter(numerator, denominator, np.ones_like(rows[:, :1]), axis=0)
    return totals / total_weights


def _carry_forward(rows: np.ndarray) -> np.ndarray:
    """Replace each row of zeros with the latest row before it that is not all zeros, if there is one."""
    filled_indices = np.where(rows.any(1), np.arange(len(rows)), 0)
    return rows[np.maximum.accumulate(filled_indices)]


def _running_outer_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the running sum of the rows' outer products: [messages, a] and [messages, b] give [messages, a * b]."""
    products = left[:, :, None] * right[:, None]
    return products.reshape(len(left), -1).cumsum(0)


@dataclass
class DenseFeatures:
    """Computes every kind of block except "words".

    The embeddings pass through a fixed random layer before they are pooled, so that pooling does not blur what each
    message said.

    Attributes:
        centre: [embedding size] The mean embedding, which is subtracted before the layer.
        directions: [embedding size, features] The layer's weights.
        decay: The weight of a message in the "recent" block, relative to the same speaker's next one.
    """

    centre: np.ndarray
    directions: np.ndarray
    decay: float

    @classmethod
    def draw(cls, centre: np.ndarray, features: int, decay: float, seed: int) -> "DenseFeatures":
        """Draw a layer of the given width from the standard normal distribution."""
        directions = np.random.default_rng(seed).standard_normal((len(centre), features), np.float32)
        return cls(centre, directions, decay)

    def _activations(self, embeddings: np.ndarray) -> np.ndarray:
        """Centre and normalise [messages, embedding size], and return the layer's ReLU output, [messages, features]."""
        centred = embeddings - self.centre
        centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)
        return np.maximum(centred @ self.directions, 0)

    def blocks(self, history: History, encodings: np.ndarray, speaker: Role) -> Iterator[tuple[str, np.ndarray]]:
        """Compute one speaker's blocks after each of that speaker's messages.

        Args:
            history: A dialogue in which the speaker has at least one message.
            encodings: [messages, embedding size + 1] The output of `FrozenEncoders` for the whole history.
            speaker: The speaker whose messages are read.

        Yields:
            Each block's kind and its [speaker's messages, block width] features.
        """
        own_encodings = encodings[[message.role == speaker for message in history]]
        embeddings = own_encodings[:, :-1]
        sentiments = own_encodings[:, -1:]
        yield "sentiment", _mean_from_neutral(sentiments)

        activations = self._activations(embeddings)
        yield "recent", _moving_average(activations, self.decay)
        yield "peak", np.maximum.accumulate(activations)

        numbers = np.stack([magnitudes(message.content) for message in said_by(speaker, history)])
        yield "last_number", _carry_forward(numbers)
        yield "numbers_in_context", _running_outer_products(numbers, embeddings)
