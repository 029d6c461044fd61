"""What an evaluation found, ready to show. The terminal and the HTML report are both made from this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from headway.evaluation.reports.tables import CaptionedTable, markdown

if TYPE_CHECKING:
    from headway.models.forecast.alerts import AlertRule


@dataclass
class SkillChart:
    """The skill of the forecasts after each number of messages. The base rate's is 0, and a perfect forecast's is 1.

    Attributes:
        messages: The positions, counted from 1.
        model: The model's skill at each, or None where it is undefined.
        baseline: The same for the TF-IDF baseline.
    """

    messages: list[int]
    model: list[float | None]
    baseline: list[float | None]


@dataclass
class CalibrationChart:
    """The model's forecasts at all messages, in bins from the lowest to the highest. The ideal is the diagonal.

    Attributes:
        forecast: Each bin's mean forecast.
        outcome: Each bin's mean outcome, in the same units.
    """

    forecast: list[float]
    outcome: list[float]


@dataclass
class EvaluationSummary:
    """All that a reader is told about one model. Without a forecast to measure, it has no charts.

    Attributes:
        model: The model's name.
        data: The corpus's name.
        verdict: Sentences that say what was measured, and whether the model beats the baselines.
        tables: The figures, with the most important first.
        explanations: One sentence on each metric in the tables, by its title there.
        alert_rule: The model's own rule, for the false-alarm rate that the user named, if it has a forecast.
        skill: The chart of skill by message.
        calibration: The chart of outcomes against forecasts.
    """

    model: str
    data: str
    verdict: list[str]
    tables: list[CaptionedTable]
    explanations: dict[str, str] = field(default_factory=dict)
    alert_rule: AlertRule | None = None
    skill: SkillChart | None = None
    calibration: CalibrationChart | None = None

    def text(self) -> str:
        """Return the verdict and the tables, for a terminal."""
        tables = [f"{caption}\n\n{markdown(rows)}" for caption, rows in self.tables]
        return "\n\n".join(["\n".join(self.verdict), *tables])
