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
    """A segment is a passage of a transcript. Its tokens are masked anew in each epoch."""

    renderer_class = TranscriptRenderer
    renderer: TranscriptRenderer

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        """Yield each passage, with the number of its tokens to predict."""
        for tokens in self.renderer.passages(dialogue.messages):
            masked = max(1, round((len(tokens) - 2) * self.settings.mask_probability))
            yield masked, {"tokens": np.array(tokens, dtype=np.int32)}

    def corrupt(self, segment: Segment, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's input and the positions to predict. They depend on the segment, never on the process."""
        tokens = segment.arrays["tokens"].copy()
        generator = np.random.default_rng([self.seed, epoch, segment.dialogue, zlib.crc32(tokens.tobytes())])
        positions = 1 + generator.choice(len(tokens) - 2, segment.labels, replace=False)
        draw = generator.random(segment.labels)
        # This is BERT's rule: 80% are masked, 10% are replaced at random, and 10% are left as they are.
        changed = positions[draw < 0.9]
        tokens[changed] = generator.integers(len(self.tokenizer), size=len(changed))
        tokens[positions[draw < 0.8]] = self.tokenizer.mask_token_id
        return tokens, positions

    def collate(self, segments: Sequence[Segment], epoch: int) -> Arrays:
        """Return the corrupted rows, and the original token and flattened position of each label."""
        corrupted = [self.corrupt(segment, epoch) for segment in segments]
        batch = self.pad([tokens for tokens, _ in corrupted])
        width = batch["tokens"].shape[1]
        sources = []
        labels = []
        for row, (segment, (_, positions)) in enumerate(zip(segments, corrupted, strict=True)):
            sources.append(row * width + positions)
            labels.append(segment.arrays["tokens"][positions])
        return batch | {"label_source": np.concatenate(sources), "label": np.concatenate(labels)}

    def baselines(self, split: str) -> dict[str, float]:
        """Return a unigram model's loss on the masked tokens."""
        seen = np.concatenate([segment.arrays["tokens"][1:-1] for segment in self.all_segments("train")])
        masked = self.collate(self.all_segments(split), 0)["label"]
        return {"unigram_loss": self.unigram_loss(seen, masked)}

    def examples(self, index: int) -> Iterator[list[Span]]:
        """Yield each passage, with the tokens that the first epoch predicts marked."""
        for segment in self.segments["train"][index]:
            chosen = set(self.corrupt(segment, 0)[1])
            runs = groupby(enumerate(segment.arrays["tokens"]), key=lambda item: item[0] in chosen)
            yield [(self.renderer.decode([token for _, token in run]), trained) for trained, run in runs]
