"""Both sides' turns, for the rollout generator."""

from collections.abc import Iterator

from headway.datamodules.batching.tree import Example
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import CausalData
from headway.datamodules.text.rendering import SpeakerRenderer
from headway.datamodules.text.targets import is_target, spoken_training_turns


class GeneratorDataModule(CausalDialogueData[CausalData]):
    """Each turn, of either side, is an example."""

    needs = "a user or assistant message that is not of weight 0"
    learnt_roles = ("user", "assistant")
    renderer_class = SpeakerRenderer
    renderer: SpeakerRenderer

    def has_example(self, dialogue: Dialogue) -> bool:
        """Say whether someone says something that may be learnt."""
        spoken = (message for message in dialogue.messages if message.role in self.learnt_roles)
        return any(message.content.strip() and is_target(message) for message in spoken)

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        """Yield each turn after as much history as leaves it room."""
        spoken = spoken_training_turns(dialogue.messages)
        for index, turn in enumerate(spoken):
            if not is_target(turn):
                continue
            target = self.renderer.target(turn.content)
            room = max(1, self.max_positions + 1 - len(target))
            yield Example(self.renderer.prompt(spoken[:index], turn.role, at_most=room), target)
