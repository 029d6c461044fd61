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
    """A segment is the end of a transcript, with one number to predict. `label_name` is what `preview` calls that."""

    renderer_class = TranscriptRenderer
    renderer: TranscriptRenderer
    label_name: ClassVar[str]

    def labelled(self, messages: Sequence[Message], label: float | None) -> tuple[int, Arrays]:
        """Return the segment for these messages, as `encode` yields it."""
        tokens = np.array(self.renderer.ending(messages), dtype=np.int32)
        return 1, {"tokens": tokens, "label": np.array([label], dtype=np.float32)}

    def labels(self, split: str) -> np.ndarray:
        """Return all of a split's labels."""
        return np.concatenate([segment.arrays["label"] for segment in self.all_segments(split)], dtype=float)

    def collate(self, segments: Sequence[Segment], epoch: int) -> Arrays:
        """Return the padded rows, and a `label` for each."""
        labels = np.concatenate([segment.arrays["label"] for segment in segments])
        return self.pad([segment.arrays["tokens"] for segment in segments]) | {"label": labels}

    def examples(self, index: int) -> Iterator[list[Span]]:
        """Yield each transcript, followed by its label."""
        for segment in self.segments["train"][index]:
            target = f"\n{self.label_name} {segment.arrays['label'][0]:.2f}"
            yield [(self.renderer.decode(segment.arrays["tokens"]), False), (target, True)]
