"""Judging a file of dialogues, from the check of its attributes to the tables that are printed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headway.agents.synthesis.datasets import DatasetBuilder
from headway.core.errors import HeadwayError
from headway.core.files import short_hash
from headway.datamodules.preparation.acceptability import numeric_attributes
from headway.datamodules.schema import Dialogue
from headway.evaluation.dialogue.judge import against_people, judge_all, judge_settings, summarise
from headway.evaluation.reports.tables import figure, markdown

SCORES_FOLDER = Path("checkpoints/judge")


def require_attribute(dialogues: Sequence[Dialogue], attribute: str) -> None:
    """Fail before any judging if no dialogue has the rating that the scores are to be correlated with."""
    known = numeric_attributes(dialogues)
    if attribute not in known:
        raise HeadwayError(f"No dialogue has a number for '{attribute}'. They have: {', '.join(known) or 'none'}.")


async def judge_dialogues(
    builder: DatasetBuilder,
    judge: str,
    dialogues: Sequence[Dialogue],
    source: Path,
    out: Path | None = None,
    against: str | None = None,
    own_goals: bool = False,
) -> dict[str, Any]:
    """Judge the dialogues that have no scores yet, and return the figures of all of them, ready for JSON.

    Args:
        builder: Holds the back ends, and the task whose metrics are scored.
        judge: The chat model that scores.
        dialogues: The dialogues to score.
        source: The file that they came from.
        out: The file that keeps each dialogue's scores. By default it is named after `source` and the judge's
            settings, so that the same command finds it again.
        against: An attribute that people rated, with which each metric is correlated.
        own_goals: Whether a dialogue that states a goal is judged by that, and not by the task's.
    """
    task = builder.task
    settings_hash = short_hash(judge_settings(judge, task, builder.backends, own_goals))
    out = out or SCORES_FOLDER / f"{source.stem}-{settings_hash}.jsonl"
    outcome = await judge_all(builder.backends, judge, task, dialogues, out, own_goals)

    judged = list(outcome.dialogues.values())
    results = outcome.summary | summarise(judged, task)
    results["file"] = str(out)
    if against:
        results["against"] = against_people(outcome, dialogues, against, task)
    return results


def judgment_text(results: dict[str, Any], against: str | None = None) -> str:
    """Lay out the results of `judge_dialogues` as Markdown tables and a caption."""
    scores = [["", "score"]]
    for metric, score in results["metrics"].items():
        scores.append([metric, figure(score["mean"], score["interval"])])
    paragraphs = [markdown(scores)]

    if against:
        correlations = [["", f"r with {against}"]]
        for metric, correlation in results["against"].items():
            correlations.append([metric, figure(correlation["r"], correlation["interval"])])
        paragraphs.append(markdown(correlations))

    paragraphs.append(
        f"Dialogues: {results['dialogues']}, and {results['failed']} that failed; 95% intervals in brackets. "
        f"Failed judgments: {results['failed_judgments']}. "
        f"Tokens: {results['prompt_tokens']:,} read, {results['completion_tokens']:,} written. "
        f"Scores: {results['file']}."
    )
    return "\n\n".join(paragraphs)
