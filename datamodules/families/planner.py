"""Analysis, plan and reply examples, for the planner and responder."""

import logging
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import Example
from headway.datamodules.corpus import Splits
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import ActName, Dialogue, Message, Plan, turns
from headway.datamodules.settings import PlannerData
from headway.datamodules.text.chat_format import THINKING_OPTION, ChatFormat
from headway.datamodules.text.chat_rendering import ChatRenderer, Exchange
from headway.datamodules.text.prompts import TASKS, Prompt, chat_message_of, demonstrations, instructions_of
from headway.datamodules.text.targets import one_call_at_a_time, with_linked_results, without_lookups

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlanProbe:
    """A prompt to generate a plan for, the plan that the corpus has there, and the index of its dialogue."""

    prompt: list[int]
    plan: Plan
    dialogue: int


def _refuse_malformed_calls(turn: Message) -> None:
    for call in turn.tool_calls or ():
        if call.function.parsed_arguments() is None:
            raise HeadwayError(
                f"the arguments of a call of '{call.function.name[:40]}' are not a JSON object. Correct them, or give "
                'its message "weight": 0'
            )


class PlannerDataModule(CausalDialogueData[PlannerData]):
    """Each step of each assistant turn is an example, in the model's own chat template."""

    needs = "an assistant turn with a plan (or any, with --data.plans false) that is not of weight 0"
    renderer_class = ChatRenderer
    renderer: ChatRenderer

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.renderer.format = self.renderer.format._replace(own_prompt_alone=not self.settings.plans)

    def _for_template(self, dialogue: Dialogue) -> Dialogue:
        """Return the dialogue with its tool use as the model's template can show it, or else without any."""
        if not (dialogue.tools or any(message.tool_calls or message.role == "tool" for message in dialogue.messages)):
            return dialogue
        abilities = self.renderer.abilities
        if not abilities.tools:
            return dialogue.model_copy(update={"messages": without_lookups(dialogue.messages), "tools": None})
        messages = with_linked_results(dialogue.messages)
        if not abilities.several_calls:
            messages = one_call_at_a_time(messages)
        return dialogue.model_copy(update={"messages": messages})

    def _demonstrations(self, dialogue: Dialogue) -> Iterator[tuple[Prompt, str, Message]]:
        return demonstrations(self._for_template(dialogue), self.settings.goal, self.settings.plans)

    def has_example(self, dialogue: Dialogue) -> bool:
        """Say whether the dialogue has a turn to learn."""
        return next(self._demonstrations(dialogue), None) is not None

    def usable(self, splits: Splits) -> Splits:
        """Return the dialogues that give at least one example, and say what the template cannot show of them."""
        messages = [message for dialogues in splits.values() for dialogue in dialogues for message in dialogue.messages]
        calls = sum(len(message.tool_calls or ()) for message in messages)
        results = sum(message.role == "tool" for message in messages)
        thoughts = sum(bool(message.reasoning) for message in messages)
        if (calls or results) and not self.renderer.abilities.tools:
            log.warning("The chat template has no tools: left out %d tool calls and %d results.", calls, results)
        if thoughts and not self.renderer.abilities.reasoning_field:
            log.warning("The chat template shows no reasoning: left out that of %d messages.", thoughts)
        return super().usable(splits)

    def _cache_inputs(self) -> list[object]:
        return [*super()._cache_inputs(), self.renderer.format]

    def use_format(self, chat_format: ChatFormat) -> None:
        """Go on in another format, for which the corpus is tokenised again."""
        if chat_format != self.renderer.format:
            self.renderer.format = chat_format
            self.segments = {}
            self.setup()

    def trained_format(self) -> ChatFormat:
        """Return how the tuned model is to be asked. It thinks first if most of the replies that it learnt did."""
        if not self.renderer.abilities.reasoning_field:
            return self.renderer.format
        steps = (step for dialogue in self.dialogues["train"] for step in self._demonstrations(dialogue))
        reasoned = [bool(turn.reasoning) for prompt, _, turn in steps if prompt.task == "reply"]
        return self.renderer.format._replace(thinks=2 * sum(reasoned) > len(reasoned))

    def usual_system_prompt(self) -> str | None:
        """Return the system prompt that most training dialogues have in place of Headway's, if there is one."""
        if not self.renderer.format.own_prompt_alone:
            return None
        dialogues = self.dialogues["train"]
        first_prompts = (next(self._demonstrations(dialogue))[0] for dialogue in dialogues)
        counts = Counter("\n\n".join(instructions_of(prompt.history)) for prompt in first_prompts)
        text, count = counts.most_common(1)[0]
        return text if text and 2 * count > len(dialogues) else None

    def _exchanges(self, dialogue: Dialogue) -> Iterator[tuple[str, Exchange]]:
        """Yield each step's task and its example. A turn's reasoning and calls go with its text, and not its plan."""
        for prompt, text, turn in self._demonstrations(dialogue):
            answer = {"role": "assistant", "content": text}
            if prompt.task in ("reply", "call"):
                _refuse_malformed_calls(turn)
                answer = chat_message_of(turn)
            yield prompt.task, self.renderer.exchange(prompt, answer)

    def render(self, dialogue: Dialogue) -> Iterator[Example]:
        """Yield each step of each turn."""
        for task, exchange in self._exchanges(dialogue):
            yield Example(exchange.prompt, exchange.target, TASKS.index(task))

    def prompt_completions(self) -> Iterator[dict[str, object]]:
        """Yield the training examples in TRL's conversational prompt-completion format."""
        can_think = THINKING_OPTION in self.tokenizer.get_chat_template()
        for dialogue in self.dialogues["train"]:
            for _, exchange in self._exchanges(dialogue):
                record: dict[str, object] = {"prompt": exchange.chat, "completion": [exchange.answer]}
                if exchange.tools:
                    record["tools"] = exchange.tools
                if can_think:
                    record["chat_template_kwargs"] = {THINKING_OPTION: exchange.thinking}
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
