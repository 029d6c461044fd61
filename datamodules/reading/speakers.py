"""Working out which side of the conversation each speaker in a chat log is on."""

from collections.abc import Iterable
from typing import NamedTuple

from headway.core.errors import HeadwayError
from headway.datamodules.reading.tables import Row, Table, column_key
from headway.datamodules.schema import Role
from headway.datamodules.settings import TableLayout

_USUAL_ASSISTANTS = set(
    "assistant agent bot gpt ai model sys support supporter seller sales rep operator advisor persuader tutor".split()
)
_USUAL_USERS = set(
    "user usr customer client human caller visitor buyer seeker persuadee student patient prospect".split()
)
_LISTED_SPEAKERS = 12  # An error message lists at most this many.


class _Speaker(NamedTuple):
    """A speaker, with the number of their first row and their name as it is written there."""

    first_row: int
    name: str
    key: str


def speaker_roles(table: Table, column: int, rows: Iterable[Row], layout: TableLayout) -> dict[str, Role]:
    """Return each speaker's role, by the `column_key` of their name.

    Args:
        table: The chat log.
        column: The index of the column that names the speakers.
        rows: The rows to look at, in the order of the file.
        layout: The names that the user gave for either side. They take precedence over the usual names.
    """
    speakers = _speakers_in(rows, column)
    present = {speaker.key for speaker in speakers}
    listing = ", ".join(repr(speaker.name[:30]) for speaker in speakers[:_LISTED_SPEAKERS])
    named_assistants = {column_key(name) for name in layout.assistant or ()}
    named_users = {column_key(name) for name in layout.user or ()}
    absent = (named_assistants | named_users) - present
    if absent:
        raise HeadwayError(f"{table.path} has no speaker '{min(absent)}'. Its speakers are {listing}.")

    has_assistant = bool(named_assistants or _USUAL_ASSISTANTS & present)
    roles = {}
    for speaker in speakers:
        role = _role_of(speaker.key, named_assistants, named_users, has_assistant)
        if role is None:
            cause = "the message has no speaker"
            if speaker.name:
                cause = f"it is not clear which side '{speaker.name[:30]}' is on"
            place = table.place(speaker.first_row)
            raise HeadwayError(f"{place}: {cause}. The speakers are {listing}. Use --assistant or --user.")
        roles[speaker.key] = role
    return roles


def _speakers_in(rows: Iterable[Row], column: int) -> list[_Speaker]:
    """Return the distinct speakers, in the order of their first rows."""
    speakers = {}
    for number, cells in rows:
        key = column_key(cells[column])
        if key not in speakers:
            speakers[key] = _Speaker(first_row=number, name=cells[column].strip(), key=key)
    return sorted(speakers.values())


def _role_of(key: str, named_assistants: set[str], named_users: set[str], has_assistant: bool) -> Role | None:
    """Return one speaker's role, or None if it cannot be told."""
    if key in named_assistants:
        return "assistant"
    if key in named_users or key in _USUAL_USERS:
        return "user"
    if key in _USUAL_ASSISTANTS:
        return "assistant"
    if key == "system":
        # Some corpora call the assistant "system".
        return "system" if has_assistant else "assistant"
    if not key:
        return None
    # If only one side was named, everyone else is on the other.
    if named_assistants and not named_users:
        return "user"
    if named_users and not named_assistants:
        return "assistant"
    return None
