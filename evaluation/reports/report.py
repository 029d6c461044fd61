"""The report of maps, curves and transcripts. It holds the text of the dialogues that it shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headway.core.errors import import_extra
from headway.evaluation.progression.scores import EvaluationSet
from headway.evaluation.progression.state_map import StateMap
from headway.evaluation.reports.pages import TEMPLATES, check_page, write_page
from headway.evaluation.reports.tables import Rows
from headway.models.scoring import History, Scorer, Trace

MAX_CASES = 200
TURNING_POINTS = 3


def check_report(path: Path) -> None:
    import_extra("plotly", "maps")
    check_page(path)


def chart_scripts() -> list[str]:
    return [
        import_extra("plotly.offline", "maps").get_plotlyjs(),
        (TEMPLATES / "charts.js").read_text(encoding="utf-8"),
    ]


def turning_points(values: np.ndarray) -> list[int]:
    """The messages at which the curve moves most, if by a tenth of its range or more."""
    moves = np.abs(np.diff(values))
    return sorted(int(i) + 1 for i in np.argsort(-moves)[:TURNING_POINTS] if moves[i] >= max(np.ptp(values) / 10, 1e-6))


def track(name: str, history: History, trace: Trace, state_map: StateMap, context: int = 0) -> dict[str, Any]:
    """One course that a dialogue took. Its first `context` messages were given, not generated."""
    return {
        "name": name,
        "messages": [[message.role, message.content] for message in history],
        "curve": trace.values.astype(float).round(3).tolist(),
        "turns": turning_points(trace.values),
        "path": state_map.path(trace.states),
        "context": context,
    }


def covariances(manifest: dict[str, Any]) -> list[tuple[str, float]]:
    formula = manifest.get("acceptability") or {"terms": {}}
    terms = [(name, term["weight"]) for name, term in formula["terms"].items() if name != formula["primary"]]
    return sorted(terms, key=lambda term: -term[1])


def write_report(
    path: Path,
    title: str,
    tables: Sequence[tuple[str, Rows]],
    state_map: StateMap,
    cases: Sequence[tuple[str, list[dict[str, Any]]]],
    weights: Sequence[tuple[str, float]] = (),
) -> None:
    """Each case is a label and its tracks."""
    content = {"map": state_map.drawing(), "cases": cases, "weights": weights}
    write_page(path, "report.html", title, tables, content=content, scripts=chart_scripts())


def write_evaluation(
    path: Path, evaluation_set: EvaluationSet, scorer: Scorer, traces: Sequence[Trace], table: tuple[str, Rows]
) -> None:
    state_map = StateMap(scorer, evaluation_set.splits["train"])
    shown = sorted(
        zip(evaluation_set.dialogues[:MAX_CASES], traces, strict=False), key=lambda pair: -(pair[0].acceptability or 0)
    )
    cases = [
        (
            f"{dialogue.id}: acceptability {dialogue.acceptability:+.2f}, predicted {trace.values[-1]:+.2f}",
            [track("dialogue", dialogue.messages, trace, state_map)],
        )
        for dialogue, trace in shown
    ]
    weights = (
        [] if evaluation_set.outcome else covariances(evaluation_set.corpus.manifest)
    )  # the manifest's are for its own outcome
    write_report(path, "Progression report", [table], state_map, cases, weights)
