"""Planning a group of dialogues for one scenario, and turning their outcomes into each turn's advantage.

A group is played from several stems. With credit by turn, a stem forks into siblings just before one of the assistant's
turns. The gradient is unbiased because of three things:

- Where a stem forks is drawn before it is played, so that does not depend on how it goes on.
- A turn counts once for each dialogue that was planned to hold it, also if the stem ends before its fork.
- A turn's baseline comes only from dialogues that do not hold it.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from headway.agents.environments.loop import Fork, Played, Seed, Start, Turn
from headway.models.decoding.search import Sample
from headway.train.reinforce.settings import SIBLINGS, MethodSettings


class Credit(NamedTuple):
    """One of the assistant's turns, and what it earned.

    Attributes:
        sample: The tokens that the model read and drew.
        advantage: How much better than its baseline the dialogues that hold it ended, in the outcome's units.
        weight: For how many of the group's dialogues it counts.
    """

    sample: Sample
    advantage: float
    weight: int


def plan_group(root: Start, method: MethodSettings, usual_turns: int, chance: random.Random) -> list[Start]:
    """Return the stems of one scenario's group. They share each model's token tree.

    Args:
        usual_turns: How many turns the assistant usually has. Each of those is as likely to be forked at.
    """
    forks: list[Fork | None] = []
    left = method.group_size
    while left:
        size = min(SIBLINGS, left) if method.credit_by_turn else 1
        shared_turns = 2 * chance.randrange(usual_turns)  # Both sides' turns count.
        if root.scenario.first == "user":
            shared_turns += 1
        if shared_turns and size > 1:
            forks.append(Fork(shared_turns, size))
        else:  # There is nothing to share, so each dialogue is a stem of its own.
            forks += [None] * size
        left -= size
    return [replace(stem, fork=fork) for stem, fork in zip(root.branches(len(forks)), forks, strict=True)]


def by_stem(stems: Sequence[Start], dialogues: Iterable[Played]) -> dict[Seed, list[Played]]:
    """Sort dialogues by the seed of the stem that they were played from. A branch's seed begins with its stem's."""
    found: dict[Seed, list[Played]] = {stem.seed: [] for stem in stems}
    for played in dialogues:
        found[played.start.seed[: len(stems[0].seed)]].append(played)
    return found


def weight_of(stem: Start) -> int:
    """Return how many dialogues a stem was planned to give."""
    return stem.fork.branches if stem.fork else 1


def outcome_of(played: Played) -> float:
    """Return the assistant's outcome."""
    assert played.outcome is not None
    return played.outcome.value


def samples_in(turns: Iterable[Turn]) -> list[Sample]:
    """Return what the model drew in these turns. The user's tokens are never learned."""
    return [turn.sample for turn in turns if turn.side == "assistant" and turn.sample]


def credit_group(stems: Sequence[Start], dialogues: Sequence[Sequence[Played]]) -> Iterator[Credit]:
    """Yield each of the assistant's turns in a group once. `dialogues` has those that were played from each stem."""
    weights = [weight_of(stem) for stem in stems]
    values = [fmean(map(outcome_of, of_stem)) for of_stem in dialogues]
    total = sum(weight * value for weight, value in zip(weights, values, strict=True))
    for weight, value, siblings in zip(weights, values, dialogues, strict=True):
        group_baseline = (total - weight * value) / (sum(weights) - weight)
        shared = siblings[0].start.turns if len(siblings) > 1 else siblings[0].turns
        for sample in samples_in(shared):
            yield Credit(sample, value - group_baseline, weight)
        for played in siblings:
            # A sibling's outcome alone is a noisy baseline, so the rest of the group counts as one more sibling.
            others = [outcome_of(sibling) for sibling in siblings if sibling is not played]
            baseline = fmean([*others, group_baseline])
            for sample in samples_in(played.turns[len(shared) :]):
                yield Credit(sample, outcome_of(played) - baseline, 1)
