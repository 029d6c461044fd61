"""Reading and writing the dialogue file."""

import codecs
import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from headway.core.errors import HeadwayError, first_problem
from headway.core.files import atomic, read_json
from headway.datamodules.schema import Dialogue, rename_own_fields

MAX_LINE_BYTES = 16 * 2**20
MAX_LIST_BYTES = 2**30  # a list is read whole


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their numbers, holding one in memory at a time."""
    with path.open("rb") as file:
        for number, raw in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), start=1):
            if len(raw) > MAX_LINE_BYTES:
                raise HeadwayError(f"{path}, line {number}: longer than the limit of {MAX_LINE_BYTES // 2**20} MiB.")
            try:
                line = raw.decode("utf-8-sig").strip()
            except UnicodeDecodeError:
                raise HeadwayError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.") from None
            if line:
                yield number, line


def _holds_a_list(path: Path) -> bool:
    """As against JSON Lines. A list may be all on one line, and that past the limit for a line."""
    if path.is_fifo():  # a look would take its first lines away
        return False
    with path.open("rb") as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def read_entries(path: Path) -> tuple[str, Iterator[tuple[int, str]]]:
    """From a JSON list or JSON Lines: what an entry is called in an error, and each one's number and JSON."""
    if not _holds_a_list(path):
        return "line", read_lines(path)
    if path.stat().st_size > MAX_LIST_BYTES:
        raise HeadwayError(f"{path}: larger than the limit of {MAX_LIST_BYTES // 2**30} GiB for a JSON list.")
    return "entry", enumerate(map(json.dumps, read_json(path)), start=1)


def _validated(line: str) -> Dialogue:
    try:
        return Dialogue.model_validate_json(line)
    except ValidationError as error:
        if error.errors()[0]["type"] == "json_invalid":
            raise
        rename_own_fields(fields := from_json(line), error)
        return Dialogue.model_validate_json(to_json(fields))


def parse_dialogue(line: str, path: Path, number: int, unit: str = "line") -> Dialogue:
    """One without an id gets its line number."""
    origin = f"{path}, {unit} {number}"
    try:
        dialogue = _validated(line)
    except ValidationError as error:
        hint = "" if line[0] + line[-1] == "{}" else f". Each {unit} must hold one whole dialogue, as a JSON object."
        raise HeadwayError(f"{origin}: {first_problem(error)}{hint}") from None
    dialogue.id = dialogue.id or str(number)
    dialogue._origin = origin
    return dialogue


def as_line(dialogue: Dialogue) -> str:
    return dialogue.model_dump_json(exclude_defaults=True) + "\n"


def read_dialogues(path: Path) -> Iterator[Dialogue]:
    unit, entries = read_entries(path)
    return (parse_dialogue(entry, path, number, unit) for number, entry in entries)


def some_dialogues(path: Path) -> Iterator[Dialogue]:
    """As `read_dialogues`, for a file that a user named and that must hold at least one."""
    if path.is_dir():
        raise HeadwayError(f"{path} is a folder. Name a dialogue file, such as {path / 'test.jsonl'}.")
    dialogues = read_dialogues(path)
    if (first := next(dialogues, None)) is None:
        raise HeadwayError(f"{path} holds no dialogue.")
    return chain([first], dialogues)


def count_dialogues(path: Path) -> int | None:
    """Check every line, so that a bad one fails before any slow work. None for a pipe, which can be read only once."""
    return None if path.is_fifo() else sum(1 for _ in some_dialogues(path))


def write_dialogues(path: Path, dialogues: Iterable[Dialogue]) -> None:
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(map(as_line, dialogues))
