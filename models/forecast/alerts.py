"""When to raise an alert, so that no more than a chosen share of the chats that end well raise one."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from headway.core.errors import HeadwayError

DEFAULT_FALSE_ALARMS = 0.1


class AlertRule(NamedTuple):
    """An alert stands at each message at which the forecast is below `threshold`.

    Attributes:
        threshold: In the forecast's units. It is -inf if there were too few dialogues to choose one.
        on_anger: Whether anger that the training data lacked raises an alert too.
    """

    threshold: float
    on_anger: bool

    def __call__(self, expected: np.ndarray, angry: np.ndarray) -> np.ndarray:
        """Say at each message whether an alert stands, given those two fields of a `Forecast`."""
        return (expected < self.threshold) | (angry & self.on_anger)


class GoodEndings(BaseModel):
    """How near each held-out dialogue that ended well came to an alert. Any false-alarm rate follows from this.

    Attributes:
        lowest_forecasts: Each one's lowest forecast at any message.
        angry: Whether each one had anger that the training data otherwise lacked.
    """

    lowest_forecasts: list[float]
    angry: list[bool]

    def rule(self, false_alarms: float = DEFAULT_FALSE_ALARMS) -> AlertRule:
        """Return the most watchful rule under which at most this share of good chats is expected to alert at all."""
        if not 0 < false_alarms < 1:
            raise HeadwayError(f"--false-alarms is a share between 0 and 1, such as 0.1, and not {false_alarms:g}.")
        # A new good chat is as likely to rank anywhere among these, so it falls below the kth lowest k times in n + 1.
        allowed = math.floor(false_alarms * (len(self.lowest_forecasts) + 1))
        # Where many good chats have angry words, as in counselling, those would use up the false alarms for nothing.
        on_anger = sum(self.angry) <= allowed / 2
        lowest = np.where(np.array(self.angry, dtype=bool) & on_anger, -np.inf, self.lowest_forecasts)
        return AlertRule(float(np.sort(lowest)[allowed - 1]) if allowed else -math.inf, on_anger)
