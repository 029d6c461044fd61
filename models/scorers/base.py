"""The interface that every progression model offers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from headway.core.errors import HeadwayError
from headway.datamodules.privacy.masker import Masker
from headway.datamodules.schema import BLANK_MESSAGE, Dialogue, Message, on_stage

if TYPE_CHECKING:  # These need scikit-learn, which a command should not wait for before it has checked its arguments.
    from headway.models.forecast.forecaster import Forecast, Forecaster, ForecastPast

History = Sequence[Message]
# Whatever a model needs of a dialogue's earlier messages. Only that model knows its type, and never changes it.
Past: TypeAlias = Any
_ALL_ROWS = slice(None)


class Trace(NamedTuple):
    """A model's output for one dialogue. Each row depends only on its own message and the ones before it.

    Attributes:
        values: [messages] The progression after each message, in units of acceptability.
        states: [messages, state size] The global dialogue state after each message.
        evidence: [messages, parts] What speaks for a good outcome, on any scale. The forecast is made from its sum.
        off_topic: [messages] Whether the dialogue so far is about other things than the training data, if the model
            can tell.
    """

    values: np.ndarray
    states: np.ndarray
    evidence: np.ndarray
    off_topic: np.ndarray | None = None


class Reading(NamedTuple):
    """A model's trace of some messages, with the forecast after each. A model from Headway 0.1.0 has no forecast."""

    trace: Trace
    forecast: Forecast | None


class Bookmark(NamedTuple):
    """The place in a dialogue up to which `Scorer.follow` has read. It can be used any number of times."""

    masked_text: str = ""
    model: Past = None
    forecaster: ForecastPast | None = None
    last: Reading | None = None  # The row of the last message.


_START = Bookmark()
Rows = TypeVar("Rows", Trace, "Forecast")


def _joined_rows(first: Rows, rest: Rows, rows: np.ndarray | slice) -> Rows:
    pairs: Iterable[Any] = zip(first, rest, strict=True)
    fields: list[Any] = [None if pair[0] is None else np.concatenate(pair)[rows] for pair in pairs]
    return type(rest)(*fields)


def joined(first: Reading, rest: Reading, rows: np.ndarray | slice = _ALL_ROWS) -> Reading:
    """Return the reading of one run of messages followed by another, or a copy of some of its rows."""
    forecast = first.forecast and rest.forecast and _joined_rows(first.forecast, rest.forecast, rows)
    return Reading(_joined_rows(first.trace, rest.trace, rows), forecast)


class Scorer:
    """A progression model. A subclass implements `trace_speech` and `stop_caching`, and the other methods follow.

    A model reads no tool call or result. Such a message repeats the row before it.

    Attributes:
        forecaster: Turns the evidence into a forecast. A model from Headway 0.1.0 has none.
        masker: Masks what the model reads, if its training data was masked.
        evidence_names: What a reason for a forecast calls each part of the evidence.
        reads_brief: Whether it reads the assistant's private brief, where it is given one.
    """

    forecaster: Forecaster | None = None
    masker: Masker | None = None
    evidence_names: Sequence[str] = ("meaning",)
    reads_brief = False

    def trace_speech(
        self, histories: Sequence[History], pasts: Sequence[Past], ends_only: bool
    ) -> Iterable[tuple[Trace, Past]]:
        """Trace each history, and give the past that lets a later call go on from its end.

        Args:
            histories: Each has at least one message, and all are `on_stage`.
            pasts: For each, what an earlier call gave for the messages before it. At the start of a dialogue, it is
                None or what `past_of_brief` gave.
            ends_only: Whether a trace holds only the row of the last message.
        """
        raise NotImplementedError

    def stop_caching(self) -> None:
        """Make sure that nothing computed from now on reaches a cache on disk."""
        raise NotImplementedError

    def past_of_brief(self, brief: str | None) -> Past:
        """Return what the model knows before the first message, given the assistant's brief."""
        return None

    def start(self, brief: str | None) -> Bookmark:
        """Return the place before the first message, at which the model has read only the assistant's brief."""
        return Bookmark(model=self.past_of_brief(brief))

    def word_effects(self, message: Message) -> dict[str, float]:
        """Return how strongly each word or pair in a message adds to the evidence, if the model can tell."""
        return {}

    def unscaled(self, curve: np.ndarray) -> np.ndarray:
        """Return one of this model's curves as it would be without any scaling by position.

        Such scaling gives a curve a slope of its own, so evaluation also measures the slope without it.
        """
        return curve

    def require_forecaster(self) -> Forecaster:
        """Return the forecaster, or say how to get a model that has one."""
        if self.forecaster is None:
            raise HeadwayError(
                "This progression model is from Headway 0.1.0, and has curves but no forecast. "
                "Train it again with another --output."
            )
        return self.forecaster

    def curves(self, histories: Sequence[History]) -> list[list[float]]:
        """Return each history's progression curve, which has one value for each message."""
        return [trace.values.tolist() for trace in self.trace(histories)]

    def final_values(self, histories: Sequence[History], after: Bookmark = _START) -> list[float]:
        """Return the progression at the end of each history, which can cost much less than its whole curve.

        With `after`, each history is one way in which the dialogue goes on from that bookmark, and has some speech.
        """
        return [float(trace.values[0]) for trace in self.trace(histories, [after] * len(histories), ends_only=True)]

    def forecasts(self, histories: Sequence[History]) -> list[list[float]]:
        """Return each history's expected outcome after each message, in the outcome's units or as a probability."""
        self.require_forecaster()
        return [forecast.expected.tolist() for _, forecast in self.readings(histories) if forecast]

    def final_forecasts(
        self, histories: Sequence[History], briefs: Sequence[str | None] | None = None, after: Bookmark = _START
    ) -> list[float]:
        """Return the forecast at the end of each history, which can cost much less than all of its forecasts.

        Args:
            briefs: The assistant's brief in each dialogue. Only a model that `reads_brief` uses them.
            after: In place of briefs, the bookmark from which each history goes on.
        """
        forecaster = self.require_forecaster()
        starts = [self.start(brief) for brief in briefs] if briefs else [after] * len(histories)
        speeches = self._speeches(histories, starts)
        finals = []
        for speech, start, trace in zip(speeches, starts, self._last_rows(speeches, starts), strict=True):
            was_angry = start.forecaster is not None and start.forecaster.was_angry
            # What anger takes off depends on the forecasts before it.
            if was_angry or any(map(forecaster.anger.words_in, speech)):
                forecast = self.follow(speech, start)[0].forecast
                assert forecast is not None
                finals.append(float(forecast.expected[-1]))
            else:
                finals.append(forecaster.final(speech, trace.evidence, start.forecaster))
        return finals

    def trace(
        self, histories: Sequence[History], starts: Sequence[Bookmark] | None = None, ends_only: bool = False
    ) -> list[Trace]:
        """Return one trace for each history.

        Args:
            starts: The bookmark from which each goes on. By default each is a whole dialogue, and has no brief.
            ends_only: Whether a trace holds only the row of the last message.
        """
        starts = starts or [_START] * len(histories)
        if ends_only:
            return self._last_rows(self._speeches(histories, starts), starts)
        return [reading.trace for reading, _ in self._follow(histories, starts, None)]

    def readings(self, histories: Sequence[History], starts: Sequence[Bookmark] | None = None) -> list[Reading]:
        """Return the trace and the forecast of each history. `starts` is as for `trace`."""
        starts = starts or [_START] * len(histories)
        return [reading for reading, _ in self._follow(histories, starts, self.forecaster)]

    def trace_dialogues(self, dialogues: Sequence[Dialogue], ends_only: bool = False) -> list[Trace]:
        """Trace each dialogue's messages, from the assistant's brief in it."""
        return self.trace([dialogue.messages for dialogue in dialogues], self._starts(dialogues), ends_only)

    def read_dialogues(self, dialogues: Sequence[Dialogue]) -> list[Reading]:
        """Return the trace and the forecast of each dialogue's messages, from the assistant's brief in it."""
        return self.readings([dialogue.messages for dialogue in dialogues], self._starts(dialogues))

    def follow(self, messages: History, bookmark: Bookmark | None = None) -> tuple[Reading, Bookmark]:
        """Read a live dialogue's new messages, at a cost that does not depend on how many came before.

        Example:
            reading, bookmark = scorer.follow(first_messages)
            reading, bookmark = scorer.follow([next_message], bookmark)
            print(reading.forecast.expected[-1])

        Returns:
            A row for each of these messages, and the bookmark with which to go on.
        """
        return next(self._follow([messages], [bookmark or _START], self.forecaster))

    def _starts(self, dialogues: Sequence[Dialogue]) -> list[Bookmark]:
        starts = []
        for dialogue in dialogues:
            try:
                starts.append(self.start(dialogue.brief("assistant")))
            except HeadwayError as error:
                raise HeadwayError(f"{dialogue.origin}: {error}.") from None
        return starts

    def _masked(self, history: History, start: Bookmark) -> tuple[History, str]:
        """Return the messages as the model reads them, and the `masked_text` of the bookmark after them."""
        return self.masker.further_messages(history, start.masked_text) if self.masker else (history, "")

    def _speeches(self, histories: Sequence[History], starts: Sequence[Bookmark]) -> list[History]:
        """Return what the model reads of each history, which is never nothing."""
        masked = (self._masked(history, start) for history, start in zip(histories, starts, strict=True))
        return [on_stage(messages) or [BLANK_MESSAGE] for messages, _ in masked]

    def _last_rows(self, speeches: Sequence[History], starts: Sequence[Bookmark]) -> list[Trace]:
        pasts = [start.model for start in starts]
        return [trace for trace, _ in self.trace_speech(speeches, pasts, ends_only=True)]

    def _silence(self, forecaster: Forecaster | None) -> Reading:
        """Return the row that stands for the time before anything is said."""
        (trace,) = self._last_rows([[BLANK_MESSAGE]], [_START])
        return Reading(trace, forecaster.read([BLANK_MESSAGE], trace.evidence)[0] if forecaster else None)

    def _follow(
        self, histories: Sequence[History], bookmarks: Sequence[Bookmark], forecaster: Forecaster | None
    ) -> Iterator[tuple[Reading, Bookmark]]:
        """Do what `follow` does for several dialogues, whose messages share the model's batches."""
        masked = [self._masked(history, bookmark) for history, bookmark in zip(histories, bookmarks, strict=True)]
        speeches = [on_stage(messages) for messages, _ in masked]
        pasts = [bookmark.model for speech, bookmark in zip(speeches, bookmarks, strict=True) if speech]
        traced = iter(self.trace_speech(list(filter(None, speeches)), pasts, ends_only=False))

        for (messages, masked_text), speech, bookmark in zip(masked, speeches, bookmarks, strict=True):
            _, model_past, forecast_past, before = bookmark
            begins_with_speech = bool(messages) and not messages[0].is_backstage
            if before is None and not begins_with_speech:
                before = self._silence(forecaster)
            spoken = before
            if speech:
                trace, model_past = next(traced)
                forecast = None
                if forecaster:
                    forecast, forecast_past = forecaster.read(speech, trace.evidence, forecast_past)
                    if trace.off_topic is not None:
                        forecast = forecast._replace(unfamiliar=forecast.unfamiliar | trace.off_topic)
                spoken = Reading(trace, forecast)
            assert spoken is not None
            last = joined(spoken, spoken, np.array([-1]))
            if len(speech) < len(messages) or not messages:
                # Row 0 is the one from before these messages.
                rows = np.cumsum([not message.is_backstage for message in messages], dtype=int)
                spoken = joined(before or last, spoken, rows)
            yield spoken, Bookmark(masked_text, model_past, forecast_past, last)
