"""A journal holds the results of a long job, one JSON object a line, appended as they finish.

A job that was stopped reads its journal and carries on, with no result lost or repeated.
"""

import codecs
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from filelock import FileLock, Timeout
from pydantic_core import from_json

from headway.core.errors import HeadwayError
from headway.core.files import exclusive, not_utf8, read_versioned, write_json
from headway.core.wording import changes, indented

FORMAT_VERSION = 1
T = TypeVar("T")


def read_journal(path: Path, parse: Callable[[str, Path, int], T]) -> Iterator[T]:
    """Yield `parse(line, path, line_number)` for each line of a journal, if there is one.

    A last line that stops in the middle of its JSON is still being written, or was cut off, and is skipped.
    """
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if _is_cut_off(line) or not line.strip():
                continue
            try:
                text = line.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise not_utf8(path, number) from None
            yield parse(text.strip(), path, number)


def _is_cut_off(line: bytes) -> bool:
    """Say whether a line is only the start of a result.

    A missing newline does not show that, since many editors save a file without its last one.
    """
    if line.endswith(b"\n"):
        return False
    if b"\0" in line:  # A power cut can leave zeros in place of what was being written.
        return True
    try:
        from_json(line.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        return str(error).startswith("EOF while parsing")
    return False


class Journal:
    """A journal that is open for appending. `open_journal` makes one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def add(self, line: str) -> None:
        """Append a line, which must end with a newline, and wait until it is on the disk."""
        self._file.write(line.encode())
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def open_journal(
    path: Path,
    settings_file: Path,
    settings: dict[str, Any],
    advice: str,
    siblings: Callable[[], list[Path]] = list,
) -> Iterator[Journal]:
    """Lock a journal against other jobs, check the job's settings, and yield the journal for appending.

    A job that has no results and is not running is new, so its settings are recorded. Any other must have the settings
    with which it began. Nothing is changed before the lock is held and the settings are accepted.

    Args:
        path: The journal.
        settings_file: The JSON file that holds the job's settings.
        settings: Everything that the results depend on, as JSON values.
        advice: The sentence that ends an error message, and tells the user what to do.
        siblings: Lists the job's journals, if it has one for each of several processes.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        # Processes start one at a time, so each finds the settings and the locks of all that came before it.
        with FileLock(_lock_file(settings_file)):
            held.enter_context(exclusive(_lock_file(path), f"Another job is writing to {path}."))
            in_use = [file for file in siblings() if file != path and (_has_results(file) or _is_open(file))]
            if _has_results(path):
                in_use.append(path)
            if in_use:
                _require_same_settings(settings_file, settings, in_use[0], advice)
            else:
                write_json(settings_file, {"format_version": FORMAT_VERSION, "settings": settings})
            file = held.enter_context(path.open("ab+"))
        _end_last_line(file)
        yield Journal(file)


def _lock_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _has_results(journal: Path) -> bool:
    return journal.exists() and journal.stat().st_size > 0


def _is_open(journal: Path) -> bool:
    """Say whether a running process holds the journal's lock."""
    try:
        with FileLock(_lock_file(journal), blocking=False):
            return False
    except Timeout:
        return True


def _require_same_settings(settings_file: Path, settings: dict[str, Any], journal: Path, advice: str) -> None:
    if not settings_file.exists():
        raise HeadwayError(f"{journal} already exists, and this job did not write it. {advice}")
    recorded = read_versioned(settings_file, FORMAT_VERSION).get("settings", {})
    if changed := changes(recorded, settings):
        raise HeadwayError(f"{journal} was made with other settings:{indented(changed)}\n{advice}")


def _end_last_line(file: BinaryIO) -> None:
    """Drop a last line that was cut off, or give a whole one the newline that it lacks."""
    file.seek(0)
    last_line = b"\n"
    for line in file:
        last_line = line
    if _is_cut_off(last_line):
        file.truncate(file.tell() - len(last_line))
    elif not last_line.endswith(b"\n"):
        file.write(b"\n")
        file.flush()
