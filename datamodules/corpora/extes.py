"""ExTES (Zheng et al. 2023): model-written emotional support dialogues."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.corpora.esconv import GOAL
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.json_entries import read_list
from headway.datamodules.schema import Dialogue, Message, Role

_SPEAKERS: dict[str, Role] = {"User": "user", "AI": "assistant"}


class _Scene(BaseModel):
    content: list[dict[str, str | None]] = Field(min_length=1)


def _messages(scene: _Scene) -> list[Message]:
    """Each step of a scene maps a speaker to a text. Its other keys are ignored."""
    messages = []
    for step in scene.content:
        for key, text in step.items():
            if key in _SPEAKERS and text:
                messages.append(Message(role=_SPEAKERS[key], content=text))
    return messages


def read(path: Path) -> Reading:
    """Read a file that holds one JSON list of dialogues."""
    dialogues = []
    for number, entry in enumerate(read_list(path), start=1):
        try:
            messages = _messages(_Scene.model_validate(entry))
            dialogues.append(Dialogue(id=f"extes-{number}", goal=GOAL, messages=messages))
        except ValidationError as error:
            raise HeadwayError(f"{path}, dialogue {number}: {first_problem(error)}") from None
    return Reading({UNSPLIT: dialogues})


SOURCE = Source(title="ExTES (Zheng et al. 2023), model-written", licence="see its publisher", read=read, goal=GOAL)
