"""The results of a long job, appended as they finish, so that a stopped job resumes with none lost or doubled."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from headway.core.errors import HeadwayError
from headway.core.files import read_versioned, write_json

FORMAT_VERSION = 1
T = TypeVar("T")


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def claim(path: Path, settings: dict[str, Any], results: list[Path], advice: str) -> None:
    """Note in `path` what the job depends on. If there are `results` already, they must have come from the same."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(_beside(path, "lock")):
        written = [file for file in results if file.exists() and file.stat().st_size]
        if not written:
            write_json(path, {"format_version": FORMAT_VERSION, "settings": settings})
            return
        if not path.exists():
            raise HeadwayError(f"{written[0]} already exists, and this job did not write it. {advice}")
        before = read_versioned(path, FORMAT_VERSION)["settings"]
    changed = [
        f"\n  {key}: was {before.get(key)}, now {now}" for key, now in settings.items() if before.get(key) != now
    ]
    if changed:
        raise HeadwayError(f"{written[0]} was made with other settings:{''.join(changed)}\n{advice}")


def read_journal(path: Path, parse: Callable[[str, Path, int], T]) -> Iterator[T]:
    """A last line without its end is still being written, or was cut off, and does not count."""
    if path.exists():
        with path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                if line.endswith(b"\n") and line.strip():
                    yield parse(line.decode("utf-8-sig").strip(), path, number)


class Journal:
    def __init__(self, file: Any) -> None:
        self._file = file

    def add(self, line: str) -> None:
        self._file.write(line.encode())
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    try:
        with FileLock(_beside(path, "lock"), blocking=False), path.open("ab+") as file:
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
            yield Journal(file)
    except Timeout:
        raise HeadwayError(f"Another job is writing to {path}.") from None
