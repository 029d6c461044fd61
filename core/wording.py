"""Small pieces of the messages that users read: counts, shortened texts and lists of changes."""

from collections.abc import Iterable, Mapping
from typing import Any

_SHOWN_CHARACTERS = 100  # A changed setting is shown whole up to this length, which most paths stay within.
_CONTEXT_CHARACTERS = 20


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Write a count with its noun, as in "1 reply" and "1,200 replies". Give the `plural` unless it only adds an s."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def shortened(text: str, most: int) -> str:
    """Return a text of up to `most` characters as it is, and a longer one cut off there with an ellipsis."""
    return text if len(text) <= most else f"{text[:most].rstrip()}…"


def indented(lines: Iterable[str]) -> str:
    """Put each line on an indented line of its own, to follow a colon in a message."""
    return "".join(f"\n  {line}" for line in lines)


def changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describe each of the settings in `now` that had another value before, as "KEY: was OLD, now NEW".

    A long text, such as a system prompt, is shown on one line, and only around its first difference.
    """
    lines = []
    for key, value in now.items():
        if before.get(key) != value:
            old, new = _excerpts(str(before.get(key)), str(value))
            lines.append(f"{key}: was {old}, now {new}")
    return lines


def _excerpts(old: str, new: str) -> list[str]:
    start = 0
    if max(len(old), len(new)) > _SHOWN_CHARACTERS:
        alike = 0
        while alike < min(len(old), len(new)) and old[alike] == new[alike]:
            alike += 1
        start = max(0, alike - _CONTEXT_CHARACTERS)
    ellipsis = "…" if start else ""
    return [ellipsis + shortened(text[start:], _SHOWN_CHARACTERS).replace("\n", "\\n") for text in (old, new)]
