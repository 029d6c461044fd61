"""Working out which side of the conversation each speaker in a chat log is on."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from headway.core.errors import HeadwayError
from headway.datamodules.reading.account import Account, listing
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs.frame import Column
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.schema import Role, Side

TOOL_CALLERS = ("functioncall", "toolcall")  # ShareGPT writes a tool call as a message from one of these.
THINKERS = ("reasoning", "thinking", "thought")  # A message from one of these is the assistant's reasoning.
PRIVATE_KIND = re.compile(
    r"(private?|internal|interne?)(note|comment|message|only|notiz|kommentar)|(agent|staff)(note|comment|only)|"
    r"note(interne|privée)|nota(interna|privada)?|note|notiz|private?|internal|whisper|agentsonly"
)

_USUAL_NAMES: dict[Role, str] = {
    "assistant": "assistant agent bot chatbot gpt chatgpt ai model sys support supporter supportagent seller sales rep "
    "operator advisor adviser persuader tutor teacher admin staff therapist counselor counsellor outbound outgoing "
    "agente berater mitarbeiter conseiller atendente 客服",
    "user": "user usr enduser customer client human caller visitor buyer seeker persuadee student patient prospect "
    "lead contact requester guest prompter inbound incoming cliente kunde kundin usuario utilisateur 用户 客户",
    "system": "system developer systemmessage systemevent event activity notification",
    "tool": "tool function ipython observation functionresponse toolresponse toolresult functions",
}
_USUAL_ROLES = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}
# This finds the role in "Visitor 4711", in "Anna (Agent)" and in "functions.search".
_AROUND_ROLE = re.compile(r"[()\[\]#]|\d+| - |(?<=^functions)\.")


@lru_cache(maxsize=4096)
def usual_role(name: str) -> Role | None:
    """Return the role that a speaker of this name usually has, or None if the name does not tell."""
    keys = column_keys(_AROUND_ROLE.split(name))
    if keys.intersection(TOOL_CALLERS) or column_key(name) in THINKERS:
        return "assistant"
    roles = {_USUAL_ROLES[key] for key in keys if key in _USUAL_ROLES}
    return roles.pop() if len(roles) == 1 else None


@lru_cache(maxsize=4096)
def writes_notes(name: str) -> bool:
    """Return whether a speaker's name marks a private note, as "Agent (internal)" does. "Client (private)" is none."""
    first_word, _, other_words = name.replace("_", " ").partition(" ")
    parts = [*_AROUND_ROLE.split(name), other_words if usual_role(first_word) == "assistant" else ""]
    if usual_role(name) == "user":
        return False
    # An intern is a person, but "Berater (intern)" is German for a note.
    return "(intern)" in name or any(map(PRIVATE_KIND.fullmatch, column_keys(parts)))


def _speaker_key(name: str) -> str:
    return column_key(name) or name


def _stored_name(name: str) -> str:
    """Return a name as a layout stores it. A layout is published with its model, so a person's name is hashed."""
    key = _speaker_key(name)
    if key in _USUAL_ROLES:
        return key
    return "sha256:" + hashlib.sha256(key.encode(errors="replace")).hexdigest()[:12]


@dataclass
class Sides:
    """Who is on which side.

    Attributes:
        roles: Each speaker's role, by their name as it is written.
        stored: The sides of the stated and the usual names, for a `Layout`.
        others: The side of everyone else, if the user named only one side.
    """

    roles: dict[str, Role]
    stored: dict[str, Side]
    others: Side | None


def find_sides(column: Column, dialogues: Sequence[Sequence[int]], names: Names, account: Account) -> Sides:
    """Give each speaker a role. Names that the user stated come first, then those of the model, then the usual ones.

    Args:
        column: The column that names the speakers.
        dialogues: The rows of each dialogue's messages, in order.
        names: What the user stated, and what the model remembers.
        account: Where the result is noted.
    """
    speakers = column.texts
    counts = Counter(speakers[row] for rows in dialogues for row in rows)
    stated = _stated_sides(column, counts, names)
    sides = set(stated.values())
    others: Side | None = None
    if len(sides) == 1:
        others = "user" if sides == {"assistant"} else "assistant"

    roles: dict[str, Role] = {}
    for name in counts:
        role = stated.get(_speaker_key(name)) or _unstated_role(name, others, names)
        if not name or role is None:
            cause = f"it is not clear which side '{name[:30]}' is on" if name else "the message has no speaker"
            place = column.frame.place(speakers.index(name) if name else _first_row(dialogues, speakers))
            raise HeadwayError(f"{place}: {cause}. The speakers are {listing(counts)}. Use --assistant or --user.")
        roles[name] = role
    # Some corpora call the assistant "system". A system that only ever opens a dialogue is a prompt.
    if "assistant" not in roles.values():
        answering = {speakers[row] for rows in dialogues for row in rows[1:]}
        roles |= {name: "assistant" for name in answering if column_key(name) == "system" and "system" not in stated}

    for role in _USUAL_NAMES:
        account.note_speakers(role, [name for name, _ in counts.most_common() if roles[name] == role])
    stored: dict[str, Side] = {}
    for name, role in roles.items():
        if role in ("assistant", "user") and (_speaker_key(name) in stated or column_key(name) in _USUAL_ROLES):
            stored[_stored_name(name)] = "user" if role == "user" else "assistant"
    stored.pop("system", None)  # What it means is decided anew for each log.
    return Sides(roles, dict(sorted(stored.items())), others)


def _first_row(dialogues: Sequence[Sequence[int]], speakers: Sequence[str]) -> int:
    return min(row for rows in dialogues for row in rows if not speakers[row])


def _stated_sides(column: Column, speakers: Mapping[str, int], names: Names) -> dict[str, Side]:
    present = set(map(_speaker_key, speakers))
    stated: dict[str, Side] = {}
    named: dict[Side, list[str] | None] = {"assistant": names.stated.assistant, "user": names.stated.user}
    for side, speakers_named in named.items():
        for name in speakers_named or ():
            if _speaker_key(name) not in present:
                place = column.frame.parts[0].place
                raise HeadwayError(f"{place} has no speaker '{name}'. Its speakers are {listing(speakers)}.")
            if stated.setdefault(_speaker_key(name), side) != side:
                raise HeadwayError(f"'{name}' is in both --assistant and --user.")
    return stated


def _unstated_role(name: str, others: Side | None, names: Names) -> Role | None:
    usual = usual_role(name)
    if usual in ("system", "tool") or column_key(name) in (*TOOL_CALLERS, *THINKERS):
        return usual
    if names.stated.assistant or names.stated.user:
        return others or usual
    remembered = names.remembered
    return (remembered.sides.get(_stored_name(name)) if remembered.sides else None) or usual or remembered.others


def require_both_sides(column: Column, roles: Mapping[str, Role]) -> None:
    """Refuse a log in which nobody is on one of the two sides."""
    for side in ("assistant", "user"):
        if side not in roles.values():
            raise HeadwayError(
                f"{column.frame.parts[0].place}: only one side speaks, since none of {listing(roles)} is the {side}. "
                f"Name that side with --{side}, or another column than '{column.name}' with --speaker-column."
            )
