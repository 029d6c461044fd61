"""A journal holds the results of a long job, one a line, appended as they finish.

A job that was stopped reads its journal and carries on, with no result lost or repeated.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from filelock import FileLock, Timeout

from headway.core.errors import HeadwayError
from headway.core.files import read_versioned, write_json

FORMAT_VERSION = 1
T = TypeVar("T")


def _lock_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def claim(path: Path, settings: dict[str, Any], results: list[Path], advice: str) -> None:
    """Record a new job's settings, or check that a resumed job has the settings with which it began.

    Args:
        path: The JSON file that holds the settings.
        settings: Everything that the results depend on, as JSON values.
        results: The job's journals. The job is new if they are all missing or empty.
        advice: The sentence that ends an error message, and tells the user what to do.

    Raises:
        HeadwayError: There are results already, from other settings or from something other than this job.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(_lock_file(path)):
        written = [file for file in results if file.exists() and file.stat().st_size]
        if not written:
            write_json(path, {"format_version": FORMAT_VERSION, "settings": settings})
            return
        if not path.exists():
            raise HeadwayError(f"{written[0]} already exists, and this job did not write it. {advice}")
        recorded = read_versioned(path, FORMAT_VERSION)["settings"]
    changes = ""
    for key, value in settings.items():
        if recorded.get(key) != value:
            changes += f"\n  {key}: was {recorded.get(key)}, now {value}"
    if changes:
        raise HeadwayError(f"{written[0]} was made with other settings:{changes}\n{advice}")


def read_journal(path: Path, parse: Callable[[str, Path, int], T]) -> Iterator[T]:
    """Yield `parse(line, path, line_number)` for each finished line of a journal, if there is one.

    A last line without a newline is still being written, or was cut off, and is skipped.
    """
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.endswith(b"\n") and line.strip():
                yield parse(line.decode("utf-8-sig").strip(), path, number)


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
def open_journal(path: Path) -> Iterator[Journal]:
    """Lock a journal against other jobs, drop a last line that was cut off, and yield the journal for appending."""
    try:
        with FileLock(_lock_file(path), blocking=False), path.open("ab+") as file:
            file.seek(0)
            finished_bytes = sum(len(line) for line in file if line.endswith(b"\n"))
            file.truncate(finished_bytes)
            yield Journal(file)
    except Timeout:
        raise HeadwayError(f"Another job is writing to {path}.") from None
