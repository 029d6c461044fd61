"""Analysis, plan and reply examples, for the planner and responder."""

import logging
import random
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import Example
from headway.datamodules.corpus import Splits
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.schema import ActName, Dialogue, Message, Plan, turns
from headway.datamodules.settings import DEFAULT_GOAL, PlannerData
from headway.datamodules.tasks import GENERAL, Task, default_task_name, load_task, refuse_other_acts, shipped_tasks
from headway.datamodules.text.chat_format import THINKING_OPTION, ChatFormat
from headway.datamodules.text.chat_rendering import ChatRenderer, Exchange
from headway.datamodules.text.prompts import (
    ACT_MEANINGS,
    TASKS,
    Prompt,
    chat_message_of,
    demonstrations,
    instructions_of,
)
from headway.datamodules.text.targets import one_call_at_a_time, with_linked_results, without_lookups

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class PlanProbe:
    """A prompt to generate a plan for, the corpus's plan there, its dialogue's index, and the acts on offer."""

    prompt: list[int]
    plan: Plan
    dialogue: int
    acts: Collection[ActName]


def _commonest(values: Iterable[T]) -> tuple[T, int]:
    return Counter(values).most_common(1)[0]


def _refuse_malformed_calls(turn: Message) -> None:
    for call in turn.tool_calls or ():
        if call.function.parsed_arguments() is None:
            raise HeadwayError(
                f"the arguments of a call of '{call.function.name[:40]}' are not a JSON object. Correct them, or give "
                'its message "weight": 0'
            )


class PlannerDataModule(CausalDialogueData[PlannerData]):
    """Each step of each assistant turn is an example, in the model's own chat template.

    Attributes:
        task: Gives the goal and the acts of dialogues that state none, and any system prompt for all of them.
        learns_contents: Whether most of the training plans say what their acts are to convey.
    """

    needs = "an assistant turn with a plan (or any, with a responder recipe) that is not of weight 0"
    renderer_class = ChatRenderer
    renderer: ChatRenderer

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.renderer.format = self.renderer.format._replace(own_prompt_alone=True)
        self.whole_chains = not self.settings.plans
        self.task = self._stated_task()
        self.learns_contents = False
        self._prompts_are_settled = False

    def _stated_task(self) -> Task:
        """Return the recipe's task. The recipe's own goal and system prompt win over the task's."""
        settings = self.settings
        task = load_task(settings.task or GENERAL)
        goal = task.goal if settings.goal == DEFAULT_GOAL else settings.goal
        return task.with_goal(goal).model_copy(update={"system_prompt": settings.system_prompt or task.system_prompt})

    def _settle_prompts(self, splits: Splits) -> None:
        """Take from the training dialogues what the recipe leaves open: the acts, and the form of a plan."""
        train = splits["train"]
        if self.task.system_prompt:
            own_prompts = ("\n\n".join(instructions_of(dialogue.messages)).strip() for dialogue in train)
            replaced = sum(text not in ("", self.task.system_prompt.strip()) for text in own_prompts)
            if replaced:
                log.warning("The system prompt replaces the one that %d training dialogues have.", replaced)
        if self.settings.plans:
            self.task = self.task.with_acts_of(train)
            for dialogue in train:
                # Annotating keeps people's labels, which may be any of the seven whatever the task's acts are.
                refuse_other_acts(dialogue, ACT_MEANINGS | dialogue.acts if dialogue.acts else self.task.acts)
            plans = (message.plan for dialogue in train for message in dialogue.messages if message.plan)
            has_content = [bool(act.parameters) for act in chain.from_iterable(plan.acts for plan in plans)]
            self.learns_contents = 2 * sum(has_content) > len(has_content)
        self.renderer.format = self.renderer.format._replace(shows_content=self.learns_contents)
        self._prompts_are_settled = True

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

    def demonstrations(self, dialogue: Dialogue) -> Iterator[tuple[Prompt, str, Message]]:
        """Yield the prompt and the answer of each step, with the turn that it belongs to."""
        task = self.task
        shown = self._for_template(dialogue)
        return demonstrations(shown, task.goal, self.settings.plans, task.acts, task.system_prompt)

    def has_example(self, dialogue: Dialogue) -> bool:
        """Say whether the dialogue has a turn to learn."""
        return next(self.demonstrations(dialogue), None) is not None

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
        if not self._prompts_are_settled:
            self._settle_prompts(splits)
        return super().usable(splits)

    def _cache_inputs(self) -> list[object]:
        return [*super()._cache_inputs(), self.renderer.format, self.task.model_dump_json()]

    def use_format(self, chat_format: ChatFormat) -> None:
        """Go on in another format, for which the corpus is tokenised again."""
        if chat_format != self.renderer.format:
            self.renderer.format = chat_format
            self.segments = {}
            self.setup()

    def ask_as_trained(self, task: Task, chat_format: ChatFormat) -> None:
        """Take a tuned model's own goal, acts and format, rather than settle them from the corpus.

        Its system prompt serves the dialogues that have none. Only one that the recipe states replaces theirs.
        """
        self.task = task.model_copy(update={"system_prompt": self.task.system_prompt})
        self.renderer = ChatRenderer(self.tokenizer, self.context_tokens, chat_format, task.system_prompt)
        self._prompts_are_settled = True

    def trained_format(self) -> ChatFormat:
        """Return how the tuned model is to be asked. It thinks first if most of the replies that it learnt did."""
        if not self.renderer.abilities.reasoning_field:
            return self.renderer.format
        steps = (step for dialogue in self.dialogues["train"] for step in self.demonstrations(dialogue))
        reasoned = [bool(turn.reasoning) for prompt, _, turn in steps if prompt.task == "reply"]
        return self.renderer.format._replace(thinks=2 * sum(reasoned) > len(reasoned))

    def task_name(self) -> str:
        """Name the shipped task that the recipe gives, or else the one that suits the training dialogues."""
        if self.settings.task:
            return self.settings.task.lower() if self.settings.task.lower() in shipped_tasks() else GENERAL
        return default_task_name(self.dialogues["train"], self.corpus.manifest.get("corpus"), self.task.goal)

    def trained_task(self) -> Task:
        """Return the task with the goal, the acts and the system prompt that the model has seen the most."""
        prompts = [next(self.demonstrations(dialogue))[0] for dialogue in self.dialogues["train"]]
        goal, count = _commonest(prompt.goal for prompt in prompts)
        if count == 1 < len(prompts):  # Each dialogue has a goal of its own, which would suit no other.
            goal = self.task.goal
        acts, _ = _commonest(tuple(prompt.acts.items()) for prompt in prompts)
        system_prompt = self.task.system_prompt
        own_prompt, count = _commonest("\n\n".join(instructions_of(prompt.history)) for prompt in prompts)
        if own_prompt and 2 * count > len(prompts) and self.renderer.format.own_prompt_alone:
            system_prompt = own_prompt
        task = self.task if self.settings.task else load_task(self.task_name())
        return task.with_goal(goal).model_copy(update={"acts": dict(acts) or task.acts, "system_prompt": system_prompt})

    def _exchanges(self, dialogue: Dialogue) -> Iterator[tuple[str, Exchange]]:
        """Yield each step's task and its example. A turn's reasoning and calls go with its text, and not its plan."""
        for prompt, text, turn in self.demonstrations(dialogue):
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
            for prompt, _, turn in self.demonstrations(dialogue):
                if prompt.task == "plan" and turn.plan:
                    candidates.append((prompt, turn.plan, index))
        chosen = random.Random(0).sample(candidates, min(len(candidates), self.settings.generated_plans))
        probes = [
            PlanProbe(self.renderer.prompt(prompt)[1], plan, index, prompt.acts) for prompt, plan, index in chosen
        ]
        return sorted(probes, key=lambda probe: -len(probe.prompt))

    def most_frequent_act(self) -> ActName:
        """Return the act that the most training plans hold."""
        counts: Counter[ActName] = Counter()
        for dialogue in self.dialogues["train"]:
            for turn in turns(dialogue.messages):
                if turn.role == "assistant" and turn.plan:
                    counts.update(sorted({act.act for act in turn.plan.acts}))  # The order breaks ties.
        return counts.most_common(1)[0][0]
