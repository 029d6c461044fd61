"""The blended progression model: one linear model over words, embeddings, sentiment and numbers."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, cast

import numpy as np

from headway.datamodules.batching.tree import Arrays
from headway.datamodules.schema import Role, said_by
from headway.models.scorers.base import History, Scorer, Trace
from headway.models.scorers.blend_features import BLOCKS, SPEAKERS, DenseFeatures, FrozenEncoders, word_counts
from headway.models.scorers.frozen import read_fitted, require_same_encoders
from headway.models.scorers.ngrams import Tfidf


class BlendNotes(TypedDict):
    """The fitted numbers that are stored as JSON, beside the locations of the encoders.

    Attributes:
        mean: The mean acceptability of the training dialogues.
        range: Their lowest and highest acceptability. Predictions are clipped to it.
        decay: The decay of the "recent" blocks.
        ramp: The power of the position by which early values are shrunk toward the mean.
        whole_at: The number of messages from which values are no longer shrunk.
        choice: The share of the variance that was given to each block and to the noise. It is only reported.
    """

    mean: float
    range: list[float]
    decay: float
    ramp: float
    whole_at: float
    choice: dict[str, float]


def _at_every_message(values: np.ndarray, history: History, speaker: Role) -> np.ndarray:
    """Spread [speaker's messages] over [messages]. A value holds until the speaker's next message, and starts at 0."""
    spoken_so_far = np.cumsum([message.role == speaker for message in history])
    return np.concatenate([[0], values])[spoken_so_far]


class BlendScorer(Scorer):
    """A linear model over blocks of features. A dialogue's state is what each block adds to its value.

    Args:
        encoders: The frozen models that encode each message.
        notes: The fitted numbers.
        arrays: Each block's weights under its name in `BLOCKS`; each block's mean output in training, as "offsets";
            the random layer, as "centre" and "directions"; and each speaker's vocabulary, as "SPEAKER_buckets" and
            "SPEAKER_idf".
    """

    def __init__(self, encoders: FrozenEncoders, notes: BlendNotes, arrays: Arrays) -> None:
        self.encoders = encoders
        self.notes = notes
        self.arrays = arrays
        self.dense_features = DenseFeatures(arrays["centre"], arrays["directions"], notes["decay"])
        self.tfidf = {speaker: Tfidf(arrays[f"{speaker}_buckets"], arrays[f"{speaker}_idf"]) for speaker in SPEAKERS}

    @classmethod
    def load(cls, model: str | Path, int8: bool, cache: bool) -> "BlendScorer":
        """Load a stored model and its encoders. The arguments are those of `load_scorer`."""
        notes, arrays = read_fitted(model)
        encoders = FrozenEncoders(notes["encoders"], cache, int8)
        require_same_encoders(model, notes)
        return cls(encoders, cast(BlendNotes, notes), arrays)

    def _block_outputs(self, history: History, encodings: np.ndarray, speaker: Role) -> Arrays:
        """Return, by kind, the [speaker's messages] product of each of the speaker's blocks with its weights."""
        counts = word_counts(history, speaker)
        outputs = {"words": self.tfidf[speaker].running(counts, self.arrays[f"{speaker}_words"])}
        for kind, features in self.dense_features.blocks(history, encodings, speaker):
            outputs[kind] = features @ self.arrays[f"{speaker}_{kind}"]
        return outputs

    def _contributions(self, history: History, encodings: np.ndarray) -> np.ndarray:
        """Return [messages, blocks]: how far each block moves the value from the training mean, after each message."""
        contributions = np.zeros((len(history), len(BLOCKS)))
        for speaker in SPEAKERS:
            if not said_by(speaker, history):
                continue
            for kind, outputs in self._block_outputs(history, encodings, speaker).items():
                column = BLOCKS.index(f"{speaker}_{kind}")
                contributions[:, column] = _at_every_message(outputs, history, speaker)
        return contributions - self.arrays["offsets"]

    def _ramp(self, message_count: int) -> np.ndarray:
        """Return [messages] factors that rise to 1, by which each value's distance from the mean is multiplied.

        The model learned from whole dialogues, so it is trusted less on a short beginning.
        """
        positions = np.arange(1, message_count + 1)
        return np.minimum(1, positions / self.notes["whole_at"]) ** self.notes["ramp"]

    def stop_caching(self) -> None:
        """Take the frozen encoders off their disk cache."""
        self.encoders.embedder.stop_caching()
        if self.encoders.sentiment:
            self.encoders.sentiment.stop_caching()

    def trace_speech(self, histories: Sequence[History], ends_only: bool) -> list[Trace]:
        """Return one trace for each history. Its states are [messages, blocks]."""
        mean = self.notes["mean"]
        lowest, highest = self.notes["range"]
        kept_rows = slice(-1, None) if ends_only else slice(None)
        traces = []
        for history, encodings in zip(histories, self.encoders(histories), strict=True):
            contributions = self._contributions(history, encodings)
            deviations = np.clip(contributions.sum(1), lowest - mean, highest - mean)
            ramp = self._ramp(len(history))
            values = mean + ramp * deviations
            states = ramp[:, None] * contributions
            traces.append(Trace(values[kept_rows], states[kept_rows]))
        return traces

    def unscaled(self, curve: np.ndarray) -> np.ndarray:
        """Undo the shrinking of the curve's early values toward the mean."""
        mean = self.notes["mean"]
        return mean + (curve - mean) / self._ramp(len(curve))
