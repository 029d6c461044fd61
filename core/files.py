"""Reading files with errors that name the line, and writing them so that a crash never leaves half a result."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_dir

from headway.core.errors import HeadwayError, full_disk_cause

# This is the folder of the recipes and tasks that are installed with Headway.
SHIPPED = Path(__file__).parents[1] / "recipes"

_INNER_DRAFT = ".partial"  # What will fill an existing folder is written inside it, under this name.
# A folder counts as empty with these in it: what a killed process left, and what every new disk has.
_NOT_CONTENT = {_INNER_DRAFT, "lost+found"}


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise not_utf8(path, line) from None


def not_utf8(path: Path, line: int) -> HeadwayError:
    """Return the error for a line that cannot be decoded."""
    return HeadwayError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.")


def json_problem(error: json.JSONDecodeError) -> str:
    """Word a JSON syntax error with its column. The caller adds the file and the line."""
    return f"invalid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."


def read_json(path: Path) -> Any:
    """Read a JSON file. A syntax error becomes a `HeadwayError` that names the line."""
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise HeadwayError(f"{path}, line {error.lineno}: {json_problem(error)}") from None
    except RecursionError:
        raise HeadwayError(f"{path}: the JSON is nested too deeply.") from None
    except ValueError:  # Python refuses to convert a very long integer, and does not say where it is.
        limit = sys.get_int_max_str_digits()
        before_it = re.split(rf"(?<!\d)\d{{{limit + 1}}}", text, maxsplit=1)[0]
        line = before_it.count("\n") + 1
        raise HeadwayError(f"{path}, line {line}: a number has more than {limit:,} digits.") from None


class NewerFormat(HeadwayError):
    """A file is from a later release of Headway, so it must not be taken for a damaged one."""


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read one of Headway's own JSON files, and refuse it if its `format_version` is later than `newest`."""
    content = read_json(path)
    version = content.get("format_version", newest) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise HeadwayError(f"{path} is damaged: it must be a JSON object, whose format_version is a whole number.")
    if version > newest:
        raise NewerFormat(f"{path} has format version {version}; this release reads up to {newest}. Upgrade Headway.")
    return content


def write_json(path: Path, content: object) -> None:
    """Write indented JSON in UTF-8, atomically."""
    with atomic(path) as draft:
        text = json.dumps(content, indent=2, ensure_ascii=False)
        draft.write_text(text + "\n", encoding="utf-8")


def sha256(path: Path) -> str:
    """Return the SHA-256 checksum of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def short_hash(content: object) -> str:
    """Return twelve hexadecimal digits that identify a JSON value, whatever the order of its keys."""
    text = json.dumps(content, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def cache_folder(name: str) -> Path:
    """Return a folder for files that can be made again, under `HEADWAY_CACHE` or else the system's cache folder.

    The folder is created if need be. Only its owner can read it, since token ids give away a dialogue's text.
    """
    root = os.environ.get("HEADWAY_CACHE") or user_cache_dir("headway")
    folder = Path(root) / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def require_empty(folder: Path) -> None:
    """Refuse an output path at which there is a file, or a folder that has content or cannot be written to."""
    if not folder.exists():
        return
    if not folder.is_dir() or any(entry.name not in _NOT_CONTENT for entry in folder.iterdir()):
        raise HeadwayError(f"{folder} already exists and is not empty. Remove it or choose another folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise HeadwayError(f"You may not write to {folder}. Choose another folder.")


def would_overwrite_other_file(path: Path, opening: bytes) -> bool:
    """Return whether writing to `path` would destroy a file that the caller did not write.

    A file that is empty, or that begins with `opening` as the caller's own output does, is safe to replace.
    """
    if not path.exists():
        return False
    with path.open("rb") as file:
        return file.read(len(opening)) not in (b"", opening)


def remove(path: Path) -> None:
    """Delete a file or a whole folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def draft_of(path: Path) -> Path:
    """Return the hidden path beside `path` at which it is written until it is complete."""
    return path.with_name(f".{path.name}.partial")


def discard(folder: Path) -> None:
    """Delete a folder. It becomes a draft first, so that a kill cannot leave half of it under its real name."""
    draft = draft_of(folder)
    remove(draft)
    folder.rename(draft)
    remove(draft)


def publish(draft: Path, path: Path) -> None:
    """Flush a file or folder to disk, then give it its real name. A file that it replaces passes on its permissions."""
    for written in [draft, *draft.rglob("*")]:
        if written.is_file():
            with written.open("rb+") as file:
                os.fsync(file.fileno())
    if draft.parent == path:
        _fill(path, draft)
        return
    if path.is_file():
        shutil.copymode(path, draft)
    draft.replace(path)


def _fill(folder: Path, draft: Path) -> None:
    """Move a draft's entries into the empty folder that holds it."""
    if not draft.is_dir():
        raise HeadwayError(f"{folder} is a folder. Name a file.")
    require_empty(folder)
    for entry in sorted(draft.iterdir()):
        entry.rename(folder / entry.name)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path at which to write a file or folder. It becomes `path` only if the block succeeds.

    An empty folder at `path` is filled and not replaced, since it may be private, a mount point or a shell's own.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path / _INNER_DRAFT if path.is_dir() else draft_of(path)
    remove(draft)  # A process that was killed may have left one.
    try:
        if path.is_file():
            draft.touch(mode=0o600)  # The file that it will replace may be private.
        yield draft
        publish(draft, path)
    except Exception as error:
        cause = full_disk_cause(error)
        if cause is None:
            raise
        raise HeadwayError(f"Could not write {path} ({cause}). Free some disk space.") from None
    finally:
        remove(draft)


@contextmanager
def exclusive(lock_file: Path, refusal: str) -> Iterator[None]:
    """Hold a lock for the length of the block. If another job holds it, raise a `HeadwayError` that says `refusal`."""
    lock = FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise HeadwayError(refusal) from None
    try:
        yield
    finally:
        lock.release()
