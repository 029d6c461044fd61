"""The blended progression model: linear models over words, embeddings, sentiment and numbers."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy import sparse

from headway.datamodules.batching.tree import Arrays
from headway.datamodules.schema import Message, Role
from headway.models.encoders.ngrams import Tfidf, count_ngrams
from headway.models.forecast.calibration import Calibration
from headway.models.forecast.familiarity import UsualTopics, topic_distances
from headway.models.scorers.base import History, Scorer, Trace
from headway.models.scorers.blend_features import BLOCKS, KINDS, SPEAKERS, DenseFeatures, FrozenEncoders
from headway.models.scorers.frozen import read_fitted, require_same_encoders

# The model has two outputs, each with its own weights. The first makes the curve, and the second the forecast.
_ACCEPTABILITY = 0
_OUTCOME = -1  # Where the outcome is acceptability on another scale, one output serves for both.


class BlendNotes(BaseModel):
    """The fitted numbers that are stored as JSON, beside the locations of the encoders.

    Attributes:
        blocks: The blocks that the model has, in the order of its offsets.
        mean: The mean acceptability of the training dialogues.
        range: Their lowest and highest acceptability. Predictions are clipped to it.
        decay: The decay of the "recent" blocks.
        calibration: Turns a prediction's distance from the mean into the value at each position.
        topics: Tells when a dialogue is about other things than the training data.
        choice: The share of the variance that was given to each block and to the noise. It is only reported.
    """

    blocks: list[str]
    mean: float
    range: tuple[float, float]
    decay: float
    calibration: Calibration
    topics: UsualTopics | None = None
    choice: dict[str, float]


class _SpeakerPast(NamedTuple):
    """One speaker's running totals."""

    ngrams: sparse.coo_array | None = None
    dense: Arrays | None = None


class _Past(NamedTuple):
    """All that the model needs of a dialogue's earlier messages."""

    spoken: int = 0
    speakers: tuple[_SpeakerPast, ...] = (_SpeakerPast(),) * len(SPEAKERS)
    embedding_total: np.ndarray | float = 0


class BlockModels:
    """Linear models over the same blocks of features, which are computed once for all of them.

    Args:
        blocks: The names of the blocks.
        decay: The decay of the "recent" blocks.
        arrays: Each block's [width, outputs] weights under its name; each block's mean outputs in training, as the
            [blocks, outputs] "offsets"; the random layer, as "centre" and "directions"; and each speaker's vocabulary,
            as "SPEAKER_buckets" and "SPEAKER_idf".
    """

    def __init__(self, blocks: Sequence[str], decay: float, arrays: Arrays) -> None:
        self.blocks = blocks
        self.arrays = arrays
        self.dense_features = DenseFeatures(arrays["centre"], arrays["directions"], decay)
        self.tfidf = {speaker: Tfidf(arrays[f"{speaker}_buckets"], arrays[f"{speaker}_idf"]) for speaker in SPEAKERS}

    def _speaker_outputs(
        self, history: History, encodings: np.ndarray, counts: sparse.coo_array, speaker: Role, past: _SpeakerPast
    ) -> tuple[Arrays, _SpeakerPast]:
        """Return each of the speaker's blocks' [messages, outputs]. They hold until that speaker's next message."""
        words, ngrams = self.tfidf[speaker].continued(past.ngrams, counts, self.arrays[f"{speaker}_words"])
        outputs = {f"{speaker}_words": words}
        features, totals = self.dense_features.blocks(history, encodings, speaker, past.dense)
        spoken_so_far = np.cumsum([message.role == speaker for message in history])
        for kind, rows in features.items():
            name = f"{speaker}_{kind}"
            if name in self.blocks:
                outputs[name] = (rows @ self.arrays[name])[spoken_so_far]
        return outputs, _SpeakerPast(ngrams, totals)

    def contributions(
        self, history: History, encodings: np.ndarray, past: _Past | None = None
    ) -> tuple[np.ndarray, _Past]:
        """Return [messages, blocks, outputs]: how far each block moves each output from its training mean."""
        past = past or _Past()
        counts = count_ngrams(history)
        outputs: Arrays = {}
        speakers = []
        for speaker, speaker_past in zip(SPEAKERS, past.speakers, strict=True):
            own_outputs, speaker_past = self._speaker_outputs(history, encodings, counts, speaker, speaker_past)
            outputs |= own_outputs
            speakers.append(speaker_past)
        stacked = np.stack([outputs[name] for name in self.blocks], axis=1)
        return stacked - self.arrays["offsets"], past._replace(
            spoken=past.spoken + len(history), speakers=tuple(speakers)
        )


def _from_version_1(notes: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Put a model that Headway 0.1.0 stored into today's form, in which it scores as it did.

    It had one output and no sums of money, and drew values toward the mean by a fixed power of their position.
    """
    blocks = [name for name in BLOCKS if name in arrays]
    knots = list(range(1, math.ceil(notes["whole_at"]) + 1))
    slopes = [[min(1, knot / notes["whole_at"]) ** notes["ramp"]] for knot in knots]
    calibration = {"knots": knots, "intercepts": [notes["mean"]] * len(knots), "slopes": slopes}
    with_one_output = {name: arrays[name][:, None] for name in [*blocks, "offsets"]}
    return notes | {"blocks": blocks, "calibration": calibration}, arrays | with_one_output


class BlendScorer(Scorer):
    """Linear models over blocks of features. A dialogue's state is what each block adds to its value.

    Args:
        encoders: The frozen models that encode each message.
        notes: The fitted numbers.
        arrays: The weights, as `BlockModels` takes them.
    """

    def __init__(self, encoders: FrozenEncoders, notes: BlendNotes, arrays: Arrays) -> None:
        self.encoders = encoders
        self.notes = notes
        self.models = BlockModels(notes.blocks, notes.decay, arrays)
        self.evidence_names = [KINDS[name.partition("_")[2]] for name in notes.blocks]

    @classmethod
    def load(cls, model: str | Path, int8: bool, cache: bool) -> "BlendScorer":
        """Load a stored model and its encoders. The arguments are those of `load_scorer`."""
        notes, arrays = read_fitted(model)
        if "ramp" in notes:
            notes, arrays = _from_version_1(notes, arrays)
        encoders = FrozenEncoders(notes["encoders"], cache, int8)
        require_same_encoders(model, notes)
        return cls(encoders, BlendNotes.model_validate(notes), arrays)

    def stop_caching(self) -> None:
        """Take the frozen encoders off their disk cache."""
        self.encoders.embedder.stop_caching()
        if self.encoders.sentiment:
            self.encoders.sentiment.stop_caching()

    def trace_speech(
        self, histories: Sequence[History], pasts: Sequence[_Past | None], ends_only: bool
    ) -> Iterator[tuple[Trace, _Past]]:
        """Trace each history. Its states and its evidence are [messages, blocks]."""
        for history, encodings, past in zip(histories, self.encoders(histories), pasts, strict=True):
            yield self._trace(history, encodings, past, kept=slice(-1, None) if ends_only else slice(None))

    def _trace(self, history: History, encodings: np.ndarray, past: _Past | None, kept: slice) -> tuple[Trace, _Past]:
        notes = self.notes
        contributions, past = self.models.contributions(history, encodings, past)
        positions = np.arange(past.spoken - len(history), past.spoken) + 1
        centre = self.models.arrays["centre"]
        distances, embedding_total = topic_distances(encodings[:, :-1], centre, positions, past.embedding_total)
        off_topic = notes.topics.flags(positions, distances)[kept] if notes.topics else None

        to_curve = contributions[kept, :, _ACCEPTABILITY]
        lowest, highest = notes.range
        deviations = np.clip(to_curve.sum(1, keepdims=True), lowest - notes.mean, highest - notes.mean)
        values = notes.calibration(positions[kept], deviations)
        states = notes.calibration.slopes_at(positions[kept]) * to_curve
        trace = Trace(values, states, contributions[kept, :, _OUTCOME], off_topic)
        return trace, past._replace(embedding_total=embedding_total)

    def word_effects(self, message: Message) -> dict[str, float]:
        """Return how strongly each word or pair in a message adds to the evidence."""
        if message.role not in SPEAKERS:
            return {}
        weights = self.models.arrays[f"{message.role}_words"][:, _OUTCOME]
        return self.models.tfidf[message.role].effects(message, weights)

    def unscaled(self, curve: np.ndarray) -> np.ndarray:
        """Undo the calibration by position."""
        positions = np.arange(1, len(curve) + 1)
        calibration = self.notes.calibration
        slopes = np.maximum(calibration.slopes_at(positions)[:, 0], 1e-12)
        return self.notes.mean + (curve - calibration.intercepts_at(positions)) / slopes
