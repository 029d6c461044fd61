"""What the generator and the planner share: a dialogue's examples become token trees."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from headway.core.errors import HeadwayError
from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.tree import Arrays, Example, build_tree, group_examples, join_trees
from headway.datamodules.families.base import DialogueData, Span
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import CausalData

SettingsT = TypeVar("SettingsT", bound=CausalData)


class CausalDialogueData(DialogueData[SettingsT]):
    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        raise NotImplementedError

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        examples = list(self.render(dialogue))
        for example in examples:
            if len(example.inputs) > self.max_positions:
                raise HeadwayError(
                    f"a turn of {len(example.target)} tokens, after {len(example.prompt)} of context, does not fit the "
                    f"model's {self.max_positions} positions. Shorten the turn or lower data.context_tokens"
                )
        for group in group_examples(examples, self.settings.batch_tokens if self.settings.token_tree else -1):
            tree = build_tree(group)
            yield len(tree["label"]), tree

    def fits(self, segments: list[Segment]) -> bool:
        return self.settings.token_tree and sum(map(len, segments)) <= self.settings.batch_tokens

    def collate(self, segments: Sequence[Segment], epoch: int) -> Arrays:
        row = join_trees([segment.arrays for segment in segments])
        if not self.settings.token_tree:
            del row["subtree_end"], row["depth"]
        return row

    def baselines(self, split: str) -> dict[str, float]:
        seen, actual = (
            np.concatenate([p.arrays["label"] for p in self.all_segments(name)]) for name in ("train", split)
        )
        loss = self.unigram_loss(seen, actual)
        return {"unigram_loss": loss, "unigram_perplexity": float(np.exp(loss))}

    def examples(self, index: int) -> Iterator[list[Span]]:
        for example in self.render(self.dialogues["train"][index]):
            yield [(self.tokenizer.decode(example.prompt), False), (self.tokenizer.decode(example.target), True)]
