"""The chats of a report, by risk. `headway score --report` shows them alone, and `evaluate` below its figures."""

import heapq
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.datamodules.schema import Dialogue
from headway.evaluation.reports.breakdown import Breakdown
from headway.evaluation.reports.outlook import Outlook, Units, threshold_of
from headway.evaluation.reports.pages import rounded, write_page
from headway.models.forecast.alerts import DEFAULT_FALSE_ALARMS, AlertRule
from headway.models.scorers.base import Scorer

MAX_CHATS = 10_000  # Past this, a page keeps the riskiest. Its totals and its breakdown still count every chat.

Json = dict[str, Any]


class ChatList:
    """Gathers what a page shows of each chat. For a model without a forecast, the progression stands in for it.

    Args:
        scorer: The model.
        rule: Its alert rule, if it has a forecast.
    """

    def __init__(self, scorer: Scorer, rule: AlertRule | None) -> None:
        self._outcome = scorer.forecaster.outcome if scorer.forecaster else None
        self._units = Units.of(self._outcome) if self._outcome else Units()
        self._rule = rule
        self._is_masked = scorer.masker is not None
        self._breakdown = Breakdown()
        self._riskiest: list[tuple[tuple[bool, float, int], Json]] = []  # A heap, with the least risky on top.
        self.total = 0
        self._alerting = 0
        self._unfamiliar = 0
        self._forecast_total = 0.0

    def add(
        self,
        dialogue: Dialogue,
        outlook: Outlook,
        more_columns: Mapping[str, list[str]] = {},
        known: Json | None = None,
    ) -> None:
        """Add a chat.

        Args:
            dialogue: The chat.
            outlook: What the model expects of it.
            more_columns: Its values in those of the user's columns that the dialogue does not hold.
            known: Further JSON for the page, such as how it ended.
        """
        trace, forecast = outlook.reading
        values = forecast.expected if forecast else trace.values
        latest = float(values[-1])
        alerts = bool(forecast and outlook.alerts[-1])
        self.total += 1
        self._alerting += alerts
        self._unfamiliar += bool(forecast and forecast.unfamiliar[-1])
        self._forecast_total += latest

        decimals = self._units.decimals + (4 if self._units.percent else 2)
        chat: Json = {
            "id": dialogue.id,
            "messages": [["tool" if said.is_backstage else said.role, said.content] for said in outlook.as_read],
            "values": rounded(values, decimals),
            "columns": self._breakdown.add(dialogue, more_columns, latest, alerts),
        }
        if forecast:
            chat |= {
                "interval": rounded(forecast.interval, decimals) if forecast.interval.size else None,
                "alerts": outlook.alerts.nonzero()[0].tolist(),
                "unfamiliar": bool(forecast.unfamiliar[-1]),
                "reason": outlook.main_reason(),
                "moves": [[int(index), outlook.effect(index)] for index in outlook.moves],
            }
        push = heapq.heappush if len(self._riskiest) < MAX_CHATS else heapq.heappushpop
        push(self._riskiest, ((alerts, -latest, -self.total), chat | (known or {})))

    def overview(self) -> Json:
        """Return the figures and the facts with which a page introduces the chats."""
        threshold = threshold_of(self._rule)
        return {
            "total": self.total,
            "listed": len(self._riskiest),
            "alerting": self._alerting,
            "unfamiliar": self._unfamiliar,
            "mean": self._units.text(self._forecast_total / self.total),
            "label": self._outcome and self._outcome.label,
            "usual": self._outcome and self._units.text(self._outcome.mean),
            "threshold": None if threshold is None else self._units.text(threshold),
            "on_anger": bool(self._rule and self._rule.on_anger),
            "is_masked": self._is_masked,
        }

    def content(self) -> Json:
        """Return the JSON from which the page draws the chats. Of their own columns, it holds those that are shown."""
        columns = self._breakdown.columns()
        chats = []
        for _, chat in sorted(self._riskiest, reverse=True):
            chats.append(chat | {"columns": [chat["columns"].get(column["name"], []) for column in columns]})
        scale = self._units._asdict() | {
            "name": "forecast" if self._outcome else "progression",
            "usual": self._outcome.mean if self._outcome else 0,
            "threshold": threshold_of(self._rule),
        }
        return {"scale": scale, "columns": columns, "chats": chats}


def write_forecasts(path: Path, chats: ChatList, model: str, source: str, false_alarms: float | None) -> None:
    """Write the report of `headway score`, which names the model and the log, and needs no outcomes."""
    if not chats.total:
        raise HeadwayError(f"{source} holds no dialogue.")
    overview = chats.overview() | {"false_alarms": false_alarms or DEFAULT_FALSE_ALARMS}
    content = chats.content()
    write_page(path, "forecasts.html", "Forecasts", [], model=model, source=source, overview=overview, content=content)
