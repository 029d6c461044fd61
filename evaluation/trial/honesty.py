"""Whether a trial's user and outcome model are held out from a system, going by what it was optimised against."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from headway.agents.environments.base import Environment
from headway.core.files import short_hash
from headway.evaluation.trial.records import Used, share_dialogues, training_of
from headway.evaluation.trial.systems import System


@dataclass
class Standing:
    """What a system's score in a trial is worth.

    Attributes:
        held_out: False if the system was optimised against the trial's user or outcome model, or against an outcome
            model of the same dialogues. None if the records cannot rule that out.
        remarks: Whole sentences that say why.
        own_partner: Another user than the trial's, which it trained or planned against and which can be played here.
        own_outcome_model: Another progression model than the trial's, which it was optimised for.
    """

    held_out: bool | None = True
    remarks: list[str] = field(default_factory=list)
    own_partner: str | None = None
    own_outcome_model: str | None = None

    def remark(self, sentence: str, held_out: bool | None = True) -> None:
        """Add a remark. The worst finding decides `held_out`."""
        if sentence not in self.remarks:
            self.remarks.append(sentence)
        if held_out is not True and self.held_out is not False:
            self.held_out = held_out


def standing_of(system: System, environment: Environment, guide: str | None) -> Standing:
    """Compare what a system trained and plans against with the models that measure it.

    Args:
        guide: The progression model by which the trial's rollouts choose, if any.
    """
    training = training_of(system.model)
    standing = Standing()
    for gap in training.gaps:
        standing.remark(gap, held_out=None)

    partners = [("trained", partner) for partner in training.partners]
    outcome_models = [("trained", model) for model in training.outcome_models]
    if system.lookahead:
        if system.lookahead.depth:  # Its own generator imagines the user's part of each future.
            partners.append(("planned", Used.of(system.model)))
        if guide:
            outcome_models.append(("planned", Used.of(guide)))

    if environment.user_model:
        user = Used.of(environment.user_model)
        _check_partners(standing, user, partners)
        if any(partner.identity == user.identity for partner in training.validation_partners):
            standing.remark("Its checkpoint was chosen by its score against this very user.", held_out=False)
    elif training.in_files:
        _check_file(standing, short_hash(environment.identity().get("file")) in training.in_files)
    _check_outcome_models(standing, environment.settings.progression or environment.settings.judge, outcome_models)
    return standing


def _check_partners(standing: Standing, user: Used, partners: Sequence[tuple[str, Used]]) -> None:
    for verb, partner in partners:
        if partner.identity == user.identity:
            standing.remark(f"It {verb} against this very user.", held_out=False)
            continue
        standing.own_partner = standing.own_partner or partner.path
        if share_dialogues(partner, user):
            standing.remark(
                f"The user that it {verb} against is another model, but learned from some of the same dialogues as "
                "this one."
            )


def _check_file(standing: Standing, is_same_file: bool) -> None:
    if is_same_file:
        standing.remark("It trained against this file's own user, so only the scenarios are new to it.", held_out=False)
    else:
        standing.remark("It trained in another file, or another version of this one, whose user may be the same.", None)


def _check_outcome_models(standing: Standing, measuring: str | None, models: Sequence[tuple[str, Used]]) -> None:
    """Two outcome models of the same dialogues make the same errors, so one is no check on the other.

    A rule is the goal itself, and optimising for it is no flaw.
    """
    judge = Used.of(measuring) if measuring else None
    for verb, model in models:
        if judge and model.identity == judge.identity:
            standing.remark(f"It {verb} against this very outcome model, which it may have flattered.", held_out=False)
            continue
        standing.own_outcome_model = standing.own_outcome_model or model.path
        shared = share_dialogues(model, judge) if judge else False
        if shared:
            standing.remark(
                f"The outcome model that it {verb} against learned from some of the same dialogues as this one. The "
                "two share errors, so a gain may be overstated.",
                held_out=False,
            )
        elif shared is None:
            standing.remark(
                f"The records do not show whether the outcome model that it {verb} against learned from the same "
                "dialogues as this one.",
                held_out=None,
            )
