"""The blended progression model: one linear model over words, meanings, sentiment and numbers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headway.datamodules.batching.tree import Arrays
from headway.datamodules.schema import said_by
from headway.models.scorers.blend_features import SPEAKERS, Meanings, Readers, at_every_message, word_counts
from headway.models.scorers.frozen import read_fitted
from headway.models.scorers.ngrams import Tfidf
from headway.models.scoring import History, Scorer, Trace

KINDS = ("words", "sentiment", "recent", "peak", "last_number", "numbers_in_context")
BLOCKS = tuple(f"{speaker}_{kind}" for speaker in SPEAKERS for kind in KINDS)


class BlendScorer(Scorer):
    """A dialogue's state is what each block adds to its value."""

    def __init__(self, readers: Readers, fitted: dict[str, Any], arrays: Arrays) -> None:
        self.readers, self.fitted, self.arrays = readers, fitted, arrays
        self.meanings = Meanings(arrays["centre"], arrays["directions"], fitted["decay"])
        self.words = {speaker: Tfidf(arrays[f"{speaker}_buckets"], arrays[f"{speaker}_idf"]) for speaker in SPEAKERS}

    @classmethod
    def load(cls, model: str | Path, int8: bool, cache: bool) -> "BlendScorer":
        fitted, arrays = read_fitted(model)
        return cls(Readers(fitted["encoders"], cache, int8), fitted, arrays)

    def _parts(self, history: History, readings: np.ndarray) -> np.ndarray:
        """[message, block]"""
        parts = np.zeros((len(history), len(BLOCKS)))
        for speaker in filter(lambda speaker: said_by(speaker, history), SPEAKERS):
            counts = word_counts(history, speaker)
            running = {"words": self.words[speaker].running(counts, self.arrays[f"{speaker}_words"])}
            for kind, rows in self.meanings.blocks(history, readings, speaker):
                running[kind] = rows @ self.arrays[f"{speaker}_{kind}"]
            for kind, values in running.items():
                parts[:, BLOCKS.index(f"{speaker}_{kind}")] = at_every_message(values, history, speaker)
        return parts - self.arrays["offsets"]

    def _trust(self, messages: int) -> np.ndarray:
        """The model learned from whole dialogues, so it says less of a short beginning."""
        return np.minimum(1, np.arange(1, messages + 1) / self.fitted["whole_at"]) ** self.fitted["ramp"]

    def trace(self, histories: Sequence[History], ends_only: bool = False) -> list[Trace]:
        mean, (lowest, highest), traces = self.fitted["mean"], self.fitted["range"], []
        for history, readings in zip(histories, self.readers(histories), strict=True):
            parts, trust = self._parts(history, readings), self._trust(len(history))
            values = mean + trust * np.clip(parts.sum(1), lowest - mean, highest - mean)
            kept = slice(-1 if ends_only else None, None)
            traces.append(Trace(values[kept], (trust[:, None] * parts)[kept]))
        return traces

    def unscaled(self, curve: np.ndarray) -> np.ndarray:
        return self.fitted["mean"] + (curve - self.fitted["mean"]) / self._trust(len(curve))
