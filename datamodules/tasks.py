"""A task: the agent's goal and acts, the simulated user's part, the judge's rubrics, and the safety guard."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from headway.core.errors import HeadwayError, first_problem, suggest
from headway.core.files import SHIPPED
from headway.core.yaml_entries import file_entries
from headway.datamodules.schema import ActName
from headway.datamodules.settings import Settings
from headway.datamodules.text.prompts import ACT_MEANINGS

Text = Annotated[str, Field(min_length=1, max_length=4000)]


class Task(Settings):
    goal: Text
    agenda: Text = "Learn what the user needs."  # the first one
    acts: dict[ActName, Text] = Field(ACT_MEANINGS, min_length=1)
    user: Text
    metrics: dict[str, Text] = Field(min_length=1, max_length=50)
    safety: bool = True
    region: str = "international"
    contact: Text | None = None  # where to get immediate help, in place of the region's


def _find(name: str, beside: Path) -> Path:
    shipped = {file.stem: file for file in (SHIPPED / "tasks").glob("*.yaml")}
    file = shipped.get(name.lower()) or beside / Path(name).expanduser()
    if not file.is_file():
        raise HeadwayError(f"'{name}' is neither a shipped task nor a YAML file. {suggest(name, shipped)}")
    return file


def load_task(name: str, region: str | None = None) -> Task:
    entries = {entry.key: entry for entry in file_entries(_find(name, Path()), _find, sections=False)}
    for key in (key for key in entries if key not in Task.model_fields):
        hint = suggest(key, ["extends", *Task.model_fields])
        raise HeadwayError(f"{entries[key].origin}: a task has no key '{key}'. {hint}")
    fields = {key: entry.value for key, entry in entries.items()}
    try:
        return Task.model_validate(fields | ({"region": region, "contact": None} if region else {}))
    except ValidationError as error:
        blamed = entries.get(str(error.errors()[0]["loc"][0]))
        origin, hint = (blamed.origin, "") if blamed else (name, " Set it, or start with `extends: support`.")
        raise HeadwayError(f"{origin}: {first_problem(error)}.{hint}") from None
