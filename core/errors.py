"""The error for faults that the user can fix, and functions that word its messages."""

import errno
import os
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

from pydantic import ValidationError

# Safetensors, PyTorch and SQLite raise general exceptions when there is no room, so only their words give the cause.
_NO_ROOM = (
    os.strerror(errno.ENOSPC),
    os.strerror(errno.EDQUOT),
    os.strerror(errno.EFBIG),
    "database or disk is full",
    "file write failed",
    "unexpected pos ",
)


class HeadwayError(Exception):
    """A fault in the input or the settings. Commands print its message without a traceback."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency. If it is missing, tell the user to install the `extra` that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise HeadwayError(
            f"This needs {error.name}, from the `{extra}` extra. In Headway's folder: pip install '.[{extra}]'"
        ) from None


def full_disk_cause(error: BaseException) -> str | None:
    """Return the words with which a library's error says that there was no room to write, or None for any other."""
    text = f"{error} {error.__context__ or ''}"
    return next((phrase.strip() for phrase in _NO_ROOM if phrase in text), None)


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the known word closest to a mistyped one, or lists them all if none is close."""
    choices = sorted(known)
    close = get_close_matches(word, choices, n=1)
    if close:
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}."


def first_problem(error: ValidationError) -> str:
    """Say where and why validation failed, without echoing the input, which may be dialogue text."""
    problem = error.errors(include_input=False)[0]
    cause = problem["msg"].removeprefix("Value error, ")
    cause = cause.replace(" after validation", "")
    # Pydantic is given one line of a file at a time, so its "line 1" would mislead.
    cause = cause.replace(" at line 1 column", " at column")
    place = _field_path(problem["loc"])
    return f"{place}: {cause}" if place else cause


def _field_path(location: Iterable[int | str]) -> str:
    """Write pydantic's location of a field as in `messages[0].role`."""
    steps = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in location]
    return "".join(steps).lstrip(".")
