"""Reading a file of JSON entries, whether it is JSON Lines or one JSON list.

Entries come with their numbers, counted from 1, so that an error can point to one.
"""

import codecs
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import json_problem, read_json

MAX_LINE_BYTES = 16 * 2**20
MAX_LIST_BYTES = 2**30  # A list is read into memory whole.


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their numbers, holding one in memory at a time."""
    with path.open("rb") as file:
        # One byte past the limit shows that a line is too long, without reading the rest of it.
        read_line = partial(file.readline, MAX_LINE_BYTES + 1)
        for number, raw in enumerate(iter(read_line, b""), start=1):
            if len(raw) > MAX_LINE_BYTES:
                raise HeadwayError(f"{path}, line {number}: longer than the limit of {MAX_LINE_BYTES // 2**20} MiB.")
            try:
                line = raw.decode("utf-8-sig").strip()
            except UnicodeDecodeError:
                raise HeadwayError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.") from None
            if line:
                yield number, line


def parse_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield the parsed value of each line of a JSON Lines file, with its number."""
    for number, line in read_lines(path):
        try:
            value = json.loads(line)
        except json.JSONDecodeError as error:
            raise HeadwayError(f"{path}, line {number}: {json_problem(error)}") from None
        except (ValueError, RecursionError):
            # Python limits the digits of an integer and the depth of nesting.
            raise HeadwayError(f"{path}, line {number}: invalid JSON: past a limit.") from None
        yield number, value


def parse_entries(path: Path) -> tuple[str, Iterator[tuple[int, Any]]]:
    """Read a JSON list or JSON Lines as parsed values.

    Returns:
        The word for an entry in an error message, "line" or "entry", and each entry's number and value.
    """
    if not _holds_a_list(path):
        return "line", parse_lines(path)
    return "entry", enumerate(_read_list(path), start=1)


def read_entries(path: Path) -> tuple[str, Iterator[tuple[int, str]]]:
    """Read a JSON list or JSON Lines as JSON texts, so that pydantic validates both kinds of file by the same rules.

    Returns:
        The word for an entry in an error message, "line" or "entry", and each entry's number and text.
    """
    if not _holds_a_list(path):
        return "line", read_lines(path)
    texts = map(json.dumps, _read_list(path))
    return "entry", enumerate(texts, start=1)


def _holds_a_list(path: Path) -> bool:
    """Tell a JSON list from JSON Lines by its first bytes. Its first line could be the whole list, and too long."""
    if path.is_fifo():
        # Looking into a pipe would consume its first lines.
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def _read_list(path: Path) -> list[Any]:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise HeadwayError(f"{path}: larger than the limit of {MAX_LIST_BYTES // 2**30} GiB for a JSON list.")
    return read_json(path)
