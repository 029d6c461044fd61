"""Dividing dialogues into training, validation and test sets."""

import random

from headway.core.errors import HeadwayError
from headway.datamodules.corpus import SPLITS, Splits
from headway.datamodules.schema import Dialogue

VALIDATION_SHARE = 0.1  # of what the test set leaves, as in the progression paper


def _sizes(dialogues: int, test_share: float) -> dict[str, int]:
    least = int(dialogues >= 3)
    test = max(least, round(dialogues * test_share))
    return {"test": test, "validation": max(least, round((dialogues - test) * VALIDATION_SHARE))}


def _deal(groups: list[list[Dialogue]], test_share: float, seed: int) -> Splits:
    """Fill the test and validation splits with whole groups; training takes what does not fit."""
    room = _sizes(sum(map(len, groups)), test_share)
    splits: Splits = {split: [] for split in SPLITS}
    for group in random.Random(seed).sample(groups, len(groups)):
        splits[next((name for name in room if len(splits[name]) + len(group) <= room[name]), "train")] += group
    return splits


def split_at_random(dialogues: list[Dialogue], test_share: float, seed: int) -> Splits:
    return _deal([[dialogue] for dialogue in dialogues], test_share, seed)


def split_by_participant(dialogues: list[Dialogue], test_share: float, seed: int) -> Splits:
    """Dialogues that a chain of shared participants links stay together, so that nobody is in two splits."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(range(len(dialogues)))
    first_seen: dict[str, int] = {}
    for index, dialogue in enumerate(dialogues):
        if not dialogue.participants:
            raise HeadwayError(f'{dialogue.origin}: splitting by participant needs "participants": ["ID", ...].')
        for person in dialogue.participants:
            linked.merge(index, first_seen.setdefault(person, index))
    groups = [[dialogues[index] for index in group] for group in sorted(map(sorted, linked.subsets()))]
    splits = _deal(groups, test_share, seed)
    if not all(splits.values()):
        raise HeadwayError(
            f"Shared participants link up to {max(map(len, groups), default=0)} of the {len(dialogues)} dialogues, "
            "which leaves a split empty. List only the participants who must not recur, such as the users."
        )
    return splits


def without_duplicates(groups: Splits) -> Splits:
    """Keep the first of the dialogues that have the same text, so that none can straddle two splits."""
    seen: set[tuple[tuple[str, str], ...]] = set()
    kept: Splits = {name: [] for name in groups}
    for name, dialogues in groups.items():
        for dialogue in dialogues:
            text = tuple((message.role, message.content) for message in dialogue.messages)
            if text not in seen:
                seen.add(text)
                kept[name].append(dialogue)
    return kept
