"""What the families with one label a dialogue share."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.families.base import DialogueData, SettingsT, Span
from headway.datamodules.schema import Message
from headway.datamodules.text.rendering import TranscriptRenderer


class LabelledDialogueData(DialogueData[SettingsT]):
    renderer_class = TranscriptRenderer
    label_name: ClassVar[str]

    def labelled(self, messages: Sequence[Message], label: float | None) -> tuple[int, Arrays]:
        tokens = np.array(self.renderer.ending(messages), dtype=np.int32)
        return 1, {"tokens": tokens, "label": np.array([label], dtype=np.float32)}

    def labels(self, split: str) -> np.ndarray:
        return np.concatenate([segment.arrays["label"] for segment in self.all_segments(split)], dtype=float)

    def collate(self, segments: Sequence[Segment], epoch: int) -> Arrays:
        labels = np.concatenate([segment.arrays["label"] for segment in segments])
        return {**self.pad([segment.arrays["tokens"] for segment in segments]), "label": labels}

    def examples(self, index: int) -> Iterator[list[Span]]:
        for segment in self.segments["train"][index]:
            target = f"\n{self.label_name} {segment.arrays['label'][0]:.2f}"
            yield [(self.tokenizer.decode(segment.arrays["tokens"]), False), (target, True)]
