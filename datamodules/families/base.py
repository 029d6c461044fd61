"""What every family's data module shares: dialogues in, global optimiser steps out."""

import hashlib
import logging
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from headway.core.errors import HeadwayError
from headway.core.progress_bars import progress_bar
from headway.datamodules.batching.segments import Segment, cached
from headway.datamodules.batching.steps import MicroBatch, Step, balance, pack
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpus import SPLITS, Corpus, Splits
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import DataSettings

log = logging.getLogger(__name__)
SettingsT = TypeVar("SettingsT", bound=DataSettings)
Span = tuple[str, bool]  # text, and whether it is trained on


class DialogueData(LightningDataModule, Generic[SettingsT]):
    """A Lightning batch here is a whole optimiser step.

    Every process works out the same steps from the seed and takes its share, so the number of processes changes
    neither which dialogues share a step nor how often one is counted.
    """

    renderer_class: ClassVar[Any]
    needs: ClassVar[str] = "text"  # what a dialogue must have to be used

    def __init__(self, settings: SettingsT, tokenizer: Any, max_positions: int, seed: int = 0) -> None:
        super().__init__()
        self.settings, self.tokenizer, self.max_positions, self.seed = settings, tokenizer, max_positions, seed
        self.context_tokens = min(settings.context_tokens, max_positions)
        self.renderer = self.renderer_class(tokenizer, self.context_tokens)
        self.corpus = Corpus(settings.path)
        self.dialogues: Splits = {}
        self.left_out: dict[str, int] = {}
        self.segments: dict[str, list[list[Segment]]] = {}  # by split and dialogue

    def usable(self, splits: Splits) -> Splits:
        """The dialogues that have what this family needs."""
        return splits

    def count_left_out(self, everything: Splits, usable: Splits) -> dict[str, int]:
        return {split: len(everything[split]) - len(usable[split]) for split in SPLITS}

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        """Yield the dialogue's segments, each as its number of labels and its arrays."""
        raise NotImplementedError

    def collate(self, segments: Sequence[Segment], epoch: int) -> Arrays:
        raise NotImplementedError

    def baselines(self, split: str) -> dict[str, float]:
        """What a trivial predictor, fitted on the training split, scores on `split`."""
        raise NotImplementedError

    def examples(self, index: int) -> Iterator[list[Span]]:
        """A training dialogue's examples, as the model sees them."""
        raise NotImplementedError

    def fits(self, segments: list[Segment]) -> bool:
        """Whether these segments, longest first, may share a padded batch."""
        return len(segments) * len(segments[0]) <= self.settings.batch_tokens

    def pad(self, rows: Sequence[np.ndarray]) -> Arrays:
        mask = np.arange(max(map(len, rows))) < np.array([[len(row)] for row in rows])
        tokens = np.full(mask.shape, self.tokenizer.pad_token_id)
        tokens[mask] = np.concatenate(rows)
        return {"tokens": tokens, "mask": mask}

    def setup(self, stage: str = "fit") -> None:
        if self.segments:
            return
        everything = self.corpus.read()
        usable = self.usable(everything)
        if not usable["train"]:
            raise HeadwayError(
                f"{self.corpus.file('train')}: no dialogue has {self.needs}, so there is nothing to learn."
            )
        inputs = self._cache_inputs()
        self.left_out = self.count_left_out(everything, usable)
        for split in SPLITS:
            if self.left_out[split]:
                log.info("%s: left out %d dialogues without %s.", split, self.left_out[split], self.needs)
            self.dialogues[split] = self.settings.subset(split, usable[split])
            by_dialogue = defaultdict(list)
            for segment in cached([split, inputs], partial(self._encode_split, split)):
                by_dialogue[segment.dialogue].append(segment)
            self.segments[split] = list(by_dialogue.values())

    def _cache_inputs(self) -> list[Any]:
        vocabulary = hashlib.sha256(self.tokenizer.backend_tokenizer.to_str().encode()).hexdigest()
        tokenizer = [vocabulary, self.tokenizer.chat_template, self.tokenizer.special_tokens_map]
        settings = self.settings.model_dump(exclude={"path", "batch_size"})
        return [
            type(self).__name__,
            self.corpus.checksums(),
            self.corpus.manifest,
            settings,
            tokenizer,
            self.max_positions,
        ]

    def _encode_split(self, split: str) -> list[Segment]:
        segments = []
        for index, dialogue in enumerate(progress_bar(self.dialogues[split], desc=f"tokenising {split}")):
            try:
                segments += [Segment(index, labels, arrays) for labels, arrays in self.encode(dialogue)]
            except HeadwayError as error:
                raise HeadwayError(f"{dialogue.origin}: {error}.") from None
        return segments

    def all_segments(self, split: str) -> list[Segment]:
        return [segment for segments in self.segments[split] for segment in segments]

    def unigram_loss(self, seen: np.ndarray, predicted: np.ndarray) -> float:
        counts = np.bincount(seen, minlength=len(self.tokenizer)) + 1.0
        return float(-np.log(counts[predicted] / counts.sum()).mean())

    def step(self, segments: Sequence[Segment], epoch: int = 0, rank: int = 0, processes: int = 1) -> Step:
        shares = [pack(share, self.fits) for share in balance(segments, processes)]
        # Sharded models hang unless every process makes the same number of passes.
        fillers = [[min(segments, key=len)]] * (max(map(len, shares)) - len(shares[rank]))
        batches = [
            MicroBatch(
                {name: _tensor(array) for name, array in self.collate(group, epoch).items()}, index < len(fillers)
            )
            for index, group in enumerate(fillers + shares[rank])
        ]
        return Step(batches, labels=sum(segment.labels for segment in segments), tokens=sum(map(len, segments)))

    def train_dataloader(self) -> "StepLoader":
        return StepLoader(self, "train")

    def val_dataloader(self) -> "StepLoader":
        return StepLoader(self, "validation")

    def test_dataloader(self) -> "StepLoader":
        return StepLoader(self, "test")


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.int64) if array.dtype.kind == "i" else array)


class StepLoader:
    """A split's steps. Training order follows from the seed and the trainer's step, so resuming needs no state."""

    def __init__(self, data: DialogueData[Any], split: str) -> None:
        self.data, self.split = data, split

    def __len__(self) -> int:
        return -(-len(self.data.segments[self.split]) // self.data.settings.batch_size)

    def __iter__(self) -> Iterator[Step]:
        data, trainer, size = self.data, self.data.trainer, self.data.settings.batch_size
        rank, processes = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        dialogues = data.segments[self.split]
        epoch = first = 0
        if self.split == "train":
            if trainer:
                epoch, first = divmod(trainer.global_step, int(trainer.num_training_batches))
            dialogues = random.Random(f"{data.seed} {epoch}").sample(dialogues, len(dialogues))
        for start in range(first * size, len(dialogues), size):
            yield data.step(
                [segment for segments in dialogues[start : start + size] for segment in segments],
                epoch,
                rank,
                processes,
            )
