"""A task: the agent's goal and acts, the simulated user's part, the judge's rubrics, and the safety guard."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from headway.core.errors import HeadwayError, first_problem, suggest
from headway.core.files import SHIPPED
from headway.core.yaml_entries import entry_at_fault, read_extended_entries
from headway.datamodules.schema import ActName
from headway.datamodules.settings import Settings
from headway.datamodules.text.prompts import ACT_MEANINGS

Text = Annotated[str, Field(min_length=1, max_length=4000)]


class Task(Settings):
    """What a conversation is for, as the agent, the simulated user and the judge are each told it.

    Attributes:
        goal: What the agent tries to achieve.
        agenda: The agent's agenda at the start of a conversation.
        acts: The dialogue acts that the agent may plan, each with its meaning.
        user: The instructions for the simulated user.
        metrics: The judge's rubric for each metric.
        safety: Whether the safety guard watches the user's messages.
        region: The region whose contact for immediate help the guard gives.
        contact: Where to get immediate help, in place of the region's contact.
    """

    goal: Text
    agenda: Text = "Learn what the user needs."
    acts: dict[ActName, Text] = Field(ACT_MEANINGS, min_length=1)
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
    if region:
        fields |= {"region": region, "contact": None}
    try:
        return Task.model_validate(fields)
    except ValidationError as error:
        at_fault = entry_at_fault(error, entries)
        if at_fault:
            raise at_fault.error(f"{first_problem(error)}.") from None
        raise HeadwayError(f"{name}: {first_problem(error)}. Set it, or start with `extends: support`.") from None


def _find_task(name: str, folder: Path) -> Path:
    """Return the shipped task of this name, or else the file that it names from `folder`."""
    shipped = {file.stem: file for file in (SHIPPED / "tasks").glob("*.yaml")}
    file = shipped.get(name.lower()) or folder / Path(name).expanduser()
    if not file.is_file():
        raise HeadwayError(f"'{name}' is neither a shipped task nor a YAML file. {suggest(name, shipped)}")
    return file
