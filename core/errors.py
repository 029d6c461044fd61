"""The error that the user can mend, and helpers that word it."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any

from pydantic import ValidationError


class HeadwayError(Exception):
    """A fault in the input or the settings. Commands print its message without a traceback."""


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise HeadwayError(
            f"This needs {error.name}, from the `{extra}` extra. In Headway's folder: pip install '.[{extra}]'"
        ) from None


def suggest(word: str, known: Iterable[str]) -> str:
    """Name the likeliest intended word or, failing that, all of them."""
    known = sorted(known)
    close = get_close_matches(word, known, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known)}."


def first_problem(error: ValidationError) -> str:
    """Say where and why validation failed, without echoing the input, which may be dialogue text."""
    problem = error.errors(include_input=False)[0]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    cause = problem["msg"].removeprefix("Value error, ").replace(" after validation", "")
    cause = cause.replace(" at line 1 column", " at column")
    return f"{place}: {cause}" if place else cause
