"""Reading files with errors that name the line, and writing them so that a crash never leaves half a result."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError

# This is the folder of the recipes and tasks that are installed with Headway.
SHIPPED = Path(__file__).parents[1] / "recipes"


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise HeadwayError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def json_problem(error: json.JSONDecodeError) -> str:
    """Word a JSON syntax error with its column. The caller adds the file and the line."""
    return f"invalid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."


def read_json(path: Path) -> Any:
    """Read a JSON file. A syntax error becomes a `HeadwayError` that names the line."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise HeadwayError(f"{path}, line {error.lineno}: {json_problem(error)}") from None
    except RecursionError:
        raise HeadwayError(f"{path}: the JSON is nested too deeply.") from None


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read one of Headway's own JSON files, and refuse it if its `format_version` is later than `newest`."""
    content = read_json(path)
    version = content.get("format_version", newest)
    if version > newest:
        raise HeadwayError(f"{path} has format version {version}; this release reads up to {newest}. Upgrade Headway.")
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
    import pooch

    root = os.environ.get("HEADWAY_CACHE") or pooch.os_cache("headway")
    folder = Path(root) / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def require_empty(folder: Path) -> None:
    """Refuse an output path at which there is a file, or a folder with anything in it."""
    if not folder.exists():
        return
    if not folder.is_dir() or any(folder.iterdir()):
        raise HeadwayError(f"{folder} already exists and is not empty. Remove it or choose another folder.")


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


def publish(draft: Path, path: Path) -> None:
    """Flush a file or folder to disk, then give it its real name in one step."""
    for written in [draft, *draft.rglob("*")]:
        if written.is_file():
            with written.open("rb+") as file:
                os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path at which to write a file or folder. It becomes `path` only if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    remove(draft)  # A process that was killed may have left one.
    try:
        yield draft
        publish(draft, path)
    finally:
        remove(draft)
