"""The interface that every progression model offers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headway.datamodules.schema import SILENCE, Message, on_stage

History = Sequence[Message]


class Trace(NamedTuple):
    """A model's output for one dialogue. Each row depends only on its own message and the ones before it.

    Attributes:
        values: [messages] The progression after each message, in units of acceptability.
        states: [messages, state size] The global dialogue state after each message.
    """

    values: np.ndarray
    states: np.ndarray


class Scorer:
    """A progression model. A subclass implements `trace_speech` and `stop_caching`, and the other methods follow."""

    def trace_speech(self, histories: Sequence[History], ends_only: bool) -> list[Trace]:
        """Do what `trace` does, for histories in which every message is `on_stage`."""
        raise NotImplementedError

    def trace(self, histories: Sequence[History], ends_only: bool = False) -> list[Trace]:
        """Return one trace for each history. With `ends_only`, a trace holds only the row of the last message.

        The model reads no tool call or result. Such a message repeats the row before it.
        """
        traces = self.trace_speech([on_stage(history) or [SILENCE] for history in histories], ends_only)
        if ends_only:
            return traces
        return [self._at_every_message(trace, history) for trace, history in zip(traces, histories, strict=True)]

    def _at_every_message(self, trace: Trace, history: History) -> Trace:
        rows = np.cumsum([not message.is_backstage for message in history], dtype=int) - 1
        if history and history[0].is_backstage:  # Row -1 stands for the time before anything is said.
            (silent,) = self.trace_speech([[SILENCE]], ends_only=True)
            trace = Trace(np.concatenate([trace.values, silent.values]), np.concatenate([trace.states, silent.states]))
        return Trace(trace.values[rows], trace.states[rows])

    def stop_caching(self) -> None:
        """Make sure that nothing computed from now on reaches a cache on disk."""
        raise NotImplementedError

    def curves(self, histories: Sequence[History]) -> list[list[float]]:
        """Return each history's progression curve, which has one value for each message."""
        return [trace.values.tolist() for trace in self.trace(histories)]

    def final_values(self, histories: Sequence[History]) -> list[float]:
        """Return the progression at the end of each history, which can cost much less than its whole curve."""
        return [float(trace.values[0]) for trace in self.trace(histories, ends_only=True)]

    def unscaled(self, curve: np.ndarray) -> np.ndarray:
        """Return one of this model's curves as it would be without any scaling by position.

        Such scaling gives a curve a slope of its own, so evaluation also measures the slope without it.
        """
        return curve
