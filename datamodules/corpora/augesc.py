"""AugESC (Zheng et al. 2023): model-written emotional support dialogues."""

from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.corpora.esconv import GOAL
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.jsonl import read_lines
from headway.datamodules.schema import Dialogue, Message

_LINE = TypeAdapter(list[tuple[Literal["usr", "sys"], str]])


def read(path: Path) -> Reading:
    dialogues = []
    for number, line in read_lines(path):
        try:
            said = _LINE.validate_json(line)
            messages = [Message(role="user" if who == "usr" else "assistant", content=text) for who, text in said]
            dialogues.append(Dialogue(id=f"augesc-{number}", goal=GOAL, messages=messages))
        except ValidationError as error:
            raise HeadwayError(f"{path}, line {number}: {first_problem(error)}") from None
    return Reading({UNSPLIT: dialogues})


SOURCE = Source(title="AugESC (Zheng et al. 2023), model-written", licence="see its publisher", read=read, goal=GOAL)
