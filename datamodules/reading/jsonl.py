"""Reading and writing the dialogue file, which has one dialogue a line. A JSON list of dialogues is read too."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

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
    dialogue.id = dialogue.id or str(number)
    dialogue._origin = origin
    return dialogue


def as_line(dialogue: Dialogue) -> str:
    """Return a dialogue's line of a file, with its newline. Fields that have their default values are left out."""
    return dialogue.model_dump_json(exclude_defaults=True) + "\n"


def read_dialogues(path: Path) -> Iterator[Dialogue]:
    """Iterate over a file's dialogues. Each is validated when it is reached."""
    unit, entries = read_entries(path)
    return (parse_dialogue(entry, path, number, unit) for number, entry in entries)


def read_nonempty_dialogues(path: Path) -> Iterator[Dialogue]:
    """Iterate over the dialogues of a file that the user named, refusing a folder or an empty file at once."""
    if path.is_dir():
        raise HeadwayError(f"{path} is a folder. Name a dialogue file, such as {path / 'test.jsonl'}.")
    dialogues = read_dialogues(path)
    first = next(dialogues, None)
    if first is None:
        raise HeadwayError(f"{path} holds no dialogue.")
    return chain([first], dialogues)


def count_dialogues(path: Path) -> int | None:
    """Count a file's dialogues, validating each, so that a bad one fails before any slow work begins.

    A pipe can be read only once, so its count is None.
    """
    if path.is_fifo():
        return None
    return sum(1 for _ in read_nonempty_dialogues(path))


def write_dialogues(path: Path, dialogues: Iterable[Dialogue]) -> None:
    """Write a dialogue file. It appears only once it is complete."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(map(as_line, dialogues))
