"""A language model's loss on each dialogue, computed as training computes it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from headway.core.errors import HeadwayError
from headway.core.progress_bars import progress_bar
from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.steps import Tensors
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.families.base import DialogueData
from headway.datamodules.families.generator import GeneratorDataModule
from headway.datamodules.families.preference import PreferenceDataModule
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import PreferenceData
from headway.evaluation.statistics import Totals
from headway.models.families.base import DialogueModule


class Tally:
    """Collects figures that are ratios, a dialogue at a time."""

    def __init__(self, dialogues: int) -> None:
        self._totals: dict[str, Totals] = defaultdict(lambda: Totals(np.zeros(dialogues), np.zeros(dialogues)))

    def add(self, name: str, dialogue: int, amount: float, count: float) -> None:
        """Add to a dialogue's part of a figure's numerator and denominator."""
        self._totals[name].sums[dialogue] += amount
        self._totals[name].counts[dialogue] += count

    def totals(self) -> dict[str, Totals]:
        """Return the figures for which anything was counted."""
        return {name: totals for name, totals in self._totals.items() if totals.counts.any()}


def _label_losses(
    module: DialogueModule, data: DialogueData[Any], index: int, encoded: Iterable[tuple[int, Arrays]]
) -> Iterator[tuple[Tensors, torch.Tensor]]:
    """Yield each micro-batch of one dialogue, with the cross-entropy of each of its labels."""
    segments = [Segment(index, labels, arrays) for labels, arrays in encoded]
    for batch in data.step(segments).batches if segments else ():
        tensors = {name: tensor.to(module.device) for name, tensor in batch.tensors.items()}
        with torch.no_grad():
            _, by_label = module(tensors)
        yield batch.tensors, by_label.double().cpu()


def _characters(data: DialogueData[Any], labels: torch.Tensor) -> int:
    """Count the characters of the predicted text. Spaces and control tokens depend on the tokenizer, so they don't."""
    text = str(data.tokenizer.decode(labels.tolist(), skip_special_tokens=True))
    return len("".join(text.split()))


def losses(module: DialogueModule, data: DialogueData[Any], dialogues: Sequence[Dialogue]) -> dict[str, Totals]:
    """Return each loss that the family averages, in nats a token, and `bits_per_character`."""
    tally = Tally(len(dialogues))
    for index, dialogue in enumerate(progress_bar(dialogues, desc="loss", unit="dialogue", leave=False)):
        try:
            encoded = list(data.encode(dialogue))
        except HeadwayError as error:
            raise HeadwayError(f"{dialogue.origin}: {error}.") from None
        for batch, by_label in _label_losses(module, data, index, encoded):
            counted = module.counted_labels(batch)
            for name, values in module.observations(batch, by_label).items():
                values = values[counted[name]] if name in counted else values
                tally.add(name, index, values.sum().item(), len(values))
            bits = by_label.sum().item() / math.log(2)
            tally.add("bits_per_character", index, bits, _characters(data, batch["label"]))
    return tally.totals()


def preferences(module: DialogueModule, data: GeneratorDataModule, dialogues: Sequence[Dialogue]) -> dict[str, Totals]:
    """Return `margin`, the log-probability of a chosen reply less that of its rejected one, if there are such pairs."""
    settings = PreferenceData(path=data.settings.path, context_tokens=data.context_tokens)
    pairs = PreferenceDataModule(settings, data.tokenizer, data.max_positions)
    tally = Tally(len(dialogues))
    for index, dialogue in enumerate(dialogues):
        # Chosen and rejected replies alternate, so the parity of a reply's number tells them apart.
        replies = [replace(reply, task=number % 2) for number, reply in enumerate(pairs.render(dialogue))]
        tally.add("margin", index, 0, len(replies) // 2)
        trees = ((len(tree["label"]), tree) for tree in data.trees(replies))
        for batch, by_label in _label_losses(module, data, index, trees):
            is_rejected = batch["label_task"] == 1
            tally.add("margin", index, (by_label[is_rejected].sum() - by_label[~is_rejected].sum()).item(), 0)
    return tally.totals()
