"""Reading text, and writing so that a crash never leaves half a result."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError

SHIPPED = Path(__file__).parents[1] / "recipes"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise HeadwayError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def json_problem(error: json.JSONDecodeError) -> str:
    return f"invalid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise HeadwayError(f"{path}, line {error.lineno}: {json_problem(error)}") from None
    except RecursionError:
        raise HeadwayError(f"{path}: the JSON is nested too deeply.") from None


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read one of Headway's own JSON files, refusing a format that a later release wrote."""
    content = read_json(path)
    if content.get("format_version", newest) > newest:
        raise HeadwayError(
            f"{path} has format version {content['format_version']}; this release reads up to {newest}. "
            "Upgrade Headway."
        )
    return content


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def short_hash(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def cache_folder(name: str) -> Path:
    """A folder for what can be made again. Only its owner can read it, since token ids are dialogue text."""
    import pooch

    folder = Path(os.environ.get("HEADWAY_CACHE") or pooch.os_cache("headway")) / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HeadwayError(f"{folder} already exists and is not empty. Remove it or choose another folder.")


def holds_something_else(path: Path, opening: bytes) -> bool:
    """Whether writing here would destroy a file other than an earlier one that begins with `opening`."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        return file.read(len(opening)) not in (b"", opening)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def draft_of(path: Path) -> Path:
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
    """Yield a place to write a file or folder, which becomes `path` only if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    remove(draft)
    try:
        yield draft
        publish(draft, path)
    finally:
        remove(draft)
