"""One stored conversation as the agent's next turn sees it, which may be as a client has just edited it."""

from collections.abc import Sequence
from typing import NamedTuple

from headway.agents.memory_store import MemoryStore, Place
from headway.datamodules.schema import Memory, Message
from headway.datamodules.text.prompts import RECENT_TURNS, recent_start


class Revision(NamedTuple):
    """How a client's history differs from the stored one.

    Attributes:
        kept: How many of the stored turns stay.
        added: The client's messages that follow those, and that the store lacks.
        sent: The client's whole history, which the model is shown. It may lack early turns, or have new instructions.
    """

    kept: int
    added: Sequence[Message] = ()
    sent: Sequence[Message] | None = None


class Transcript:
    """A conversation's turns, and the memory of its user.

    Attributes:
        revision: If it is set, everything reads as if the revision were stored. The store itself changes only with
            the next `add`, so a turn that fails loses nothing.
        most_states: How many of the user's latest events `memory` holds, or None for all of them.
    """

    def __init__(self, store: MemoryStore, user: str, name: str) -> None:
        self.store = store
        self.user = user
        self.name = name
        self.revision: Revision | None = None
        self.most_states: int | None = None

    @property
    def kept(self) -> int:
        """How many of the stored turns stay."""
        return self.revision.kept if self.revision else self.store.count(self.user, self.name)

    @property
    def tail(self) -> Place | None:
        """Where the stored turns that are to be replaced begin, if there are any."""
        if self.revision and self.revision.kept < self.store.count(self.user, self.name):
            return Place(self.name, self.revision.kept)
        return None

    def count(self) -> int:
        """Return how many turns there are, which is also the number of the next one."""
        return self.kept + len(self._added)

    @property
    def _added(self) -> Sequence[Message]:
        return self.revision.added if self.revision else ()

    def turns(self, start: int, stop: int) -> list[Message]:
        """Return the turns with the numbers from `start` to before `stop`."""
        kept = self.kept
        stored = self.store.turns(self.user, Place(self.name, start), most=max(0, min(stop, kept) - start))
        return [*stored, *self._added[max(0, start - kept) : max(0, stop - kept)]]

    def history(self, coming: Sequence[Message], most: int = RECENT_TURNS) -> list[Message]:
        """Return any opening instructions, and fewer than `most` of the latest turns, once `coming` follows them.

        The first turn advances by half of `most` at a time, so that the prompts of neighbouring turns share a prefix.
        """
        sent = self.revision.sent if self.revision else None
        count = self.count() if sent is None else len(sent)
        start = recent_start(count + len(coming), most)
        if sent is None:
            opening = self.turns(0, 1) if start else []
            earlier = self.turns(start, count)
        else:
            opening = list(sent[:1]) if start else []
            earlier = list(sent[start:])
        instructions = [message for message in opening if message.role == "system"]
        return [*instructions, *earlier, *coming[max(0, start - count) :]]

    def memory(self) -> Memory:
        """Return the user's memory, from all of their conversations."""
        return self.store.memory(self.user, self.most_states, self.tail)

    def add(self, first: int, said: Sequence[Message]) -> int | None:
        """Store any revision, and after it these messages, numbered from `first`. Return the id of the last one."""
        added = self._added
        self.store.add_turns(self.user, first - len(added), [*added, *said], self.name, self.tail is not None)
        self.revision = None
        return self.store.last_id(self.user, self.name)
