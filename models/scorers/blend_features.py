"""The features of the blended progression model. Each speaker has one block of features of each kind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from headway.datamodules.batching.tree import Arrays
from headway.datamodules.schema import Role
from headway.models.encoders.embedding import Embedder
from headway.models.encoders.quantities import amounts_in, magnitudes, numbers_in
from headway.models.encoders.sentiment import Sentiment
from headway.models.scorers.base import History
from headway.models.scorers.frozen import by_message

SPEAKERS: tuple[Role, ...] = ("user", "assistant")
# Each kind of block, with what a reason for a forecast calls it.
KINDS = {
    "words": "wording",
    "sentiment": "tone",
    "recent": "meaning",
    "peak": "topics",
    "last_number": "numbers",
    "numbers_in_context": "numbers",
    "last_amount": "sum of money",
}
BLOCKS = tuple(f"{speaker}_{kind}" for speaker in SPEAKERS for kind in KINDS)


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


def _carry_forward(rows: np.ndarray) -> np.ndarray:
    """Replace each row of zeros with the latest row before it that is not all zeros, if there is one."""
    filled_indices = np.where(rows.any(1), np.arange(len(rows)), 0)
    return rows[np.maximum.accumulate(filled_indices)]


def _fading_sum(rows: np.ndarray, decay: float) -> np.ndarray:
    """Return total[t] = rows[t] + decay * total[t - 1], for [messages, features]."""
    totals = rows.copy()
    for earlier, total in pairwise(totals):
        total += np.float32(decay) * earlier
    return totals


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

    def blocks(
        self, history: History, encodings: np.ndarray, speaker: Role, earlier: Arrays | None = None
    ) -> tuple[Arrays, Arrays]:
        """Compute one speaker's blocks, before the history and after each of that speaker's messages in it.

        Args:
            history: A dialogue, or further messages of one.
            encodings: [messages, embedding size + 1] The output of `FrozenEncoders` for the history.
            speaker: The speaker whose messages are read.
            earlier: The totals that the call for the dialogue's earlier messages returned.

        Returns:
            Each kind's [1 + speaker's messages, block width] features, and the totals from which a later call goes on.
            Before the speaker's first message, all features are zero.
        """
        texts = [message.content for message in history if message.role == speaker]
        own_encodings = encodings[[message.role == speaker for message in history]]
        embeddings = own_encodings[:, :-1]
        sentiments = own_encodings[:, -1:]
        activations = self._activations(embeddings)
        numbers = magnitudes([numbers_in(text) for text in texts])
        amounts = magnitudes([amounts_in(text)[-1:] for text in texts])
        ones = np.ones_like(sentiments)
        totals: Arrays = {}

        def running(name: str, accumulate: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
            start = earlier[name] if earlier else np.zeros(rows.shape[1], rows.dtype)
            accumulated = accumulate(np.vstack([start, rows]))
            totals[name] = accumulated[-1].copy()
            return accumulated

        add = partial(np.cumsum, axis=0)
        fade = partial(_fading_sum, decay=self.decay)
        # The mean sentiment is taken as if one neutral message had come first.
        message_counts = 1 + running("messages", add, ones.astype(float))
        fading_counts = np.maximum(1, running("fading_messages", fade, ones))
        products = numbers[:, :, None] * embeddings[:, None]  # [messages, bins, embedding size]
        flat_products = products.reshape(len(texts), numbers.shape[1] * embeddings.shape[1])
        features = {
            "sentiment": running("sentiment", add, sentiments) / message_counts,
            "recent": running("recent", fade, activations) / fading_counts,
            "peak": running("peak", np.maximum.accumulate, activations),
            "last_number": running("last_number", _carry_forward, numbers),
            "numbers_in_context": running("numbers_in_context", add, flat_products),
            "last_amount": running("last_amount", _carry_forward, amounts),
        }
        return features, totals
