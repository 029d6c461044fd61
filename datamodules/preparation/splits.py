"""Dividing dialogues into training, validation and test splits."""

import random
from collections.abc import Sequence

from headway.core.errors import HeadwayError
from headway.datamodules.corpus import SPLITS
from headway.datamodules.preparation.packed import PackedDialogue, PackedSplits
from headway.datamodules.schema import Dialogue

VALIDATION_SHARE = 0.1  # This is a share of what the test split leaves, as in the progression paper.


def _held_out_sizes(total: int, test_share: float) -> tuple[int, int]:
    """Return the sizes of the test and validation splits. Neither is empty if there are enough for all three splits."""
    minimum = 1 if total >= len(SPLITS) else 0
    test_size = max(minimum, round(total * test_share))
    validation_size = max(minimum, round((total - test_size) * VALIDATION_SHARE))
    return test_size, validation_size


def _split_groups(groups: list[list[PackedDialogue]], test_share: float, seed: int) -> PackedSplits:
    """Fill the test and validation splits with whole groups, in a random order. Training takes what does not fit."""
    test_size, validation_size = _held_out_sizes(sum(map(len, groups)), test_share)
    splits: PackedSplits = {split: [] for split in SPLITS}
    for group in random.Random(seed).sample(groups, len(groups)):
        if len(splits["test"]) + len(group) <= test_size:
            splits["test"] += group
        elif len(splits["validation"]) + len(group) <= validation_size:
            splits["validation"] += group
        else:
            splits["train"] += group
    return splits


def split_at_random(dialogues: list[PackedDialogue], test_share: float, seed: int) -> PackedSplits:
    """Assign each dialogue to a split at random. The result depends only on their order and the seed."""
    return _split_groups([[dialogue] for dialogue in dialogues], test_share, seed)


def linked_groups(dialogues: Sequence[PackedDialogue | Dialogue]) -> list[list[int]]:
    """Group the indices of the dialogues that are linked by a chain of shared participants."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(range(len(dialogues)))
    first_dialogue_of: dict[str, int] = {}
    for index, dialogue in enumerate(dialogues):
        if not dialogue.participants:
            raise HeadwayError(f'{dialogue.origin}: splitting by participant needs "participants": ["ID", ...].')
        for person in dialogue.participants:
            first_dialogue_of.setdefault(person, index)
            linked.merge(index, first_dialogue_of[person])
    # The subsets are sorted, within and among themselves, so that the seed alone decides the split.
    return sorted(sorted(subset) for subset in linked.subsets())


def inseparable_groups(dialogues: Sequence[Dialogue], by_participant: bool) -> list[list[int]]:
    """Group the indices of the dialogues that a further split must keep together. By default each stands alone."""
    return linked_groups(dialogues) if by_participant else [[index] for index in range(len(dialogues))]


def split_by_participant(dialogues: list[PackedDialogue], test_share: float, seed: int) -> PackedSplits:
    """Split at random, but keep together the dialogues that share a participant, so that nobody is in two splits."""
    groups = [[dialogues[index] for index in indices] for indices in linked_groups(dialogues)]
    splits = _split_groups(groups, test_share, seed)
    if not all(splits.values()):
        largest = max(map(len, groups), default=0)
        raise HeadwayError(
            f"Shared participants link up to {largest} of the {len(dialogues)} dialogues, "
            "which leaves a split empty. List only the participants who must not recur, such as the users."
        )
    return splits
