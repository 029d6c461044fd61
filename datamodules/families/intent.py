"""The user's side of each dialogue, and whether they say that they will do what is asked."""

import random
from collections.abc import Iterator

import numpy as np

from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpus import Splits
from headway.datamodules.families.labelled import LabelledDialogueData
from headway.datamodules.preparation.outcome import outcome_name
from headway.datamodules.schema import Dialogue, said_by
from headway.datamodules.settings import IntentData


class IntentDataModule(LabelledDialogueData[IntentData]):
    """The user's messages are labelled 1 if they show intent. That is judged by people, or inferred from an outcome."""

    needs = 'an outcome (--data.outcome names the attribute) or an "intent"'
    label_name = "intent"

    def _inferred(self, dialogues: list[Dialogue], outcome: str) -> list[Dialogue]:
        """Return the unjudged dialogues that have the outcome, each with the intent that follows from it."""
        found = []
        for dialogue in dialogues:
            value = dialogue.attributes.get(outcome)
            if dialogue.intent is None and isinstance(value, float):
                found.append(dialogue.model_copy(update={"intent": value > self.settings.threshold}))
        return found

    def usable(self, splits: Splits) -> Splits:
        """Split as the paper does: outcomes train the model, and people's judgments of intent validate and test it."""
        outcome = outcome_name(self.corpus.manifest, splits["train"], self.settings.outcome) or ""
        inferred = {split: self._inferred(dialogues, outcome) for split, dialogues in splits.items()}
        judged = {split: [d for d in dialogues if d.intent is not None] for split, dialogues in splits.items()}
        all_judged = [dialogue for dialogues in judged.values() for dialogue in dialogues]
        if not inferred["train"]:
            chosen = judged
        elif all_judged:
            shuffled = random.Random(0).sample(all_judged, len(all_judged))
            half = len(shuffled) // 2
            # The test split stays out of training, since self-play starts from it.
            training = inferred["train"] + inferred["validation"]
            chosen = {"train": training, "validation": shuffled[:half], "test": shuffled[half:]}
        else:
            chosen = inferred
        if len({dialogue.intent for dialogue in chosen["train"]}) == 1:
            raise HeadwayError(
                f"Every training dialogue has the intent {chosen['train'][0].intent}. An outcome counts as intent "
                f"when it is above --data.threshold, now {self.settings.threshold}."
            )
        return chosen

    def count_left_out(self, everything: Splits, usable: Splits) -> dict[str, int]:
        """Count the dialogues that are in no split, since `usable` moves some from one to another."""
        used = {dialogue.origin for dialogues in usable.values() for dialogue in dialogues}
        return {split: sum(d.origin not in used for d in dialogues) for split, dialogues in everything.items()}

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        """Yield the one segment, which holds the user's side."""
        yield self.labelled(said_by("user", dialogue.messages), float(bool(dialogue.intent)))

    def baselines(self, split: str) -> dict[str, float]:
        """Return the scores of always predicting the training split's majority."""
        majority = np.round(self.labels("train").mean())
        accuracy = float((self.labels(split) == majority).mean())
        return {"majority_accuracy": accuracy, "majority_macro_f1": accuracy / (1 + accuracy)}
