"""Dialogues and their acceptability, for the progression regressor."""

from collections.abc import Iterator

import numpy as np

from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpus import Splits
from headway.datamodules.families.labelled import LabelledDialogueData
from headway.datamodules.preparation.acceptability import NEEDS_ACCEPTABILITY, with_acceptability
from headway.datamodules.preparation.outcome import Outcome, outcome_name
from headway.datamodules.schema import Dialogue, speech_only
from headway.datamodules.settings import ProgressionData


class ProgressionDataModule(LabelledDialogueData[ProgressionData]):
    """Each whole dialogue is labelled with its acceptability."""

    needs = NEEDS_ACCEPTABILITY
    label_name = "acceptability"

    def usable(self, splits: Splits) -> Splits:
        """Return the dialogues whose acceptability is known."""
        usable = with_acceptability(splits, self.settings.outcome)
        if usable["train"]:  # The forecast is fitted last, which is too late to refuse its threshold.
            name = outcome_name(self.corpus.manifest, usable["train"], self.settings.outcome)
            Outcome.fit(self.settings.subset("train", usable["train"]), name, self.settings.threshold)
        return usable

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        """Yield the dialogue's one segment."""
        yield self.labelled(speech_only(dialogue).messages, dialogue.acceptability)

    def baselines(self, split: str) -> dict[str, float]:
        """Return the error of always predicting the training mean."""
        errors = self.labels(split) - self.labels("train").mean()
        return {"training_mean_mae": float(np.abs(errors).mean())}
