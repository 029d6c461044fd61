"""Analysis, plan and reply examples, for the planner and responder."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from headway.datamodules.batching.tree import Example
from headway.datamodules.corpus import Splits
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import ActName, Dialogue, Message, Plan, turns
from headway.datamodules.settings import PlannerData
from headway.datamodules.text.chat_format import TEMPLATE_OPTIONS
from headway.datamodules.text.prompts import TASKS, Prompt, demonstrations
from headway.datamodules.text.rendering import ChatRenderer


@dataclass(frozen=True)
class PlanProbe:
    """A prompt to generate a plan for, the plan that the corpus has there, and the index of its dialogue."""

    prompt: list[int]
    plan: Plan
    dialogue: int


class PlannerDataModule(CausalDialogueData[PlannerData]):
    """Each step of each assistant turn is an example, in the model's own chat template."""

    needs = "an assistant turn with a plan (or any, with --data.plans false)"
    renderer_class = ChatRenderer
    renderer: ChatRenderer

    def _demonstrations(self, dialogue: Dialogue) -> Iterator[tuple[Prompt, str, Message]]:
        return demonstrations(dialogue, self.settings.goal, self.settings.plans)

    def _has_example(self, dialogue: Dialogue) -> bool:
        return next(self._demonstrations(dialogue), None) is not None

    def usable(self, splits: Splits) -> Splits:
        """Return the dialogues that give at least one example."""
        return {split: list(filter(self._has_example, dialogues)) for split, dialogues in splits.items()}

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        """Yield each step of each turn."""
        for prompt, answer, _ in self._demonstrations(dialogue):
            _, tokens = self.renderer.prompt(prompt)
            yield Example(tokens, self.renderer.target(answer), TASKS.index(prompt.task))

    def prompt_completions(self) -> Iterator[dict[str, object]]:
        """Yield the training examples in TRL's conversational prompt-completion format."""
        options = {name: value for name, value in TEMPLATE_OPTIONS.items() if name in self.tokenizer.chat_template}
        for dialogue in self.dialogues["train"]:
            for prompt, answer, _ in self._demonstrations(dialogue):
                chat, _ = self.renderer.prompt(prompt)
                completion = [{"role": "assistant", "content": self.renderer.defuse(answer)}]
                record: dict[str, object] = {"prompt": chat, "completion": completion}
                if options:
                    record["chat_template_kwargs"] = options
                yield record

    def probes(self, split: str) -> list[PlanProbe]:
        """Return a fixed sample of the split's planned turns, the longest prompt first."""
        candidates = []
        for index, dialogue in enumerate(self.dialogues[split]):
            for prompt, _, turn in self._demonstrations(dialogue):
                if prompt.task == "plan" and turn.plan:
                    candidates.append((prompt, turn.plan, index))
        chosen = random.Random(0).sample(candidates, min(len(candidates), self.settings.generated_plans))
        probes = [PlanProbe(self.renderer.prompt(prompt)[1], plan, index) for prompt, plan, index in chosen]
        return sorted(probes, key=lambda probe: -len(probe.prompt))

    def most_frequent_act(self) -> ActName:
        """Return the act that the most training plans hold."""
        counts: Counter[ActName] = Counter()
        for dialogue in self.dialogues["train"]:
            for turn in turns(dialogue.messages):
                if turn.role == "assistant" and turn.plan:
                    counts.update(sorted({act.act for act in turn.plan.acts}))  # The order breaks ties.
        return counts.most_common(1)[0][0]
