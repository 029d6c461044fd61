"""Masked-language-model batches, for domain adaptation."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.families.base import DialogueData, Span
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import AdaptData
from headway.datamodules.text.rendering import TranscriptRenderer


class AdaptDataModule(DialogueData[AdaptData]):
    renderer_class = TranscriptRenderer

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        for tokens in self.renderer.passages(dialogue.messages):
            masked = max(1, round((len(tokens) - 2) * self.settings.mask_probability))
            yield masked, {"tokens": np.array(tokens, dtype=np.int32)}

    def corrupt(self, segment: Segment, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's input and the positions to predict. They depend on the segment, never on the process."""
        tokens = segment.arrays["tokens"].copy()
        generator = np.random.default_rng([self.seed, epoch, segment.dialogue, zlib.crc32(tokens.tobytes())])
        positions = 1 + generator.choice(len(tokens) - 2, segment.labels, replace=False)
        draw = generator.random(segment.labels)
        # BERT's rule: 80% are masked, 10% replaced at random, 10% left as they are.
        tokens[positions[draw < 0.9]] = generator.integers(len(self.tokenizer), size=(draw < 0.9).sum())
        tokens[positions[draw < 0.8]] = self.tokenizer.mask_token_id
        return tokens, positions

    def collate(self, segments: Sequence[Segment], epoch: int) -> Arrays:
        rows, positions = zip(*(self.corrupt(segment, epoch) for segment in segments), strict=True)
        batch = self.pad(rows)
        width = batch["tokens"].shape[1]
        batch["label_source"] = np.concatenate([row * width + chosen for row, chosen in enumerate(positions)])
        batch["label"] = np.concatenate([p.arrays["tokens"][at] for p, at in zip(segments, positions, strict=True)])
        return batch

    def baselines(self, split: str) -> dict[str, float]:
        seen = np.concatenate([segment.arrays["tokens"][1:-1] for segment in self.all_segments("train")])
        return {"unigram_loss": self.unigram_loss(seen, self.collate(self.all_segments(split), 0)["label"])}

    def examples(self, index: int) -> Iterator[list[Span]]:
        for segment in self.segments["train"][index]:
            chosen = set(self.corrupt(segment, 0)[1])
            runs = groupby(enumerate(segment.arrays["tokens"]), key=lambda item: item[0] in chosen)
            yield [(self.tokenizer.decode([token for _, token in run]), trained) for trained, run in runs]
