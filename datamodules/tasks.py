"""A task: the agent's goal and acts, the simulated user's part, the judge's rubrics, and the safety guard."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationError

from headway.core.errors import HeadwayError, first_problem, suggest
from headway.core.files import SHIPPED
from headway.core.yaml_entries import entry_at_fault, read_extended_entries
from headway.datamodules.schema import MAX_ACT_NAMES, MAX_MESSAGE_CHARACTERS, ActName, Dialogue
from headway.datamodules.settings import Settings
from headway.datamodules.text.prompts import ACT_MEANINGS

Text = Annotated[str, Field(min_length=1, max_length=4000)]
Meaning = Annotated[str, Field(max_length=4000), BeforeValidator(lambda meaning: meaning or "")]

GENERAL = "general"  # This task assumes nothing of a conversation, so it is the default for a user's own logs.
SUPPORT = "support"
# The sample counts as support because part of it is, and a model that has learned that part needs the guard.
_TASKS_OF_CORPORA = {"esconv": SUPPORT, "extes": SUPPORT, "augesc": SUPPORT, "sample": SUPPORT, "p4g": "persuasion"}


class Task(Settings):
    """What a conversation is for, as the agent, the simulated user and the judge are each told it.

    Attributes:
        goal: What the agent tries to achieve.
        system_prompt: The agent's whole system prompt, in place of Headway's sentences about the goal.
        agenda: The agent's agenda at the start of a conversation.
        acts: The dialogue acts that the agent may plan, each with its meaning. The default is DyCoP's seven.
        user: The instructions for the simulated user.
        metrics: The judge's rubric for each metric.
        safety: Whether the safety guard watches the user's messages.
        region: The region whose contact for immediate help the guard gives.
        contact: Where to get immediate help, in place of the region's contact.
    """

    goal: Text
    # Jobs store a hash of their task, so a task without a system prompt is written as it was before there was one.
    system_prompt: str | None = Field(None, max_length=MAX_MESSAGE_CHARACTERS, exclude_if=lambda text: not text)
    agenda: Text = "Learn what the user needs."
    acts: dict[ActName, Meaning] = Field(ACT_MEANINGS, min_length=1, max_length=MAX_ACT_NAMES)
    user: Text
    metrics: dict[str, Text] = Field(min_length=1, max_length=50)
    safety: bool = True
    region: str = "international"
    contact: Text | None = None

    def with_goal(self, goal: str | None) -> "Task":
        """Return the task with another goal. Its first agenda goes too, because that was written for its own goal."""
        if not goal or goal == self.goal:
            return self
        return self.model_copy(update={"goal": goal, "agenda": Task.model_fields["agenda"].default})

    def in_region(self, region: str | None) -> "Task":
        """Return the task with another region, whose help lines also replace any contact of its own."""
        return self.model_copy(update={"region": region, "contact": None}) if region else self

    def with_acts_of(self, dialogues: Iterable[Dialogue]) -> "Task":
        """Return the task with the acts that the dialogues' plans use, unless it has all those or states its own."""
        if "acts" in self.model_fields_set:
            return self
        names: set[ActName] = set()
        for dialogue in dialogues:
            if not dialogue.acts:
                names.update(planned_acts(dialogue))
            if len(names) > MAX_ACT_NAMES:
                raise HeadwayError(f"{dialogue.origin}: by here, the plans have over {MAX_ACT_NAMES} different acts.")
        return self if names <= self.acts.keys() else self.with_acts(sorted(names))

    def for_model(self, tuned: "Task | None") -> "Task":
        """Return the task with the acts of a model that was tuned for `tuned`, since it can plan with no others.

        A model that did not store its acts learned some of the seven, and it is left to the user to say which.
        """
        if tuned is None or ("acts" not in tuned.model_fields_set and self.acts.keys() <= tuned.acts.keys()):
            return self
        return self.model_copy(update={"acts": tuned.acts})

    def with_acts(self, names: Iterable[ActName]) -> "Task":
        """Return the task with these acts. One that it has already keeps its meaning."""
        return self.model_copy(update={"acts": {name: self.acts.get(name, "") for name in names}})


def planned_acts(dialogue: Dialogue) -> Iterator[ActName]:
    """Yield the name of each act that the assistant planned. The guard's replies are none of its own."""
    for message in dialogue.messages:
        if message.role == "assistant" and message.plan and not message.by_guard:
            yield from (act.act for act in message.plan.acts)


def refuse_other_acts(dialogue: Dialogue, acts: Collection[ActName]) -> None:
    """Refuse a dialogue that has a plan with an act which its prompt would not list."""
    for name in planned_acts(dialogue):
        if name not in acts:
            raise HeadwayError(f"{dialogue.origin}: the task has no act '{name}'. {suggest(name, acts)}")


def default_task_name(dialogues: Iterable[Dialogue], corpus: str | None = None, goal: str | None = None) -> str:
    """Name the shipped task for dialogues that come with none. It is the general one, unless they all show another.

    A dialogue shows its task by the published corpus that it is from, or by having exactly that task's goal.

    Args:
        dialogues: The dialogues.
        corpus: The corpus of those that name none.
        goal: The goal of those that state none.
    """
    by_goal: dict[str | None, str] = {load_task(name).goal: name for name in shipped_tasks()}
    shown = set()
    for dialogue in dialogues:
        by_corpus = _TASKS_OF_CORPORA.get(dialogue.corpus or corpus or "")
        shown.add(by_corpus or by_goal.get(dialogue.goal or goal, GENERAL))
        if GENERAL in shown or len(shown) > 1:
            break
    return shown.pop() if len(shown) == 1 else GENERAL


def task_of_dialogues(dialogues: Sequence[Dialogue], name: str | None = None) -> Task:
    """Return the task of that name, or else the one that suits the dialogues. Unless it states acts, it has theirs."""
    task = load_task(name or default_task_name(dialogues))
    recorded = next((dialogue.acts for dialogue in dialogues if dialogue.acts), None)
    if not name and recorded and all(dialogue.acts == recorded for dialogue in dialogues):
        return task.model_copy(update={"acts": recorded})
    return task.with_acts_of(dialogues)


def shipped_tasks() -> dict[str, Path]:
    """Return the file of each task that comes with Headway, by its name."""
    return {file.stem: file for file in sorted((SHIPPED / "tasks").glob("*.yaml"))}


def load_task(name: str, region: str | None = None) -> Task:
    """Load a shipped task or a YAML file. A `region` replaces both the task's region and its contact."""
    entries = read_extended_entries(_find_task(name, Path()), _find_task, sections=False)
    last_entries = {entry.key: entry for entry in entries}
    fields = {}
    for key, entry in last_entries.items():
        if key not in Task.model_fields:
            hint = suggest(key, ["extends", *Task.model_fields])
            raise entry.error(f"a task has no key '{key}'. {hint}")
        fields[key] = entry.value
    try:
        return Task.model_validate(fields).in_region(region)
    except ValidationError as error:
        at_fault = entry_at_fault(error, entries)
        if at_fault:
            raise at_fault.error(f"{first_problem(error)}.") from None
        raise HeadwayError(f"{name}: {first_problem(error)}. Set it, or start with `extends: general`.") from None


def _find_task(name: str, folder: Path) -> Path:
    """Return the shipped task of this name, or else the file that it names from `folder`."""
    shipped = shipped_tasks()
    file = shipped.get(name.lower()) or folder / Path(name).expanduser()
    if not file.is_file():
        raise HeadwayError(f"'{name}' is neither a shipped task nor a YAML file. {suggest(name, shipped)}")
    return file
