"""Dialogues and their acceptability, for the progression regressor."""

from collections.abc import Iterator

import numpy as np

from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpus import Splits
from headway.datamodules.families.labelled import LabelledDialogueData
from headway.datamodules.preparation.acceptability import NEEDS_ACCEPTABILITY, with_acceptability
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import ProgressionData


class ProgressionDataModule(LabelledDialogueData[ProgressionData]):
    needs = NEEDS_ACCEPTABILITY
    label_name = "acceptability"

    def usable(self, splits: Splits) -> Splits:
        return with_acceptability(splits, self.settings.outcome)

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        yield self.labelled(dialogue.messages, dialogue.acceptability)

    def baselines(self, split: str) -> dict[str, float]:
        return {"training_mean_mae": float(np.abs(self.labels(split) - self.labels("train").mean()).mean())}
