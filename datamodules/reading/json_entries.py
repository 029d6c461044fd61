"""Reading a file of JSON entries, whether it is JSON Lines, one list or one document.

Entries come with their numbers, counted from 1, so that an error can point to one.
"""

import codecs
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import json_problem, not_utf8, read_json, read_text
from headway.datamodules.reading.delimited import refuse_wide_encoding

MAX_LINE_BYTES = 16 * 2**20
MAX_LIST_BYTES = 2**30  # A list is read into memory whole.

_START_BYTES = 2**20
_NOT_SPACE = re.compile(r"\S")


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
                raise not_utf8(path, number) from None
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
    """Read any JSON file as parsed values: JSON Lines, the items of one list, or documents that span lines.

    Returns:
        The word for an entry in an error message, "line" or "entry", and each entry's number and value.
    """
    if _holds_lines(path):
        return "line", parse_lines(path)
    documents = _read_documents(path)
    is_one_list = len(documents) == 1 and isinstance(documents[0], list)
    return "entry", enumerate(_emptying(documents[0] if is_one_list else documents), start=1)


def _holds_lines(path: Path) -> bool:
    """Tell JSON Lines from documents that may span lines, by the start of the file."""
    if path.is_fifo():
        return True
    with path.open("rb") as file:
        start = file.read(_START_BYTES).removeprefix(codecs.BOM_UTF8).strip()
    refuse_wide_encoding(path, start)
    first_line, _, rest = start.partition(b"\n")
    first_line = first_line.strip()
    is_named_lines = path.suffix.lower() != ".json"
    if not rest:
        # One line that is very long is a document, to which the limit on a line does not apply.
        return not first_line.startswith(b"[") and (is_named_lines or len(first_line) < _START_BYTES // 2)
    try:
        json.loads(first_line)
    except (ValueError, RecursionError):
        # Either a document goes on, or the first of the lines is broken. Only a new line starts at the margin.
        return is_named_lines and not first_line.startswith(b"[") and rest.lstrip(b"\r\n").startswith(b"{")
    return True


def _read_documents(path: Path) -> list[Any]:
    """Read the JSON values that follow each other in a file. Usually there is one."""
    _refuse_large_document(path)
    text = read_text(path)
    decoder = json.JSONDecoder()
    documents = []
    position = 0
    while start := _NOT_SPACE.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise HeadwayError(f"{path}, line {error.lineno}: {json_problem(error)}") from None
        except (ValueError, RecursionError):
            raise HeadwayError(f"{path}: the JSON is nested too deeply, or has too long a number.") from None
        documents.append(document)
    return documents


def _emptying(values: list[Any]) -> Iterator[Any]:
    """Yield a list's values and let go of each, so that their memory is free for what is made of them."""
    values.reverse()
    while values:
        yield values.pop()


def read_entries(path: Path) -> tuple[str, Iterator[tuple[int, str]]]:
    """Read a JSON list or JSON Lines as JSON texts, so that pydantic validates both kinds of file by the same rules.

    Returns:
        The word for an entry in an error message, "line" or "entry", and each entry's number and text.
    """
    if not holds_a_list(path):
        return "line", read_lines(path)
    texts = map(json.dumps, read_list(path))
    return "entry", enumerate(texts, start=1)


def holds_a_list(path: Path) -> bool:
    """Tell a JSON list from JSON Lines by its first bytes. Its first line could be the whole list, and too long."""
    if path.is_fifo():
        # Looking into a pipe would consume its first lines.
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def read_list(path: Path) -> list[Any]:
    """Read a file that must hold one JSON list."""
    _refuse_large_document(path)
    entries = read_json(path)
    if not isinstance(entries, list):
        raise HeadwayError(f"{path}: it must hold one JSON list of dialogues.")
    return entries


def _refuse_large_document(path: Path) -> None:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise HeadwayError(f"{path}: larger than the limit of {MAX_LIST_BYTES // 2**30} GiB for a JSON list.")
