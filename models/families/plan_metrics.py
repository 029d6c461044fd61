"""Scoring a planner's generated plans against the plans that a corpus gives."""

from collections.abc import Sequence

import torch
from torchmetrics.functional.classification import multilabel_f1_score

from headway.datamodules.schema import ACTS, Plan


def _multi_hot(plans: Sequence[Plan | None]) -> torch.Tensor:
    """Return [plans, acts], with 1 where the plan holds the act."""
    rows = []
    for plan in plans:
        planned = {act.act for act in plan.acts} if plan else set()
        rows.append([name in planned for name in ACTS])
    return torch.tensor(rows).long()


def _has_exact_labels(plan: Plan) -> bool:
    return not any(act.approximate for act in plan.acts)


def act_f1(predicted: Sequence[Plan | None], actual: Sequence[Plan]) -> dict[str, float]:
    """Compute F1 over each turn's set of acts.

    Args:
        predicted: The generated plan for each turn. An invalid plan is None, and predicts no act.
        actual: The corpus's plan for each turn.

    Returns:
        `act_f1`, the micro average, and `act_f1_macro`. `act_f1_exact` is the micro average without the turns that
        have a source label which matches no act well. It is missing if that leaves no turn.
    """
    predicted_acts = _multi_hot(predicted)
    actual_acts = _multi_hot(actual)
    scores = {
        "act_f1": multilabel_f1_score(predicted_acts, actual_acts, len(ACTS), average="micro"),
        "act_f1_macro": multilabel_f1_score(predicted_acts, actual_acts, len(ACTS), average="macro"),
    }
    exact = torch.tensor([_has_exact_labels(plan) for plan in actual])
    if exact.any():
        scores["act_f1_exact"] = multilabel_f1_score(
            predicted_acts[exact], actual_acts[exact], len(ACTS), average="micro"
        )
    return {name: score.item() for name, score in scores.items()}
