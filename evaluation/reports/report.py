"""The HTML reports that have a map: those of `evaluate` and `selfplay`. They hold the text of the dialogues shown."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from headway.core.errors import import_extra
from headway.evaluation.progression.scores import EvaluationSet
from headway.evaluation.progression.state_map import StateMap
from headway.evaluation.progression.summary import EvaluationSummary
from headway.evaluation.reports.chats import ChatList
from headway.evaluation.reports.outlook import Outlook
from headway.evaluation.reports.pages import TEMPLATES, check_page, rounded, write_page
from headway.evaluation.reports.tables import CaptionedTable
from headway.models.scorers.base import History, Reading, Scorer, Trace

MAX_TURNING_POINTS = 3
# A case is one entry of the report's menu: a label, and the results of `track` that are drawn together.
Case = tuple[str, list[dict[str, Any]]]


def check_report(path: Path) -> None:
    """Fail before any long work if Plotly is missing, or if the report would overwrite some other file."""
    import_extra("plotly", "maps")
    check_page(path)


def chart_scripts() -> list[str]:
    """Return the JavaScript of Plotly and of Headway's charts, which a page embeds so that it needs no network."""
    plotly = import_extra("plotly.offline", "maps").get_plotlyjs()
    return [plotly, *((TEMPLATES / name).read_text(encoding="utf-8") for name in ("elements.js", "charts.js"))]


def turning_points(values: np.ndarray) -> list[int]:
    """Return the indices of the messages at which a curve moves most. A move under a tenth of its range is ignored."""
    moves = np.abs(np.diff(values))  # moves[i] is the change that message i + 1 makes.
    threshold = max(np.ptp(values) / 10, 1e-6)
    largest = np.argsort(-moves)[:MAX_TURNING_POINTS]
    return sorted(int(index) + 1 for index in largest if moves[index] >= threshold)


def track(name: str, history: History, trace: Trace, state_map: StateMap, context: int = 0) -> dict[str, Any]:
    """Return the JSON from which the report draws one dialogue: its transcript, its curve and its path on the map.

    Args:
        name: The dialogue's label in the legend.
        history: Its messages.
        trace: The model's output for every message.
        state_map: The map on which the path is drawn.
        context: How many of the first messages were given rather than generated.
    """
    return {
        "name": name,
        "messages": [[message.role, message.content] for message in history],
        "curve": rounded(trace.values),
        "turns": turning_points(trace.values),
        "path": state_map.path(trace.states),
        "context": context,
    }


def covariances(manifest: dict[str, Any]) -> list[tuple[str, float]]:
    """Return each attribute's covariance with the outcome, highest first, as in figure 5 of the progression paper.

    These are the attributes' weights in acceptability (equation 1), which a corpus's manifest records.
    """
    formula = manifest.get("acceptability")
    if not formula:
        return []
    weights = {name: term["weight"] for name, term in formula["terms"].items() if name != formula["primary"]}
    return sorted(weights.items(), key=lambda item: item[1], reverse=True)


def write_report(
    path: Path, title: str, tables: Sequence[CaptionedTable], state_map: StateMap, cases: Sequence[Case]
) -> None:
    """Write a report with the tables, the map and a menu of cases."""
    content = {"map": state_map.drawing(), "cases": cases}
    write_page(path, "report.html", title, tables, content=content, scripts=chart_scripts())


def write_evaluation(
    path: Path, evaluation_set: EvaluationSet, scorer: Scorer, readings: Sequence[Reading], summary: EvaluationSummary
) -> None:
    """Write the report of `headway evaluate`, given the scorer's reading of each of the set's dialogues."""
    state_map = StateMap(scorer, evaluation_set.splits["train"])
    dialogues = evaluation_set.dialogues
    outcomes = scorer.forecaster.outcome.values(dialogues) if scorer.forecaster else evaluation_set.targets
    chats = ChatList(scorer, summary.alert_rule)
    for dialogue, reading, outcome in zip(dialogues, readings, outcomes.tolist(), strict=True):
        known = {
            "outcome": None if math.isnan(outcome) else outcome,
            "curve": rounded(reading.trace.values),
            "path": state_map.path(reading.trace.states),
        }
        if reading.forecast is None:
            known["moves"] = [[index, ""] for index in turning_points(reading.trace.values)]
        chats.add(dialogue, Outlook(scorer, dialogue.messages, reading, summary.alert_rule), known=known)

    measured = {
        "skill": summary.skill and asdict(summary.skill),
        "calibration": summary.calibration and asdict(summary.calibration),
        "map": state_map.drawing(),
        # The manifest's weights belong to the corpus's own outcome, so they say nothing about a model of another.
        "weights": [] if evaluation_set.outcome else covariances(evaluation_set.corpus.manifest),
    }
    write_page(
        path,
        "evaluation.html",
        "Evaluation",
        summary.tables,
        model=summary.model,
        source=summary.data,
        summary=summary,
        overview=chats.overview(),
        content=chats.content() | measured,
        scripts=chart_scripts(),
    )
