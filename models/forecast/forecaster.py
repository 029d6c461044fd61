"""The forecast at each message: the expected outcome, in its own units."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError
from scipy import sparse

from headway.core.errors import HeadwayError, first_problem
from headway.core.files import read_versioned
from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Message
from headway.models.forecast.alerts import GoodEndings
from headway.models.forecast.anger import Anger, AngerGuard
from headway.models.forecast.calibration import Calibration, interpolate
from headway.models.forecast.familiarity import UsualWords, word_tallies
from headway.models.forecast.word_model import WordModel
from headway.models.loading.location import FORECAST_FILE, find_file

FORMAT_VERSION = 1
COVERAGE = 0.8  # The share of outcomes that should lie within the interval.


class Forecast(NamedTuple):
    """The forecast for one dialogue. Each field has a row for each message, which depends on no later message.

    Attributes:
        expected: The expected outcome, which for yes/no is the probability of yes.
        interval: [messages, 2] The range in which `COVERAGE` of such dialogues end. It has no columns for yes/no.
        unfamiliar: Whether the chat so far is unlike the training data, so that the forecast deserves less trust.
        angry: Whether the user shows anger of a kind that the training data lacked, and has not calmed down.
        positions: How many messages have been spoken.
        word_scores: The word model's score, from which `reasons` works.
    """

    expected: np.ndarray
    interval: np.ndarray
    unfamiliar: np.ndarray
    angry: np.ndarray
    positions: np.ndarray
    word_scores: np.ndarray


class ForecastPast(NamedTuple):
    """All that a forecast needs of a dialogue's earlier messages. It does not grow with them past the vocabulary."""

    spoken: int
    ngrams: sparse.coo_array | None
    word_tally: np.ndarray
    guard: AngerGuard
    was_angry: bool = False


class Forecaster(BaseModel):
    """Turns a progression model's evidence into a forecast. It is stored beside the model, as `FORECAST_FILE`.

    Attributes:
        outcome: What is forecast.
        words: The second signal, beside the sum of the evidence.
        calibration: How the two signals give the expected outcome at each position.
        margins: [knots, 2] What is added to the expected outcome to give its interval. For yes/no it is empty.
        anger: Which kinds of anger the model has learned, and what the others lead to.
        usual_words: How many unknown words are normal.
        good_endings: What an alert's threshold is chosen from.
        held_out: How many dialogues the calibration was fitted on.
    """

    format_version: int = FORMAT_VERSION
    outcome: Outcome
    words: WordModel
    calibration: Calibration
    margins: list[list[float]]
    anger: Anger
    usual_words: UsualWords
    good_endings: GoodEndings
    held_out: int

    @classmethod
    def load(cls, location: str) -> "Forecaster":
        """Read the forecaster of the model at a location that `locate` gave."""
        file = find_file(location, FORECAST_FILE)
        if file is None:
            raise HeadwayError(f"Cannot load the model {location}. It has no {FORECAST_FILE}.")
        try:
            return cls.model_validate(read_versioned(file, FORMAT_VERSION))
        except ValidationError as error:
            raise HeadwayError(f"{file}: {first_problem(error)}") from None

    def save(self, folder: Path) -> None:
        """Write it into a model's folder."""
        (folder / FORECAST_FILE).write_text(self.model_dump_json(), encoding="utf-8")

    def start(self) -> ForecastPast:
        """Return the past of a dialogue in which nothing has been said."""
        return ForecastPast(0, None, np.zeros(2), AngerGuard(self.outcome.mean))

    def read(
        self, messages: Sequence[Message], evidence: np.ndarray, past: ForecastPast | None = None
    ) -> tuple[Forecast, ForecastPast]:
        """Forecast after each of some spoken messages, and return the past from which to go on.

        Args:
            messages: A dialogue, or the messages that follow `past`.
            evidence: [messages, parts] The progression model's evidence after each.
            past: What the call for the earlier messages returned.
        """
        past = past or self.start()
        word_scores, ngrams = self.words.scores(messages, past.ngrams)
        signals = np.column_stack([evidence.sum(1), word_scores])
        expected, angry, guard = self.expect(messages, signals, past)

        positions = past.spoken + np.arange(1, len(messages) + 1)
        tallies = past.word_tally + word_tallies(messages, self.words.tfidf)
        was_angry = np.logical_or.accumulate(angry) | past.was_angry
        unfamiliar = self.usual_words.flags(tallies) | was_angry
        forecast = Forecast(expected, self._interval(expected, positions), unfamiliar, angry, positions, word_scores)
        return forecast, ForecastPast(int(positions[-1]), ngrams, tallies[-1], guard, bool(was_angry[-1]))

    def expect(
        self, messages: Sequence[Message], signals: np.ndarray, past: ForecastPast
    ) -> tuple[np.ndarray, np.ndarray, AngerGuard]:
        """From [messages, signals], return a forecast's `expected` and `angry`, and the guard after the last."""
        guard = past.guard
        guards = []
        unguarded = self._calibrated(past.spoken + np.arange(1, len(messages) + 1), signals)
        for message, value in zip(messages, unguarded.tolist(), strict=True):
            guard = guard.after(message, value, self.anger, self.outcome)
            guards.append(guard)
        return np.array([each.forecast for each in guards]), np.array([each.is_angry for each in guards]), guard

    def final(self, messages: Sequence[Message], evidence: np.ndarray, past: ForecastPast | None = None) -> float:
        """Return the last forecast of a dialogue that has no anger, from the [1, parts] evidence at its end alone."""
        past = past or self.start()
        word_scores, _ = self.words.scores(messages, past.ngrams)
        signals = np.array([[evidence.sum(), word_scores[-1]]])
        return float(self._calibrated(np.array([past.spoken + len(messages)]), signals)[0])

    def _calibrated(self, positions: np.ndarray, signals: np.ndarray) -> np.ndarray:
        return np.clip(self.calibration(positions, signals), self.outcome.lowest, self.outcome.highest)

    def _interval(self, expected: np.ndarray, positions: np.ndarray) -> np.ndarray:
        if not self.margins:
            return np.empty((len(expected), 0))
        margins = interpolate(positions, self.calibration.knots, np.array(self.margins))
        return np.clip(expected[:, None] + margins, self.outcome.lowest, self.outcome.highest)
