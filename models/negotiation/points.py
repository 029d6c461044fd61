"""A progression model for Deal or No Deal, which reads the assistant's brief as well as the talk.

The same words are a good deal for one brief and a bad one for another. A reward that reads the talk alone sees only
that deals score, and so teaches an agent to give in. This model learns from each side's brief, the talk and the points
that were recorded. It is never shown the stated shares, and the game's rule is no part of it.
"""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from headway.core.errors import HeadwayError
from headway.datamodules.corpora.deal import MOST, Stakes
from headway.datamodules.corpus import Splits
from headway.datamodules.preparation.acceptability import targets
from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Dialogue, Side
from headway.models.negotiation.reader import (
    UNKNOWN_STAKES,
    Talk,
    TalkReader,
    learn,
    plain_cpu,
    stakes_in,
    vocabulary_of,
)
from headway.models.scorers.base import History, Scorer, Trace
from headway.models.scorers.curve_metrics import curve_scores
from headway.models.scorers.frozen import Fit, read_fitted

_POINTS: dict[Side, str] = {"assistant": "points", "user": "partner_points"}  # The attribute that holds each side's.
_HIDDEN_BRIEFS = 0.1  # In this share of the examples the brief is hidden, so that a bare talk can be scored too.
_EARLIER_TURNS_WEIGHT = 0.25  # A dialogue's earlier turns together count so much, beside its last.
_SPREAD = 2.0  # Points above 0 lie about this far from the middle of their range.
_BATCH_TALKS = 256

_Example = tuple[Talk, float]  # A side's view, and its points.


class PointsNetwork(TalkReader):
    """After each turn, gives the chance of scoring at all and the points if so, since many dialogues score none."""

    outputs = 2

    def forward(self, talks: Sequence[Talk]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logit of scoring and the points if so, both [talk, turn], and the [talk, turn, channel] states."""
        states = self.states(talks)
        scoring, amount = self.outputs_of(states).unbind(-1)
        return scoring.mean(-1), MOST / 2 + _SPREAD * amount.sum(-1), states.mean(-2)


class PointsScorer(Scorer):
    """Its evidence is the points that the assistant can expect. Its past is the `Talk` so far.

    Args:
        network: The trained network.
        to_acceptability: The slope and the intercept that turn points into a curve's units.
    """

    evidence_names = ("the terms",)
    reads_brief = True

    def __init__(self, network: PointsNetwork, to_acceptability: Sequence[float]) -> None:
        self.network = network.requires_grad_(False).eval()
        self.to_acceptability = to_acceptability

    @classmethod
    def load(cls, model: str | Path) -> "PointsScorer":
        """Load a stored model."""
        settings, arrays = read_fitted(model)
        with torch.random.fork_rng([]):  # Making a network draws random numbers, which are not this call's to use.
            network = PointsNetwork(settings["vocabulary"])
        network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return cls(network, settings["to_acceptability"])

    def past_of_brief(self, brief: str | None) -> Talk | None:
        """Return a talk in which nothing has been said yet."""
        return Talk((), (), Stakes.of(brief)) if brief else None

    def trace_speech(
        self, histories: Sequence[History], pasts: Sequence[Talk | None], ends_only: bool
    ) -> Iterator[tuple[Trace, Talk]]:
        """Read each whole talk again, since a negotiation is short."""
        talks = []
        for history, past in zip(histories, pasts, strict=True):
            past = past or Talk((), (), UNKNOWN_STAKES)
            new = Talk.of(history, "assistant", past.stakes)
            talks.append(Talk(past.texts + new.texts, past.is_own + new.is_own, past.stakes))

        for first in range(0, len(talks), _BATCH_TALKS):
            batch = talks[first : first + _BATCH_TALKS]
            with plain_cpu(learning=False):
                scoring, amount, states = self.network(batch)
                expected = (scoring.sigmoid() * amount).double().numpy()
            for index, talk in enumerate(batch):
                wanted = 1 if ends_only else len(histories[first + index])
                rows = slice(len(talk.texts) - wanted, len(talk.texts))
                points = expected[index, rows]
                curve = np.polyval(self.to_acceptability, points)
                yield Trace(curve, states[index, rows].numpy(), points[:, None]), talk

    def stop_caching(self) -> None:
        """Do nothing, since this model keeps no cache."""


def _examples(dialogue: Dialogue) -> list[_Example]:
    examples = []
    for side, name in _POINTS.items():
        talk = Talk.of(dialogue.messages, side, stakes_in(dialogue, side))
        points = dialogue.attributes.get(name)
        if not isinstance(points, int | float):
            raise HeadwayError(f'{dialogue.origin}: the dialogue lacks "{name}", which `prepare deal` writes.')
        examples.append((talk, float(points)))
    return examples


def _loss(network: PointsNetwork, examples: Sequence[_Example], chance: random.Random) -> Tensor:
    talks = [talk._replace(stakes=UNKNOWN_STAKES) if chance.random() < _HIDDEN_BRIEFS else talk for talk, _ in examples]
    scoring, amount, _ = network(talks)
    points = torch.tensor([points for _, points in examples])[:, None].expand_as(amount)
    scored = (points > 0).float()
    losses = binary_cross_entropy_with_logits(scoring, scored, reduction="none") + scored * (amount - points) ** 2 / 2

    turns = torch.arange(amount.shape[1])
    last = torch.tensor([len(talk.texts) - 1 for talk in talks])[:, None]
    weights = (turns == last) + (turns < last) * _EARLIER_TURNS_WEIGHT / last.clamp(min=1)
    return (weights * losses).sum() / len(examples)


def fit_points(splits: Splits, outcome: Outcome, epochs: int, seed: int) -> Fit:
    """Train on both sides of the training dialogues. The validation split is held out, to calibrate the forecast."""
    examples = [_examples(dialogue) for dialogue in splits["train"]]
    if outcome.name != _POINTS["assistant"] or outcome.is_yes_or_no:
        raise HeadwayError(f"This model forecasts the points, and not {outcome.label}. Use progression/best for that.")
    chance = random.Random(seed)
    order = [sides for _ in range(epochs) for sides in chance.sample(examples, len(examples))]
    with torch.random.fork_rng([]), plain_cpu(learning=True):
        torch.default_generator.manual_seed(seed)
        network = PointsNetwork(vocabulary_of(talk for (talk, _), _ in examples))
        learn(network, order, lambda batch: _loss(network, batch, chance), "learning the points")

    to_acceptability = np.polyfit(outcome.values(splits["train"]), targets(splits["train"]), deg=1).tolist()
    scorer = PointsScorer(network, to_acceptability)
    validation = splits["validation"]
    traces = scorer.trace_dialogues(validation)
    return Fit(
        scorer=scorer,
        settings={"vocabulary": network.vocabulary, "to_acceptability": to_acceptability, "choice": {}, "encoders": {}},
        arrays={name: weight.numpy() for name, weight in network.state_dict().items()},
        validation=curve_scores([trace.values for trace in traces], targets(validation)),
        held_out={index: trace.evidence.sum(1) for index, trace in enumerate(traces, start=len(examples))},
    )
