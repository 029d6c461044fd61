"""A task: the agent's goal and acts, the simulated user's part, the judge's rubrics, and the safety guard."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, ValidationError

from headway.datamodules.errors import HeadwayError, first_problem, suggest
from headway.datamodules.files import SHIPPED, yaml_source
from headway.datamodules.prompts import ACT_MEANINGS
from headway.datamodules.schema import ActName
from headway.datamodules.settings import Settings

Text = Annotated[str, Field(min_length=1, max_length=4000)]
_MAX_EXTENDS = 10


class Task(Settings):
    goal: Text
    agenda: Text = "Learn what the user needs."  # the first one
    acts: dict[ActName, Text] = Field(ACT_MEANINGS, min_length=1)
    user: Text
    metrics: dict[str, Text] = Field(min_length=1, max_length=50)
    safety: bool = True
    region: str = "international"
    contact: Text | None = None  # where to get immediate help, in place of the region's


def _fields(name: str, beside: Path, depth: int) -> dict[str, tuple[Any, str]]:
    """Each key's value, and where it was set."""
    shipped = {file.stem: file for file in (SHIPPED / "tasks").glob("*.yaml")}
    file = shipped.get(name.lower()) or beside / Path(name).expanduser()
    if not file.is_file():
        raise HeadwayError(f"'{name}' is neither a shipped task nor a YAML file. {suggest(name, shipped)}")
    if depth > _MAX_EXTENDS:
        raise HeadwayError(f"{file}: tasks extend each other in a circle, or more than {_MAX_EXTENDS} deep.")
    fields = {}
    with yaml_source(file) as root:
        for key, node in root.value:
            field, origin = str(key.value).lower(), f"{file}, line {key.start_mark.line + 1}"
            if field in fields:
                raise HeadwayError(f"{origin}: '{field}' is set twice.")
            if field not in (known := ["extends", *Task.model_fields]):
                raise HeadwayError(f"{origin}: a task has no key '{field}'. {suggest(field, known)}")
            fields[field] = yaml.SafeLoader("").construct_document(node), origin
    base = fields.pop("extends", None)
    return (_fields(str(base[0]), file.parent, depth + 1) if base else {}) | fields


def load_task(name: str, region: str | None = None) -> Task:
    fields = _fields(name, Path(), 0) | ({"region": (region, "--region"), "contact": (None, "")} if region else {})
    try:
        return Task.model_validate({field: value for field, (value, _) in fields.items()})
    except ValidationError as error:
        origin = fields.get(str(error.errors()[0]["loc"][0]), (None, name))[1]
        raise HeadwayError(f"{origin}: {first_problem(error)}.") from None
