"""Analysis, plan and reply examples, for the planner and responder."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from headway.datamodules.batching.tree import Example
from headway.datamodules.corpus import Splits
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import ActName, Dialogue, Message, Plan, turns
from headway.datamodules.settings import PlannerData
from headway.datamodules.text.prompts import TASKS, Prompt, demonstrations
from headway.datamodules.text.rendering import TEMPLATE_OPTIONS, ChatRenderer


@dataclass(frozen=True)
class PlanProbe:
    """A prompt to generate a plan for, and the plan that the corpus has there."""

    prompt: list[int]
    plan: Plan


def _plans(dialogue: Dialogue) -> list[Plan]:
    return [turn.plan for turn in turns(dialogue.messages) if turn.role == "assistant" and turn.plan]


class PlannerDataModule(CausalDialogueData[PlannerData]):
    needs = "an assistant turn with a plan (or any, with --data.plans false)"
    renderer_class = ChatRenderer

    def usable(self, splits: Splits) -> Splits:
        return {split: [d for d in group if next(self._demonstrations(d), None)] for split, group in splits.items()}

    def _demonstrations(self, dialogue: Dialogue) -> Iterator[tuple[Prompt, str, Message]]:
        return demonstrations(dialogue, self.settings.goal, self.settings.plans)

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        for prompt, answer, _ in self._demonstrations(dialogue):
            yield Example(self.renderer.prompt(prompt)[1], self.renderer.target(answer), TASKS.index(prompt.task))

    def prompt_completions(self) -> Iterator[dict[str, Any]]:
        """The training examples in TRL's conversational prompt-completion format."""
        options = {name: value for name, value in TEMPLATE_OPTIONS.items() if name in self.tokenizer.chat_template}
        for dialogue in self.dialogues["train"]:
            for prompt, answer, _ in self._demonstrations(dialogue):
                completion = [{"role": "assistant", "content": self.renderer.defuse(answer)}]
                record = {"prompt": self.renderer.prompt(prompt)[0], "completion": completion}
                yield record | ({"chat_template_kwargs": options} if options else {})

    def probes(self, split: str) -> list[PlanProbe]:
        """A fixed sample of the split's planned turns, longest prompt first."""
        candidates = [
            (prompt, turn.plan)
            for dialogue in self.dialogues[split]
            for prompt, _, turn in self._demonstrations(dialogue)
            if prompt.task == "plan" and turn.plan
        ]
        chosen = random.Random(0).sample(candidates, min(len(candidates), self.settings.generated_plans))
        probes = [PlanProbe(self.renderer.prompt(prompt)[1], plan) for prompt, plan in chosen]
        return sorted(probes, key=lambda probe: -len(probe.prompt))

    def most_frequent_act(self) -> ActName:
        plans = (plan for dialogue in self.dialogues["train"] for plan in _plans(dialogue))
        return Counter(name for plan in plans for name in sorted({act.act for act in plan.acts})).most_common(1)[0][0]
