"""The interface that every progression model offers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headway.datamodules.schema import Message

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
    """A progression model. A subclass implements `trace` and `stop_caching`, and the other methods follow."""

    def trace(self, histories: Sequence[History], ends_only: bool = False) -> list[Trace]:
        """Return one trace for each history. With `ends_only`, a trace holds only the row of the last message."""
        raise NotImplementedError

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
