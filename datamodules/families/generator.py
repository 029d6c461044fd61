"""Both sides' turns, for the rollout generator."""

from collections.abc import Iterator

from headway.datamodules.batching.tree import Example
from headway.datamodules.corpus import Splits
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import Dialogue, spoken_turns
from headway.datamodules.settings import CausalData
from headway.datamodules.text.rendering import SpeakerRenderer


class GeneratorDataModule(CausalDialogueData[CausalData]):
    needs = "a user or assistant message"
    renderer_class = SpeakerRenderer

    def usable(self, splits: Splits) -> Splits:
        def speaks(dialogue: Dialogue) -> bool:
            return any(message.role != "system" and message.content.strip() for message in dialogue.messages)

        return {split: list(filter(speaks, dialogues)) for split, dialogues in splits.items()}

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        spoken = spoken_turns(dialogue.messages)
        for index, turn in enumerate(spoken):
            target = self.renderer.target(turn.content)
            room = max(1, self.max_positions + 1 - len(target))
            yield Example(self.renderer.prompt(spoken[:index], turn.role, at_most=room), target)
