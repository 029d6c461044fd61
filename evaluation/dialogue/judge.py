"""Having the judge score many dialogues, summing its scores up, and checking them against people's ratings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headway.agents.backend import Backends, backend_identity
from headway.agents.judge import Scores, score
from headway.agents.synthesis.datasets import by_text, text_key
from headway.agents.synthesis.jobs import JobResult, Work, run_job
from headway.core.files import short_hash
from headway.datamodules.schema import Dialogue, on_stage
from headway.datamodules.tasks import Task
from headway.evaluation.statistics import correlation_interval, mean_interval, mean_of_known
from headway.models.scorers.curve_metrics import correlation

_CHAT_FIELDS = {"role", "content", "name", "reasoning", "tool_calls", "tool_call_id", "weight"}


def judge_settings(model: str, task: Task, backends: Backends, own_goals: bool = False) -> dict[str, Any]:
    """Return, as JSON, what the scores depend on. A file of scores is resumed only under the same settings."""
    rubrics = short_hash(["each dialogue's goal" if own_goals else task.goal, task.metrics])
    return {"judge": backend_identity(model), "rubrics": rubrics, "temperature": backends.options.temperature}


async def judge_all(
    backends: Backends, model: str, task: Task, dialogues: Sequence[Dialogue], out: Path, own_goals: bool = False
) -> JobResult:
    """Have `model` judge the dialogues that the file `out` does not hold yet, and add them to it.

    A judged dialogue keeps its id and its chat, and gains the fields `scores` and `failed`. With `own_goals`, one
    that states a goal is judged by that.
    """

    def start() -> Work[Dialogue]:
        judge = backends[model]

        async def judge_one(dialogue: Dialogue) -> Dialogue:
            scores, failed = await score(judge, task.with_goal(dialogue.goal) if own_goals else task, dialogue)
            messages = [message.model_dump(include=_CHAT_FIELDS) for message in dialogue.messages]
            fields = {"id": dialogue.id, "tools": dialogue.tools, "messages": messages}
            return Dialogue.model_validate(fields | {"scores": scores, "failed": failed})

        return judge_one

    settings = judge_settings(model, task, backends, own_goals)
    return await run_job("judge", out, settings, by_text(dialogues), text_key, start, backends, dataset=False)


def _extra_fields(judged: Dialogue) -> dict[str, Any]:
    return judged.model_extra or {}


def scores_of(judged: Dialogue) -> Scores:
    """Return the scores of a dialogue from `judge_all`, with their sum as `total`, which is None if any score is."""
    scores = _extra_fields(judged)["scores"]
    total = sum(scores.values()) if all(scores.values()) else None
    return scores | {"total": total}


def summarise(judged: Sequence[Dialogue], task: Task) -> dict[str, Any]:
    """Summarise the dialogues from `judge_all` as JSON.

    Returns:
        Under `metrics`, the mean of each metric and of the total, with its 95% interval and the number of dialogues
        that have it. Under `failed_judgments`, the number of judgments that failed.
    """
    all_scores = [scores_of(dialogue) for dialogue in judged]
    metrics = {}
    for name in (*task.metrics, "total"):
        values = [scores[name] for scores in all_scores]
        known = [value for value in values if value is not None]
        metrics[name] = {"mean": mean_of_known(known), "interval": mean_interval(known), "dialogues": len(known)}
    failed_judgments = sum(_extra_fields(dialogue)["failed"] for dialogue in judged)
    return {"metrics": metrics, "failed_judgments": failed_judgments}


def _lengths(dialogue: Dialogue) -> Scores:
    """Return the dialogue's lengths. They are the baselines that a judge's scores have to beat."""
    messages = on_stage(dialogue.messages)
    words = sum(len(message.content.split()) for message in messages)
    return {"words alone": words, "messages alone": len(messages)}


def _correlate(predictions: Sequence[float | None], ratings: Sequence[float]) -> dict[str, Any]:
    """Return Pearson's r and its interval, over the dialogues that have a prediction."""
    known = [index for index, prediction in enumerate(predictions) if prediction is not None]
    predicted = np.array([predictions[index] for index in known], dtype=float)
    rated = np.array([ratings[index] for index in known], dtype=float)
    return {"r": correlation(predicted, rated), "interval": correlation_interval(predicted, rated)}


def against_people(outcome: JobResult, dialogues: Sequence[Dialogue], attribute: str, task: Task) -> dict[str, Any]:
    """Check the judge against an attribute of the dialogues that people rated.

    Args:
        outcome: The result of `judge_all` for these dialogues.
        dialogues: The original dialogues. Those that lack a number for the attribute, or a score, are left out.
        attribute: The name of the rated attribute.
        task: The task whose metrics were judged.

    Returns:
        The correlation `r` with the attribute, and its `interval`, for each metric, the total, and length alone.
    """
    predictors = []
    ratings = []
    for key, dialogue in by_text(dialogues).items():
        rating = dialogue.attributes.get(attribute)
        if key in outcome.dialogues and isinstance(rating, float):
            predictors.append(scores_of(outcome.dialogues[key]) | _lengths(dialogue))
            ratings.append(rating)

    correlations = {}
    for name in (*task.metrics, "total", "words alone", "messages alone"):
        correlations[name] = _correlate([row[name] for row in predictors], ratings)
    return correlations
