"""What the blended progression model reads from a dialogue. Each speaker has one block of features of each kind."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.signal import lfilter

from headway.datamodules.schema import Role, said_by
from headway.models.encoders.embedding import Embedder
from headway.models.encoders.sentiment import Sentiment
from headway.models.scorers.frozen import by_message
from headway.models.scorers.ngrams import count_ngrams
from headway.models.scoring import History

SPEAKERS: tuple[Role, ...] = ("user", "assistant")
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3}){1,5}(?:\.\d{1,9})?|\d{0,18}\.\d{1,9}|\d{1,18}")
_SMALLEST, _STEP = 0.03, 0.6
_MAGNITUDES = np.arange(np.log(_SMALLEST), np.log(1e6), _STEP)


class Readers:
    """The frozen models."""

    def __init__(self, names: dict[str, str], cache: bool, int8: bool = False) -> None:
        self.embedder = Embedder(names["embedding"], cache, int8)
        self.sentiment = Sentiment(names["sentiment"], cache=cache, int8=int8) if "sentiment" in names else None

    def __call__(self, histories: Sequence[History]) -> list[np.ndarray]:
        """For each history, one row a message: its embedding, then its sentiment."""

        def read(texts: Sequence[str]) -> np.ndarray:
            moods = self.sentiment.score(texts) if self.sentiment else np.zeros(len(texts))
            return np.column_stack([self.embedder(texts), moods]).astype(np.float32)

        return by_message(read, histories)


def magnitudes(text: str) -> np.ndarray:
    """Soft bins over the logarithm of each number in the text. An embedding hardly tells 2 from 200."""
    logs = np.log([float(number.replace(",", "")) + _SMALLEST for number in _NUMBER.findall(text)])
    steps = (np.minimum(logs, _MAGNITUDES[-1])[:, None] - _MAGNITUDES) / _STEP
    return np.where(np.abs(steps) < 3, np.exp(-(steps**2) / 2), 0).max(0, initial=0).astype(np.float32)


def word_counts(history: History, speaker: Role) -> sparse.coo_array:
    return count_ngrams(said_by(speaker, history))


def at_every_message(running: np.ndarray, history: History, speaker: Role) -> np.ndarray:
    """From a value after each of the speaker's messages to one after every message. It is 0 until they speak."""
    return np.concatenate([[0], running])[np.cumsum([message.role == speaker for message in history])]


@dataclass
class Meanings:
    """A fixed random layer over the utterance embeddings, so that pooling them does not blur what each one said."""

    centre: np.ndarray
    directions: np.ndarray  # [embedding, feature]
    decay: float

    @classmethod
    def draw(cls, centre: np.ndarray, features: int, decay: float, seed: int) -> "Meanings":
        return cls(centre, np.random.default_rng(seed).standard_normal((len(centre), features), np.float32), decay)

    def blocks(self, history: History, readings: np.ndarray, speaker: Role) -> Iterator[tuple[str, np.ndarray]]:
        """Each block's name and its features after each of the speaker's messages, of which there must be one."""
        own, moods = np.split(readings[[message.role == speaker for message in history]], [-1], axis=1)
        yield "sentiment", moods.cumsum(0) / np.arange(2, len(own) + 2)[:, None]  # a mean that starts from neutral
        centred = own - self.centre
        centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)
        active = np.maximum(centred @ self.directions, 0)
        fading = np.float32([1]), np.float32([1, -self.decay])  # type: ignore[arg-type]
        yield "recent", lfilter(*fading, active, axis=0) / lfilter(*fading, np.ones_like(active[:, :1]), axis=0)
        yield "peak", np.maximum.accumulate(active)
        numbers = np.stack([magnitudes(message.content) for message in said_by(speaker, history)])
        yield "last_number", numbers[np.maximum.accumulate(numbers.any(1) * np.arange(len(numbers)))]
        yield "numbers_in_context", (numbers[:, :, None] * own[:, None]).reshape(len(own), -1).cumsum(0)
