"""What the families with one label a dialogue share."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from headway.datamodules.base import DialogueData, SettingsT, Span
from headway.datamodules.pieces import Piece
from headway.datamodules.rendering import TranscriptRenderer
from headway.datamodules.schema import Message
from headway.datamodules.tree import Arrays


class LabelledDialogueData(DialogueData[SettingsT]):
    renderer_class = TranscriptRenderer
    label_name: ClassVar[str]

    def labelled(self, messages: Sequence[Message], label: float | None) -> tuple[int, Arrays]:
        tokens = np.array(self.renderer.ending(messages), dtype=np.int32)
        return 1, {"tokens": tokens, "label": np.array([label], dtype=np.float32)}

    def labels(self, split: str) -> np.ndarray:
        return np.concatenate([piece.arrays["label"] for piece in self.all_pieces(split)], dtype=float)

    def collate(self, pieces: Sequence[Piece], epoch: int) -> Arrays:
        labels = np.concatenate([piece.arrays["label"] for piece in pieces])
        return {**self.pad([piece.arrays["tokens"] for piece in pieces]), "label": labels}

    def examples(self, index: int) -> Iterator[list[Span]]:
        for piece in self.pieces["train"][index]:
            target = f"\n{self.label_name} {piece.arrays['label'][0]:.2f}"
            yield [(self.tokenizer.decode(piece.arrays["tokens"]), False), (target, True)]
