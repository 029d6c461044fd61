"""Reading and writing the dialogue file, which has one dialogue a line. A JSON list of dialogues is read too."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from headway.core.errors import HeadwayError, first_problem
from headway.core.files import atomic
from headway.datamodules.reading.json_entries import read_entries
from headway.datamodules.schema import Dialogue, rename_own_fields


def _validated(line: str) -> Dialogue:
    """Validate a dialogue. If that fails, try once more with the user's own fields renamed out of the way."""
    try:
        return Dialogue.model_validate_json(line)
    except ValidationError as error:
        if error.errors()[0]["type"] == "json_invalid":
            raise
        fields = from_json(line)
        rename_own_fields(fields, error)
        return Dialogue.model_validate_json(to_json(fields))


def parse_dialogue(line: str, path: Path, number: int, unit: str = "line") -> Dialogue:
    """Parse one dialogue, and note on it where it came from.

    Args:
        line: The dialogue's JSON, without white space around it.
        path: The file that it was read from.
        number: Its number in that file. A dialogue without an id gets this as its id.
        unit: What `number` counts, for error messages.
    """
    origin = f"{path}, {unit} {number}"
    try:
        dialogue = _validated(line)
    except ValidationError as error:
        message = f"{origin}: {first_problem(error)}"
        if not (line.startswith("{") and line.endswith("}")):
            message += f". Each {unit} must hold one whole dialogue, as a JSON object."
        raise HeadwayError(message) from None
    dialogue._source_id = dialogue.id
    dialogue.id = dialogue.id or str(number)
    dialogue._origin = origin
    return dialogue


def dialogue_from(fields: dict[str, Any], origin: str, source_id: str = "") -> Dialogue:
    """Validate a dialogue that a reader has put together, and give it its `origin` and `source_id`."""
    try:
        try:
            dialogue = Dialogue.model_validate(fields)
        except ValidationError as error:
            rename_own_fields(fields, error)
            dialogue = Dialogue.model_validate(fields)
    except ValidationError as error:
        raise HeadwayError(f"{origin}: {first_problem(error)}.") from None
    dialogue._origin = origin
    dialogue._source_id = source_id
    return dialogue


def as_line(dialogue: Dialogue) -> str:
    """Return a dialogue's line of a file, with its newline. Fields that have their default values are left out."""
    return dialogue.model_dump_json(exclude_defaults=True) + "\n"


def read_dialogues(path: Path) -> Iterator[Dialogue]:
    """Iterate over a file's dialogues. Each is validated when it is reached."""
    unit, entries = read_entries(path)
    return (parse_dialogue(entry, path, number, unit) for number, entry in entries)


def write_dialogues(path: Path, dialogues: Iterable[Dialogue]) -> None:
    """Write a dialogue file. It appears only once it is complete."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(map(as_line, dialogues))
