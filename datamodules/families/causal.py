"""What the families of causal language models share: a dialogue's examples become token trees."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import ClassVar, TypeVar

import numpy as np

from headway.core.errors import HeadwayError
from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.tree import Arrays, Example, build_tree, group_examples, join_trees
from headway.datamodules.corpus import Splits
from headway.datamodules.families.base import DialogueData, Span
from headway.datamodules.schema import SIDES, Dialogue, Role
from headway.datamodules.settings import CausalData
from headway.datamodules.text.targets import check_weights

SettingsT = TypeVar("SettingsT", bound=CausalData)


class CausalDialogueData(DialogueData[SettingsT]):
    """A segment is a token tree, and a micro-batch is one row of them. Without `token_tree`, it has no branch.

    Attributes:
        learnt_roles: The roles whose messages are targets.
        whole_chains: Whether examples that each continue the one before are read as one sequence, as any model can.
    """

    learnt_roles: ClassVar[tuple[Role, ...]] = ("assistant",)
    whole_chains = False

    def has_example(self, dialogue: Dialogue) -> bool:
        """Say whether the dialogue has anything for this family to learn."""
        raise NotImplementedError

    def usable(self, splits: Splits) -> Splits:
        """Return the dialogues that give at least one example, after refusing any weight but 0 and 1."""
        for dialogue in chain.from_iterable(splits.values()):
            check_weights(dialogue, self.learnt_roles)
        return {split: list(filter(self.has_example, dialogues)) for split, dialogues in splits.items()}

    @property
    def has_briefs(self) -> bool:
        """Whether any training dialogue has a brief."""
        return any(dialogue.brief(side) for dialogue in self.dialogues["train"] for side in SIDES)

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        """Yield the dialogue's examples, in the order in which they were said."""
        raise NotImplementedError

    def _is_long(self, length: int) -> bool:
        """Long examples share no micro-batch with short ones, whose positions they would change."""
        return self.long_from is not None and length > self.long_from

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        """Yield the dialogue's trees, each with its number of labels."""
        return ((len(tree["label"]), tree) for tree in self.trees(self.render(dialogue)))

    def trees(self, examples: Iterable[Example]) -> Iterator[Arrays]:
        """Yield examples as trees that each fit a micro-batch. Those that share the most must be neighbours."""
        by_kind: dict[bool, list[Example]] = {}
        for example in examples:
            if len(example.inputs) > self.max_positions:
                raise HeadwayError(
                    f"a turn of {len(example.target)} tokens, after {len(example.prompt)} of context, does not fit the "
                    f"model's {self.max_positions} positions. Shorten the turn or lower data.context_tokens"
                )
            by_kind.setdefault(self._is_long(len(example.inputs)), []).append(example)
        max_tokens = self.settings.batch_tokens if self.settings.token_tree else -1
        for of_one_kind in by_kind.values():
            yield from map(build_tree, group_examples(of_one_kind, max_tokens, self.whole_chains))

    def fits(self, segments: list[Segment]) -> bool:
        """Say whether these trees may lie side by side in one row."""
        if not self.settings.token_tree or sum(map(len, segments)) > self.settings.batch_tokens:
            return False
        first, last = (self._is_long(segments[index].arrays["depth"].max() + 1) for index in (0, -1))
        return first == last

    def collate(self, segments: Sequence[Segment], epoch: int) -> Arrays:
        """Join the trees into one row. A single sequence needs no more than its tokens and labels."""
        row = join_trees([segment.arrays for segment in segments])
        if not self.settings.token_tree:
            del row["subtree_end"], row["depth"]
        return row

    def _labels(self, split: str) -> np.ndarray:
        return np.concatenate([segment.arrays["label"] for segment in self.all_segments(split)])

    def baselines(self, split: str) -> dict[str, float]:
        """Return the loss and perplexity of a unigram model."""
        loss = self.unigram_loss(self._labels("train"), self._labels(split))
        return {"unigram_loss": loss, "unigram_perplexity": float(np.exp(loss))}

    def examples(self, index: int) -> Iterator[list[Span]]:
        """Yield each example as its prompt and its target."""
        for example in self.render(self.dialogues["train"][index]):
            yield [(self.renderer.decode(example.prompt), False), (self.renderer.decode(example.target), True)]
