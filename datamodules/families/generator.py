"""Both sides' turns, for the rollout generator."""

from collections.abc import Iterator

from headway.datamodules.batching.tree import Example
from headway.datamodules.corpus import Splits
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import Dialogue, spoken_turns
from headway.datamodules.settings import CausalData
from headway.datamodules.text.rendering import SpeakerRenderer


def _has_speech(dialogue: Dialogue) -> bool:
    return any(message.role != "system" and message.content.strip() for message in dialogue.messages)


class GeneratorDataModule(CausalDialogueData[CausalData]):
    """Each turn, of either side, is an example."""

    needs = "a user or assistant message"
    renderer_class = SpeakerRenderer
    renderer: SpeakerRenderer

    def usable(self, splits: Splits) -> Splits:
        """Return the dialogues in which someone speaks."""
        return {split: list(filter(_has_speech, dialogues)) for split, dialogues in splits.items()}

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        """Yield each turn after as much history as leaves it room."""
        spoken = spoken_turns(dialogue.messages)
        for index, turn in enumerate(spoken):
            target = self.renderer.target(turn.content)
            room = max(1, self.max_positions + 1 - len(target))
            yield Example(self.renderer.prompt(spoken[:index], turn.role, at_most=room), target)
