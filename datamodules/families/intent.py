"""The user's side of each dialogue, and whether they say that they will do what is asked."""

import random
from collections.abc import Iterator

import numpy as np

from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpus import Splits
from headway.datamodules.families.labelled import LabelledDialogueData
from headway.datamodules.preparation.acceptability import default_attributes
from headway.datamodules.schema import Dialogue, said_by
from headway.datamodules.settings import IntentData


class IntentDataModule(LabelledDialogueData[IntentData]):
    needs = 'an outcome (--data.outcome names the attribute) or an "intent"'
    label_name = "intent"

    def usable(self, splits: Splits) -> Splits:
        """As in the paper, outcomes train the model, and people's judgments of intent validate and test it."""
        candidates = default_attributes(splits["train"])
        stored = (self.corpus.manifest.get("acceptability") or {}).get("primary")
        outcome = self.settings.outcome or stored or (candidates[0] if len(candidates) == 1 else "")
        judged = [dialogue for group in splits.values() for dialogue in group if dialogue.intent is not None]
        inferred: Splits = {split: [] for split in splits}
        for split, dialogues in splits.items():
            for dialogue in dialogues:
                if dialogue.intent is None and isinstance(value := dialogue.attributes.get(outcome), float):
                    inferred[split].append(dialogue.model_copy(update={"intent": value > self.settings.threshold}))
        if not inferred["train"]:
            chosen = {split: [d for d in dialogues if d.intent is not None] for split, dialogues in splits.items()}
        elif judged:  # the test split stays out of training, since self-play starts from it
            judged, half = random.Random(0).sample(judged, len(judged)), len(judged) // 2
            training = inferred["train"] + inferred["validation"]
            chosen = {"train": training, "validation": judged[:half], "test": judged[half:]}
        else:
            chosen = inferred
        if len({dialogue.intent for dialogue in chosen["train"]}) == 1:
            raise HeadwayError(
                f"Every training dialogue has the intent {chosen['train'][0].intent}. An outcome counts as intent "
                f"when it is above --data.threshold, now {self.settings.threshold}."
            )
        return chosen

    def count_left_out(self, everything: Splits, usable: Splits) -> dict[str, int]:
        used = {dialogue.origin for dialogues in usable.values() for dialogue in dialogues}
        return {split: sum(d.origin not in used for d in dialogues) for split, dialogues in everything.items()}

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        yield self.labelled(said_by("user", dialogue.messages), float(bool(dialogue.intent)))

    def baselines(self, split: str) -> dict[str, float]:
        actual = self.labels(split) == np.round(self.labels("train").mean())
        accuracy = float(actual.mean())
        return {"majority_accuracy": accuracy, "majority_macro_f1": accuracy / (1 + accuracy)}
