"""What every family's data module shares: dialogues go in, and optimiser steps come out."""

import hashlib
import inspect
import logging
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from headway.core.errors import HeadwayError
from headway.core.files import sha256
from headway.core.progress_bars import progress_bar
from headway.datamodules.batching.segments import Segment, cached
from headway.datamodules.batching.steps import MicroBatch, Step, balance, pack, padded
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpus import SPLITS, Corpus, Splits
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import DataSettings
from headway.datamodules.text.rendering import Renderer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

log = logging.getLogger(__name__)
SettingsT = TypeVar("SettingsT", bound=DataSettings)
Span = tuple[str, bool]  # A text, and whether it is trained on.


class DialogueData(LightningDataModule, Generic[SettingsT]):
    """A corpus as optimiser steps. A Lightning batch here is a whole step.

    Every process works out the same steps from the seed and takes its share, so the number of processes changes
    neither which dialogues share a step nor how often one is counted.

    Args:
        max_positions: How many tokens the model can read.
        long_from: The length past which the model reads a whole micro-batch differently, if there is one.

    Attributes:
        needs: What a dialogue must have to be used, as an error should name it.
        dialogues: Those in use, by split.
        left_out: How many of each split's dialogues lack what the family needs.
        segments: Each dialogue's segments, by split.
    """

    renderer_class: ClassVar[type[Renderer]]
    needs: ClassVar[str] = "text"

    def __init__(
        self,
        settings: SettingsT,
        tokenizer: "PreTrainedTokenizerFast",
        max_positions: int,
        seed: int = 0,
        long_from: int | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.tokenizer = tokenizer
        self.max_positions = max_positions
        self.seed = seed
        self.long_from = long_from
        self.context_tokens = min(settings.context_tokens, max_positions)
        self.renderer = self.renderer_class(tokenizer, self.context_tokens)
        self.dialogues: Splits = {}
        self.left_out: dict[str, int] = {}
        self.segments: dict[str, list[list[Segment]]] = {}

    @cached_property
    def corpus(self) -> Corpus:
        """The corpus that the settings name."""
        return Corpus(self.settings.path)

    # A family overrides these.

    def usable(self, splits: Splits) -> Splits:
        """Return the dialogues that have what this family needs."""
        return splits

    def count_left_out(self, everything: Splits, usable: Splits) -> dict[str, int]:
        """Return how many dialogues each split has lost."""
        return {split: len(everything[split]) - len(usable[split]) for split in SPLITS}

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        """Yield the dialogue's segments, each as its number of labels and its arrays."""
        raise NotImplementedError

    def collate(self, segments: Sequence[Segment], epoch: int) -> Arrays:
        """Return the arrays of the micro-batch that holds these segments."""
        raise NotImplementedError

    def baselines(self, split: str) -> dict[str, float]:
        """Return what a trivial predictor, fitted on the training split, scores on `split`."""
        raise NotImplementedError

    def examples(self, index: int) -> Iterator[list[Span]]:
        """Yield a training dialogue's examples, as the model sees them."""
        raise NotImplementedError

    def fits(self, segments: list[Segment]) -> bool:
        """Say whether these segments, longest first, may share a micro-batch."""
        return len(segments) * len(segments[0]) <= self.settings.batch_tokens

    def close(self) -> None:
        """Release whatever it holds open."""

    # What the families use.

    def pad(self, rows: Sequence[np.ndarray]) -> Arrays:
        """Return an encoder's `tokens` and `mask`, both [row, token]."""
        tokens, mask = padded(rows, self.tokenizer.pad_token_id)
        return {"tokens": tokens, "mask": mask}

    def all_segments(self, split: str) -> list[Segment]:
        """Return the segments of all of a split's dialogues."""
        return list(chain.from_iterable(self.segments[split]))

    def unigram_loss(self, seen: np.ndarray, predicted: np.ndarray) -> float:
        """Return the cross-entropy of tokens under the frequencies of `seen`, with one added to each count."""
        counts = np.bincount(seen, minlength=len(self.tokenizer)) + 1.0
        return float(-np.log(counts[predicted] / counts.sum()).mean())

    # Tokenising.

    def setup(self, stage: str = "fit") -> None:
        """Read and tokenise the corpus, unless that is done."""
        if self.segments:
            return
        everything = self.corpus.read()
        usable = self.usable(everything)
        if not usable["train"]:
            file = self.corpus.file("train")
            raise HeadwayError(f"{file}: no dialogue has {self.needs}, so there is nothing to learn.")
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

    def _cache_inputs(self) -> list[object]:
        """Return all that the tokens depend on."""
        vocabulary = hashlib.sha256(self.tokenizer.backend_tokenizer.to_str().encode()).hexdigest()
        return [
            type(self).__name__,
            sha256(Path(inspect.getfile(self.encode))),  # A family's own file may lie outside this package.
            self.corpus.checksums(),
            self.corpus.manifest,
            self.settings.model_dump(exclude={"path", "batch_size"}),
            [vocabulary, self.tokenizer.chat_template, self.tokenizer.special_tokens_map],
            self.max_positions,
            self.long_from,
        ]

    def _encode_split(self, split: str) -> list[Segment]:
        segments = []
        for index, dialogue in enumerate(progress_bar(self.dialogues[split], desc=f"tokenising {split}")):
            try:
                segments += [Segment(index, labels, arrays) for labels, arrays in self.encode(dialogue)]
            except HeadwayError as error:
                raise HeadwayError(f"{dialogue.origin}: {error}.") from None
        return segments

    # Steps.

    def size(self, split: str) -> int:
        """Return how many dialogues a split has."""
        return len(self.segments[split])

    def load(self, split: str, indices: list[int], epoch: int) -> Step:
        """Return this process's share of the step over these dialogues of a split."""
        segments = [segment for index in indices for segment in self.segments[split][index]]
        trainer = self.trainer
        return self.step(segments, epoch, trainer.global_rank if trainer else 0, trainer.world_size if trainer else 1)

    def step(self, segments: Sequence[Segment], epoch: int = 0, rank: int = 0, processes: int = 1) -> Step:
        """Return one process's share of the optimiser step over these segments."""
        shares = [pack(share, self.fits) for share in balance(segments, processes)]

        def micro_batch(group: Sequence[Segment], filler: bool) -> MicroBatch:
            return MicroBatch({name: _tensor(array) for name, array in self.collate(group, epoch).items()}, filler)

        # Sharded models hang unless every process makes the same number of passes.
        missing = max(map(len, shares)) - len(shares[rank])
        batches = [micro_batch([min(segments, key=len)], filler=True) for _ in range(missing)]
        batches += [micro_batch(group, filler=False) for group in shares[rank]]
        return Step(batches, labels=sum(segment.labels for segment in segments), tokens=sum(map(len, segments)))

    def train_dataloader(self) -> "StepLoader":
        """Return the training steps."""
        return StepLoader(self, "train")

    def val_dataloader(self) -> "StepLoader":
        """Return the validation steps."""
        return StepLoader(self, "validation")

    def test_dataloader(self) -> "StepLoader":
        """Return the test steps."""
        return StepLoader(self, "test")


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.int64) if array.dtype.kind == "i" else array)


class StepLoader:
    """A split's steps. Training order follows from the seed and the trainer's step, so resuming needs no state."""

    def __init__(self, data: DialogueData[Any], split: str) -> None:
        self.data = data
        self.split = split

    def __len__(self) -> int:
        return -(-self.data.size(self.split) // self.data.settings.batch_size)

    def __iter__(self) -> Iterator[Step]:
        trainer = self.data.trainer
        dialogues = list(range(self.data.size(self.split)))
        epoch = steps_done = 0
        if self.split == "train":
            if trainer:
                epoch, steps_done = divmod(trainer.global_step, int(trainer.num_training_batches))
            dialogues = random.Random(f"{self.data.seed} {epoch}").sample(dialogues, len(dialogues))
        size = self.data.settings.batch_size
        for start in range(steps_done * size, len(dialogues), size):
            yield self.data.load(self.split, dialogues[start : start + size], epoch)
