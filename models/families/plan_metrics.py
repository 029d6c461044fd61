"""Scoring a planner's generated plans against the plans that a corpus gives."""

from collections.abc import Collection, Sequence
from functools import partial

import torch
from torchmetrics.functional.classification import multilabel_f1_score

from headway.datamodules.schema import ActName, Plan
from headway.datamodules.text.prompts import ACT_MEANINGS


def _acts_in(plan: Plan | None) -> set[ActName]:
    return {act.act for act in plan.acts} if plan else set()


def _multi_hot(plans: Sequence[Plan | None], names: Sequence[ActName]) -> torch.Tensor:
    """Return [plans, names], with 1 where the plan holds the act."""
    return torch.tensor([[name in planned for name in names] for planned in map(_acts_in, plans)]).long()


def _has_exact_labels(plan: Plan) -> bool:
    return not any(act.approximate for act in plan.acts)


def act_f1(
    predicted: Sequence[Plan | None], actual: Sequence[Plan], acts: Collection[ActName] = ACT_MEANINGS
) -> dict[str, float]:
    """Compute F1 over each turn's set of acts.

    Args:
        predicted: The generated plan for each turn. An invalid plan is None, and predicts no act.
        actual: The corpus's plan for each turn.
        acts: The acts that were offered. The macro average is over these, and any other that a plan has.

    Returns:
        `act_f1`, the micro average, and `act_f1_macro`. `act_f1_exact` is the micro average without the turns that
        have a source label which matches no act well. It is missing if that leaves no turn.
    """
    names = sorted(set(acts).union(*map(_acts_in, [*predicted, *actual])))
    predicted_acts = _multi_hot(predicted, names)
    actual_acts = _multi_hot(actual, names)
    f1 = partial(multilabel_f1_score, num_labels=len(names), validate_args=False)  # Its checks refuse a single act.
    scores = {
        "act_f1": f1(predicted_acts, actual_acts, average="micro"),
        "act_f1_macro": f1(predicted_acts, actual_acts, average="macro"),
    }
    exact = torch.tensor([_has_exact_labels(plan) for plan in actual])
    if exact.any():
        scores["act_f1_exact"] = f1(predicted_acts[exact], actual_acts[exact], average="micro")
    return {name: score.item() for name, score in scores.items()}
