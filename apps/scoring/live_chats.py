"""Scoring chats that are sent again and again, each time with a message more."""

import hashlib
import json
from collections import OrderedDict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from headway.datamodules.schema import Message
from headway.evaluation.reports.outlook import Outlook, alert_rule
from headway.models.forecast.alerts import AlertRule
from headway.models.scorers.base import Bookmark, History, Reading, Scorer, joined

REMEMBERED = 512  # The model can read on from the ends of so many of the latest histories.


def _digests(history: History, brief: str | None) -> list[bytes]:
    """Return a digest of each beginning of a history, from that of the brief alone to that of all its messages."""
    running = hashlib.sha256(json.dumps(brief).encode())
    digests = [running.digest()]
    for message in history:
        running.update(message.model_dump_json().encode())
        digests.append(running.digest())
    return digests


class _ReadSoFar(NamedTuple):
    """What is kept of a history. `masked` holds, by index, only the messages that masking changed."""

    reading: Reading
    bookmark: Bookmark
    masked: dict[int, Message]


class LiveChats:
    """Scores any history, and has the model read only what follows a recent one. Call it from one thread.

    Args:
        scorer: The progression model.
        false_alarms: The share of chats that end well which may raise an alert, or None for the default.
    """

    def __init__(self, scorer: Scorer, false_alarms: float | None = None) -> None:
        self._scorer = scorer
        if false_alarms is not None:
            scorer.require_forecaster()
        self._false_alarms = false_alarms
        self._recent: OrderedDict[bytes, _ReadSoFar] = OrderedDict()

    @cached_property
    def _rule(self) -> AlertRule | None:
        # This may warn that there is no threshold, which does not concern an agent that is only chatted with.
        return alert_rule(self._scorer, self._false_alarms)

    def score(self, history: History, brief: str | None = None) -> dict[str, Any]:
        """Return the fields of `Outlook.as_json`. `brief` is the assistant's, for a model that reads it."""
        digests = _digests(history, brief)
        known = max((length for length, digest in enumerate(digests) if digest in self._recent), default=0)
        read = self._read_on(self._recent.get(digests[known]), history, known, brief)
        self._recent[digests[-1]] = read
        self._recent.move_to_end(digests[-1])
        if len(self._recent) > REMEMBERED:
            self._recent.popitem(last=False)

        as_read = [read.masked.get(index, message) for index, message in enumerate(history)]
        return Outlook(self._scorer, as_read, read.reading, self._rule, is_masked=True).as_json()

    def _read_on(self, earlier: _ReadSoFar | None, history: History, known: int, brief: str | None) -> _ReadSoFar:
        """Read the messages that follow the first `known`, of which `earlier` tells."""
        new = history[known:]
        start = earlier.bookmark if earlier else self._scorer.start(brief)
        (trace, forecast), bookmark = self._scorer.follow(new, start)
        # The states are by far the largest part of a reading, and no answer needs them or `off_topic`.
        trace = trace._replace(states=np.empty((len(new), 0)), off_topic=None)
        masker = self._scorer.masker
        as_read = masker.further_messages(new, start.masked_text)[0] if masker else new
        masked = {index: message for index, message in enumerate(as_read, known) if message is not history[index]}
        reading = Reading(trace, forecast)
        if earlier:
            return _ReadSoFar(joined(earlier.reading, reading), bookmark, earlier.masked | masked)
        return _ReadSoFar(reading, bookmark, masked)
