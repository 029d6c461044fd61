"""Generated plans against a corpus's own."""

from collections.abc import Sequence

import torch
from torchmetrics.functional.classification import multilabel_f1_score

from headway.datamodules.schema import ACTS, Plan


def _act_table(plans: Sequence[Plan | None]) -> torch.Tensor:
    return torch.tensor(
        [[bool(plan and any(act.act == name for act in plan.acts)) for name in ACTS] for plan in plans]
    ).long()


def act_f1(predicted: Sequence[Plan | None], actual: Sequence[Plan]) -> dict[str, float]:
    """F1 over each turn's set of acts. An invalid plan (None) predicts no act.

    `act_f1_exact` leaves out the turns with a source label that matches no act well.
    """
    guesses, truth = _act_table(predicted), _act_table(actual)
    exact = torch.tensor([not any(act.approximate for act in plan.acts) for plan in actual])
    scores = {
        "act_f1": multilabel_f1_score(guesses, truth, len(ACTS), average="micro"),
        "act_f1_macro": multilabel_f1_score(guesses, truth, len(ACTS), average="macro"),
    }
    if exact.any():
        scores["act_f1_exact"] = multilabel_f1_score(guesses[exact], truth[exact], len(ACTS), average="micro")
    return {name: score.item() for name, score in scores.items()}
