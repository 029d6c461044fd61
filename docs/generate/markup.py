"""Markdown that reads the same on GitHub and on the site."""

import re
from collections.abc import Iterable, Sequence

# Help is written for a terminal, so most of its code is not marked as such.
_CODE = re.compile(
    r"""
    `[^`]*`                                     # code that is marked already
    | (?<![\w-]) --[a-z][\w-]* (\.[a-z_]+)*     # a flag
    | \b (data|env|model|trainer) \.[a-z_]+     # a setting
    | \b (null|true|false) \b                   # a value in YAML
    | \w+ [@_] \w+                              # NAME@URL, a budget or a variable
    """,
    re.VERBOSE,
)


class Undescribed(Exception):
    """A flag, a setting or a public definition has no description, so its reference cannot be written."""


def code(text: str) -> str:
    """Mark a text as code."""
    return f"`{text}`"


def sentence(description: str | None, subject: str) -> str:
    """Turn a line of help into a sentence, with its flags marked as code. `subject` names what it describes."""
    if not description:
        raise Undescribed(f"{subject} has no description.")
    text = _CODE.sub(lambda found: code(found[0].strip("`")), description)
    return text[0].upper() + text[1:].removesuffix(".") + "."


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Write a table. A bar within a cell is escaped, since it would end the cell."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def block(text: str, language: str) -> str:
    """Write a fenced block of code."""
    return f"```{language}\n{text}\n```"


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    """Join words as a sentence lists them: "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} {conjunction} {last}" if first else last
