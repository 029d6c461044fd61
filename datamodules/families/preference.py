"""Pairs of a chosen and a rejected reply. A dialogue's pairs share its history in one token tree."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.steps import padded
from headway.datamodules.batching.tree import Arrays, Example, build_tree, leaf_paths
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import Dialogue, Side
from headway.datamodules.settings import PreferenceData
from headway.datamodules.text.rendering import SpeakerRenderer, brief_of
from headway.datamodules.text.targets import is_target, spoken_training_turns


def _as_plain_rows(tree: Arrays) -> Arrays:
    """Give each path of a tree a row of its own, padded on the right, for a model that cannot read trees."""
    paths = leaf_paths(tree["subtree_end"])
    tokens, _ = padded([tree["tokens"][path] for path in paths], 0)
    places = np.empty_like(tree["tokens"])
    for row, path in enumerate(paths):
        places[path] = row * tokens.shape[1] + np.arange(len(path))
    labels = {name: tree[name] for name in ("label", "label_task", "replies")}
    return {"tokens": tokens, "label_source": places[tree["label_source"]], **labels}


class PreferenceDataModule(CausalDialogueData[PreferenceData]):
    """A segment is some of one dialogue's pairs, and is a micro-batch by itself. Each pair is one label."""

    needs = 'a reply with a "rejected" one (`headway selfplay` writes them)'
    renderer_class = SpeakerRenderer
    renderer: SpeakerRenderer

    def has_example(self, dialogue: Dialogue) -> bool:
        """Say whether the dialogue has a pair. A reply of weight 0 is not chosen, so it makes none."""
        return any(turn.rejected and is_target(turn) for turn in spoken_training_turns(dialogue.messages))

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        """Yield each chosen reply, then its rejected one."""
        spoken = spoken_training_turns(dialogue.messages)
        for index, turn in enumerate(spoken):
            if not (turn.rejected and is_target(turn)):
                continue
            targets = [self.renderer.target(text)[: self.max_positions - 1] for text in (turn.content, turn.rejected)]
            room = self.max_positions + 1 - max(map(len, targets))
            side: Side = "user" if turn.role == "user" else "assistant"
            prompt = self.renderer.prompt(spoken[:index], side, room, brief_of(side, dialogue.brief(side)))
            for target in targets:
                yield Example(prompt, target)

    def encode(self, dialogue: Dialogue) -> Iterator[tuple[int, Arrays]]:
        """Yield trees in which `label_task` numbers the replies, and `replies` lists those numbers."""
        examples = list(self.render(dialogue))
        size = 2 * self.settings.pairs_in_a_pass
        for start in range(0, len(examples), size):
            replies = enumerate(examples[start : start + size])
            group = [Example(example.prompt, example.target, number) for number, example in replies]
            yield len(group) // 2, build_tree(group) | {"replies": np.arange(len(group))}

    def fits(self, segments: list[Segment]) -> bool:
        """Say no, since a tree's labels number its own replies."""
        return False

    def collate(self, segments: Sequence[Segment], epoch: int) -> Arrays:
        """Return the one segment, as a tree or as plain rows."""
        (segment,) = segments
        return segment.arrays if self.settings.token_tree else _as_plain_rows(segment.arrays)

    def baselines(self, split: str) -> dict[str, float]:
        """Return the scores of a model that has no preference."""
        return {"indifferent_loss": math.log(2), "indifferent_accuracy": 0.5}
