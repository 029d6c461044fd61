"""A report as one HTML file that needs no network. It holds the text of the dialogues that it shows."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader

from headway.datamodules.errors import HeadwayError, import_extra
from headway.datamodules.files import atomic
from headway.evaluation.progression import Exam
from headway.evaluation.state_map import StateMap
from headway.evaluation.tables import Rows
from headway.models.scoring import History, Scorer, Trace

log = logging.getLogger(__name__)
MAX_CASES = 200
TURNING_POINTS = 3
PAGES = Path(__file__).with_name("pages")
_OPENING = b'<!doctype html>\n<meta name="generator" content="Headway">'


def check_report(path: Path) -> None:
    """Fail now, not after the work that the report is on."""
    import_extra("plotly", "maps")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_OPENING)) not in (b"", _OPENING):
                raise HeadwayError(f"The report would overwrite {path}, which is not an earlier report.")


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
    """Each case is a label and its tracks. Each table has its caption."""
    page = Environment(loader=FileSystemLoader(PAGES), autoescape=True).get_template("report.html")
    content = {"map": state_map.drawing(), "cases": cases, "weights": weights}
    scripts = [import_extra("plotly.offline", "maps").get_plotlyjs(), (PAGES / "charts.js").read_text(encoding="utf-8")]
    with atomic(path) as draft:
        draft.write_text(page.render(title=title, tables=tables, content=content, scripts=scripts), encoding="utf-8")
    log.info("The report is in %s.", path)


def write_evaluation(path: Path, exam: Exam, scorer: Scorer, traces: Sequence[Trace], table: tuple[str, Rows]) -> None:
    state_map = StateMap(scorer, exam.splits["train"])
    shown = sorted(
        zip(exam.dialogues[:MAX_CASES], traces, strict=False), key=lambda pair: -(pair[0].acceptability or 0)
    )
    cases = [
        (
            f"{dialogue.id}: acceptability {dialogue.acceptability:+.2f}, predicted {trace.values[-1]:+.2f}",
            [track("dialogue", dialogue.messages, trace, state_map)],
        )
        for dialogue, trace in shown
    ]
    weights = [] if exam.outcome else covariances(exam.corpus.manifest)  # the manifest's are for its own outcome
    write_report(path, "Progression report", [table], state_map, cases, weights)
