"""What a reader understood of a source, and what became of everything in it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from headway.core.wording import counted

_LISTED = 12  # A message lists at most this many names.


@dataclass
class Tally:
    """How many things of one kind were read, and how many of them were left out for each reason."""

    read: int = 0
    left_out: Counter[str] = field(default_factory=Counter)

    def skip(self, reason: str, count: int = 1) -> None:
        """Count things that are left out as soon as they are met."""
        self.read += count
        self.left_out[reason] += count

    def record(self, used: int | None = None) -> dict[str, Any]:
        """Return the tally for a manifest. Give `used` where it can be counted apart, as a check on the rest."""
        left_out = dict(+self.left_out)
        if used is None:
            used = self.read - sum(left_out.values())
        return {"read": self.read, "used": used, "left_out": left_out}


@dataclass
class Account:
    """The account of one source.

    Attributes:
        files: The tally of a folder's files.
        sheets: The tally of a workbook's sheets.
        messages: The tally of messages. Each row of a table with one row a message counts as one.
        dialogues: The tally of dialogues.
        understood: What was made of the source, in words, by topic. It may hold names, so it is shown and not stored.
        speakers: The names of those who have each role.
        sides: How many of the messages that are used have each role.
    """

    files: Tally = field(default_factory=Tally)
    sheets: Tally = field(default_factory=Tally)
    messages: Tally = field(default_factory=Tally)
    dialogues: Tally = field(default_factory=Tally)
    understood: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    speakers: dict[str, list[str]] = field(default_factory=dict)
    sides: Counter[str] = field(default_factory=Counter)

    def note(self, topic: str, words: str) -> None:
        """Add to what was understood about a topic."""
        self.understood[topic].append(words)

    def note_speakers(self, role: str, names: list[str]) -> None:
        """Say who has a role. Its messages are counted in `sides` as they are made, since a row may give several."""
        self.speakers[role] = names
        self.understood[role] = []  # This keeps the topic's place among the others.

    def leave_out(self, reason: str, roles: list[str]) -> None:
        """Count a dialogue that is left out, by its messages' roles. The reason reads like "with a broken pledge"."""
        self.dialogues.left_out[reason] += 1
        self.messages.left_out[f"in dialogues {reason}"] += len(roles)
        self.sides.subtract(roles)

    def record(self, used_dialogues: int | None = None, used_messages: int | None = None) -> dict[str, Any]:
        """Return the tallies for a manifest, given how many dialogues and messages came out at the end."""
        containers = {"files": self.files, "sheets": self.sheets}
        tallies = {name: tally.record() for name, tally in containers.items() if tally.read}
        return tallies | {
            "messages": self.messages.record(used_messages),
            "dialogues": self.dialogues.record(used_dialogues),
        }

    def lines(self, mask: Callable[[str], str] = str) -> list[str]:
        """Word the account, one topic a line. `mask` hides the personal details in a speaker's name."""
        topics = {topic: _joined(notes) for topic, notes in self.understood.items()}
        for role, names in self.speakers.items():
            count = counted(self.sides[role], "message")
            topics[role] = f"{_speakers(names, mask)} ({count})" if names else count
            if not self.sides[role]:
                del topics[role]
        for name, tally in self.record().items():
            if tally["read"]:
                topics[name] = _tally_text(tally)
        return [f"{topic.capitalize() + ':':<11} {words}." for topic, words in topics.items()]


def _tally_text(tally: dict[str, Any]) -> str:
    text = f"{tally['read']:,} read, {tally['used']:,} used"
    left_out = ", ".join(f"{count:,} {reason}" for reason, count in tally["left_out"].items())
    return f"{text}; left out: {left_out}" if left_out else text


def _speakers(names: list[str], mask: Callable[[str], str]) -> str:
    shown = [mask(name) for name in names[:_LISTED]]
    if shown == names[:_LISTED]:
        return listing(names)
    return f"{counted(len(names), 'speaker')}, shown here as {listing(dict.fromkeys(shown))}"


def _joined(notes: list[str]) -> str:
    shown = "; ".join(notes[: 2 * _LISTED])
    return shown if len(notes) <= 2 * _LISTED else f"{shown}; and {len(notes) - 2 * _LISTED:,} more"


def listing(names: Collection[str], most: int = _LISTED) -> str:
    """List names in quotes for a message, cutting long ones short and counting those beyond the `most`."""
    shown = ", ".join(repr(name[:60]) for name in islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
