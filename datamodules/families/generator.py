"""Both sides' turns, for the rollout generator."""

from collections.abc import Iterator, Sequence

from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import Example
from headway.datamodules.corpora import published, source_named
from headway.datamodules.corpus import Splits
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import OTHER_SIDE, SIDES, Dialogue, Message
from headway.datamodules.settings import GeneratorData
from headway.datamodules.text.rendering import Brief, SpeakerRenderer, brief_of
from headway.datamodules.text.targets import is_target, spoken_training_turns


class GeneratorDataModule(CausalDialogueData[GeneratorData]):
    """Each turn, of either side, is an example.

    A dialogue with briefs is learnt twice, as each side saw it: after that side's brief, and never the other's. Its
    own turns teach the model to speak by the brief, and the other's teach it what to expect of a partner whose brief
    it does not know, which is what rollouts need.
    """

    needs = "a user or assistant message that is not of weight 0"
    learnt_roles = ("user", "assistant")
    renderer_class = SpeakerRenderer
    renderer: SpeakerRenderer

    def has_example(self, dialogue: Dialogue) -> bool:
        """Say whether someone says something that may be learnt."""
        spoken = (message for message in dialogue.messages if message.role in self.learnt_roles)
        return any(message.content.strip() and is_target(message) for message in spoken)

    def usable(self, splits: Splits) -> Splits:
        """Return the dialogues that give an example. For training, a corpus that has variants gives all of them."""
        usable = super().usable(splits)
        name = self.corpus.manifest.get("corpus")
        variants_of = source_named(name).variants if name in published() else None
        if variants_of is None:
            return usable
        training = []
        for dialogue in usable["train"]:
            try:
                training += variants_of(dialogue)
            except HeadwayError as error:
                raise HeadwayError(f"{dialogue.origin}: {error}.") from None
        return usable | {"train": training}

    def count_left_out(self, everything: Splits, usable: Splits) -> dict[str, int]:
        """Return how many dialogues each split has lost. Variants do not make up for any."""
        return {split: sum(not self.has_example(d) for d in dialogues) for split, dialogues in everything.items()}

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        """Yield each turn after as much history as leaves it room, for each side's view of the dialogue."""
        spoken = spoken_training_turns(dialogue.messages)
        if self.settings.endings and is_target(spoken[-1]):
            spoken.append(Message(role=OTHER_SIDE[spoken[-1].role], content=""))
        for brief in dict.fromkeys(brief_of(side, dialogue.brief(side)) for side in SIDES):
            yield from self._examples(spoken, brief)

    def _examples(self, spoken: Sequence[Message], brief: Brief | None) -> Iterator[Example]:
        for index, turn in enumerate(spoken):
            if not is_target(turn):
                continue
            target = self.renderer.target(turn.content)
            room = max(1, self.max_positions + 1 - len(target))
            yield Example(self.renderer.prompt(spoken[:index], turn.role, room, brief), target)
