"""AugESC (Zheng et al. 2023): model-written emotional support dialogues."""

from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.corpora.esconv import GOAL
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.json_entries import read_lines
from headway.datamodules.schema import Dialogue, Message, Role

_LINE = TypeAdapter(list[tuple[Literal["usr", "sys"], str]])
_ROLES: dict[str, Role] = {"usr": "user", "sys": "assistant"}


def read(path: Path) -> Reading:
    """Read a file in which each line is one dialogue, as a JSON list of [speaker, text] pairs."""
    dialogues = []
    for number, line in read_lines(path):
        try:
            utterances = _LINE.validate_json(line)
            messages = [Message(role=_ROLES[speaker], content=text) for speaker, text in utterances]
            dialogues.append(Dialogue(id=f"augesc-{number}", goal=GOAL, messages=messages))
        except ValidationError as error:
            raise HeadwayError(f"{path}, line {number}: {first_problem(error)}") from None
    return Reading({UNSPLIT: dialogues})


SOURCE = Source(title="AugESC (Zheng et al. 2023), model-written", licence="see its publisher", read=read, goal=GOAL)
