"""Pairs of a chosen and a rejected reply. A dialogue's pairs share its history in one token tree."""

import math
from collections.abc import Iterator

from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.tree import Arrays, Example, build_tree
from headway.datamodules.corpus import Splits
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import Dialogue, spoken_turns
from headway.datamodules.settings import PreferenceData
from headway.datamodules.text.rendering import SpeakerRenderer


class PreferenceDataModule(CausalDialogueData[PreferenceData]):
    needs = 'a reply with a "rejected" one (`headway selfplay` writes them)'
    renderer_class = SpeakerRenderer

    def usable(self, splits: Splits) -> Splits:
        return {
            name: [d for d in split if any(t.rejected for t in spoken_turns(d.messages))]
            for name, split in splits.items()
        }

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        """Each chosen reply, then its rejected one."""
        spoken = spoken_turns(dialogue.messages)
        for index, turn in enumerate(spoken):
            if turn.rejected:
                targets = [
                    self.renderer.target(text)[: self.max_positions - 1] for text in (turn.content, turn.rejected)
                ]
                prompt = self.renderer.prompt(
                    spoken[:index], turn.role, self.max_positions + 1 - max(map(len, targets))
                )
                yield from (Example(prompt, target) for target in targets)

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        examples = list(self.render(dialogue))
        size = 2 * self.settings.pairs_in_a_pass
        for start in range(0, len(examples), size):
            group = [Example(e.prompt, e.target, number) for number, e in enumerate(examples[start : start + size])]
            yield len(group) // 2, build_tree(group)

    def fits(self, segments: list[Segment]) -> bool:
        return False  # a tree's labels number its own pairs

    def baselines(self, split: str) -> dict[str, float]:
        return {"indifferent_loss": math.log(2), "indifferent_accuracy": 0.5}
