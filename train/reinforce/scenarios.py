"""An environment's scenarios as steps, and the turns that were played in them as token trees."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headway.agents.environments.loop import Scenario
from headway.core.processes import on_each
from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.steps import Step
from headway.datamodules.batching.tree import Example
from headway.datamodules.corpus import SPLITS
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.text.rendering import Renderer
from headway.train.reinforce.arena import Arena
from headway.train.reinforce.credit import Credit
from headway.train.reinforce.settings import MethodSettings, ScenarioSettings, TrainingEnvironment


@dataclass
class PlannedStep(Step):
    """A step whose dialogues are still to be played. Its micro-batches are filled in once they have been.

    Attributes:
        indices: Its scenarios' places in their split, for all the processes.
    """

    indices: list[int]


class ScenarioData(CausalDialogueData[ScenarioSettings]):
    """An epoch is one pass over the training scenarios. The other splits have an entry for each dialogue to play.

    Attributes:
        arena: The environment and the partners.
        method: How dialogues are drawn and learned from.
        scenarios: Those in use, by split.
    """

    renderer_class = Renderer

    def __init__(self, *arguments: Any, env: TrainingEnvironment, method: MethodSettings, start: str) -> None:
        super().__init__(*arguments)
        self.arena = Arena(env, start)
        self.method = method
        self.scenarios: dict[str, list[Scenario]] = {}
        self.segments = {split: [] for split in SPLITS}

    def setup(self, stage: str = "fit") -> None:
        """Read the scenarios, unless that is done."""
        if not self.scenarios:
            on_each(self._read_scenarios)

    def _read_scenarios(self) -> None:
        for split in SPLITS:
            scenarios = self.settings.subset(split, self.arena.scenarios(split))
            if scenarios and split != "train":  # Each is played as often as every other.
                scenarios *= (self.settings.max_eval_dialogues or len(scenarios)) // len(scenarios)
            self.scenarios[split] = scenarios

    def size(self, split: str) -> int:
        """Return how many entries a split has."""
        return len(self.scenarios[split])

    def load(self, split: str, indices: list[int], epoch: int) -> PlannedStep:
        """Return the step over these scenarios. A training step that they do not fill takes others at random."""
        if split == "train":
            missing = self.settings.batch_size - len(indices)
            indices = indices + random.Random(f"{self.seed} {epoch} fill").choices(range(self.size(split)), k=missing)
        return PlannedStep([], 0, 0, indices)

    def segments_of(self, credits: Sequence[Credit]) -> list[Segment]:
        """Lay turns out as trees. A label's advantage and its KL weight are in proportion to its turn's weight."""
        examples = [Example(credit.sample.prompt, credit.sample.tokens, index) for index, credit in enumerate(credits)]
        examples.sort(key=lambda example: example.inputs.tobytes())  # Those that share the most become neighbours.
        weights = np.array([credit.weight for credit in credits], np.float32)
        advantages = np.array([credit.advantage for credit in credits], np.float32)
        segments = []
        for tree in self.trees(examples):
            turn = tree["label_task"]
            tree["label_is_first"] = np.diff(turn, prepend=-1) != 0
            tree["label_advantage"] = (weights * advantages)[turn]
            tree["label_kl_weight"] = weights[turn]
            segments.append(Segment(0, len(turn), tree))
        return segments

    def close(self) -> None:
        """Close the environment."""
        self.arena.close()
