"""Users' conversations and memories in SQLite. Every change is one transaction.

A user has any number of conversations, each with a name and its own turns. The memory belongs to the user: the
profile, the events and the notes come from all of their conversations. `memory_format` describes the tables.
"""

import json
import sqlite3
import textwrap
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from headway.agents.memory_format import MAIN, digest_of, prepare_tables
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Dialogue, EventState, Memory, Message
from headway.datamodules.text.prompts import SHOWN_STATES
from headway.datamodules.text.rendering import SPEAKER_NAMES

NOTE_CHARACTERS = 400  # An encoder reads a text of this length whole.
_ALL = -1  # As a LIMIT, this means none.
_IN_CONVERSATION = "user = ? AND conversation = ?"
_COUNT = f"SELECT coalesce(max(number) + 1, 0) FROM turns WHERE {_IN_CONVERSATION}"
_NOT_IN_TAIL = f"user = ? AND turn NOT IN (SELECT id FROM turns WHERE {_IN_CONVERSATION} AND number >= ?)"


class StoreFailure(HeadwayError):
    """The database cannot be read or written, as when its disk is full."""


class Note(NamedTuple):
    """A text that the retriever can find. Its vector is float32 bytes, or None if the encoder has not made one."""

    id: int
    text: str
    vector: bytes | None


class Place(NamedTuple):
    """Where one of a user's turns stands."""

    conversation: str
    number: int


class Listing(NamedTuple):
    """One of a user's conversations: its name, how many messages it has, and the first thing that the user said."""

    name: str
    messages: int
    opening: str


def notes_of(message: Message) -> list[str]:
    """Return the paper's raw memories: what the user said or was true of the setting, cut into short notes."""
    if message.role in ("assistant", "tool"):
        return []
    return [f"{SPEAKER_NAMES[message.role]}: {piece}" for piece in textwrap.wrap(message.content, NOTE_CHARACTERS)]


def _as_stored(message: Message) -> str:
    """Return a message's JSON without its memory's events, since the `updates` table holds each of those once."""
    return message.model_dump_json(exclude_defaults=True, exclude={"memory": {"states", "earlier_states"}})


def _from_stored(text: str) -> Message:
    """Read a stored message. Its text is not validated, since a turn of several messages may exceed one's limit."""
    fields = json.loads(text)
    message = Message.model_validate(fields | {"content": ""})
    message.content = fields.get("content", "")
    return message


def _with_states(memory: Memory, states: list[EventState], earlier: int) -> Memory:
    """Give a memory these events, and the number of those before them as `earlier_states`."""
    update: dict[str, object] = {"states": states}
    if earlier:
        update["earlier_states"] = earlier
    return memory.model_copy(update=update)


def _without(user: str, tail: Place | None) -> tuple[Any, ...]:
    """Return the values for `_NOT_IN_TAIL`. No conversation's name equals NULL, so None leaves nothing out."""
    return user, user, *(tail or (None, 0))


def _delete_from(database: sqlite3.Connection, user: str, start: Place) -> int:
    """Delete a conversation's turns from `start` on, and return how many there were.

    A later reply in another conversation holds a copy of each note that it retrieved. The copies of the deleted notes
    go too, and so does the reply's summary of them.
    """
    doomed = f"FROM turns WHERE {_IN_CONVERSATION} AND number >= ?"
    notes = database.execute(
        f"SELECT turn, text FROM notes WHERE turn IN (SELECT id {doomed})", (user, *start)
    ).fetchall()
    count = database.execute(f"DELETE {doomed}", (user, *start)).rowcount
    if not notes:
        return count
    texts = {text for _, text in notes}
    later = "SELECT id, message FROM turns WHERE user = ? AND id > ? AND json_valid(message)"
    for reply_id, stored in database.execute(later, (user, min(turn for turn, _ in notes))).fetchall():
        fields = json.loads(stored)
        memory = fields.get("memory") or {}
        if texts.intersection(memory.get("notes", ())):
            memory["notes"] = [note for note in memory["notes"] if note not in texts]
            memory.pop("recalled", None)
            database.execute("UPDATE turns SET message = ? WHERE id = ?", (json.dumps(fields), reply_id))
    return count


class MemoryStore:
    """What an agent remembers of its users, in a file that only its owner can read.

    Without a path, the store lasts only as long as the process. Where a method takes a `tail`, it leaves out what
    came of that conversation's turns from that number on, which are about to be replaced.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path).expanduser() if path else None
        if self.path and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        self._database = sqlite3.connect(self.path or ":memory:", timeout=30, check_same_thread=False)
        with self._transaction() as database:
            prepare_tables(database, self.path)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit at the end, or roll back on an error and word that error for the user."""
        try:
            with self._database:
                yield self._database
        except sqlite3.Error as error:
            raise StoreFailure(f"{self.path}: {error}.") from None

    def _execute(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        """Run one statement in a transaction of its own, and return its rows."""
        with self._transaction() as database:
            return database.execute(statement, values).fetchall()

    def count(self, user: str, conversation: str = MAIN) -> int:
        """Return how many turns a conversation has, which is also the number of its next turn."""
        [(count,)] = self._execute(_COUNT, user, conversation)
        return count

    def last_id(self, user: str, conversation: str) -> int | None:
        """Return the id of a conversation's last turn. It changes whenever the conversation does."""
        statement = f"SELECT id FROM turns WHERE {_IN_CONVERSATION} ORDER BY number DESC LIMIT 1"
        rows = self._execute(statement, user, conversation)
        return rows[0][0] if rows else None

    def _column(self, column: str, user: str, start: Place, most: int) -> list[Any]:
        statement = f"SELECT {column} FROM turns WHERE {_IN_CONVERSATION} AND number >= ? ORDER BY number LIMIT ?"
        return [value for (value,) in self._execute(statement, user, *start, most)]

    def turns(self, user: str, start: Place, most: int = _ALL) -> list[Message]:
        """Return a conversation's turns from `start` on."""
        return [_from_stored(text) for text in self._column("message", user, start, most)]

    def digests(self, user: str, start: Place, most: int) -> list[bytes]:
        """Return the digests of a conversation's turns from `start` on."""
        return self._column("digest", user, start, most)

    def places(self, user: str, digest: bytes, most: int) -> list[Place]:
        """Return where the user's turns with this digest stand, the latest first."""
        statement = "SELECT conversation, number FROM turns WHERE user = ? AND digest = ? ORDER BY id DESC LIMIT ?"
        return [Place(*row) for row in self._execute(statement, user, digest, most)]

    def latest_turns(self, user: str, most: int) -> list[Message]:
        """Return the user's turns in any conversation, the latest first."""
        rows = self._execute("SELECT message FROM turns WHERE user = ? ORDER BY id DESC LIMIT ?", user, most)
        return [_from_stored(text) for (text,) in rows]

    def memory(self, user: str, most_states: int | None = None, tail: Place | None = None) -> Memory:
        """Return the user's latest profile and agenda, with all their events in order, or with the latest ones."""
        statement = f"SELECT profile, agenda FROM updates WHERE {_NOT_IN_TAIL} ORDER BY turn DESC LIMIT 1"
        latest = self._execute(statement, *_without(user, tail))
        if not latest:
            return Memory()
        [(profile, agenda)] = latest
        memory = Memory(profile=profile, agenda=agenda)
        return self._with_events(memory, most_states or _ALL, _NOT_IN_TAIL, *_without(user, tail))

    def _with_events(self, memory: Memory, most: int, condition: str, *values: object) -> Memory:
        """Give a memory the events of the latest updates that meet an SQL condition, which takes these values."""
        [(total,)] = self._execute(f"SELECT count(*) FROM updates WHERE {condition}", *values)
        rows = self._execute(f"SELECT state FROM updates WHERE {condition} ORDER BY turn DESC LIMIT ?", *values, most)
        states = [EventState.model_validate_json(state) for (state,) in reversed(rows)]
        return _with_states(memory, states, earlier=total - len(states))

    def last_reply(self, user: str, conversation: str) -> Message:
        """Return a conversation's last turn. Its memory, if it has one, has the events that the agent saw."""
        last = Place(conversation, self.count(user, conversation) - 1)
        (reply,) = self.turns(user, last)
        if reply.memory:
            reply_id = self.last_id(user, conversation)
            reply.memory = self._with_events(reply.memory, SHOWN_STATES, "user = ? AND turn < ?", user, reply_id)
        return reply

    def add_turns(
        self, user: str, first: int, said: Sequence[Message], conversation: str = MAIN, replacing: bool = False
    ) -> None:
        """Store messages, numbered from `first`, with their notes.

        If `first` is not the conversation's next number, nothing is stored. With `replacing`, the turns from `first` on
        are deleted first, along with their notes and memory updates.
        """
        with self._transaction() as database:
            database.execute("BEGIN IMMEDIATE")
            if replacing:
                _delete_from(database, user, Place(conversation, first))
            if database.execute(_COUNT, (user, conversation)).fetchone() != (first,):
                raise HeadwayError("Another process changed this conversation during the turn. Say it again.")
            for number, message in enumerate(said, first):
                digest = digest_of(message.role, message.content)
                row = (user, conversation, number, message.role, _as_stored(message), digest)
                turn = database.execute("INSERT INTO turns VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
                notes = [(turn, user, note) for note in notes_of(message)]
                database.executemany("INSERT INTO notes VALUES (NULL, ?, ?, ?, '', NULL)", notes)

    def add_update(self, reply_id: int | None, state: EventState, profile: str, agenda: str) -> None:
        """Store the memory update that followed a reply, unless the reply was deleted while the update was written."""
        statement = "INSERT INTO updates SELECT id, user, ?, ?, ? FROM turns WHERE id = ?"
        self._execute(statement, state.model_dump_json(), profile, agenda, reply_id)

    def notes(self, user: str, encoder: str, after: int, most: int, tail: Place | None = None) -> list[Note]:
        """Return the notes that follow the id `after`, with those of their vectors that this encoder made."""
        columns = "id, text, iif(encoder = ?, vector, NULL)"
        statement = f"SELECT {columns} FROM notes WHERE {_NOT_IN_TAIL} AND id > ? ORDER BY id LIMIT ?"
        return [Note(*row) for row in self._execute(statement, encoder, *_without(user, tail), after, most)]

    def count_notes(self, user: str, up_to: int, tail: Place | None = None) -> int:
        """Return how many of the user's notes have an id of at most `up_to`."""
        statement = f"SELECT count(*) FROM notes WHERE {_NOT_IN_TAIL} AND id <= ?"
        [(count,)] = self._execute(statement, *_without(user, tail), up_to)
        return count

    def add_vectors(self, encoder: str, vectors: dict[int, bytes]) -> None:
        """Store vectors by their notes' ids, in place of any that another encoder made."""
        rows = [(encoder, vector, note_id) for note_id, vector in vectors.items()]
        with self._transaction() as database:
            database.executemany("UPDATE notes SET encoder = ?, vector = ? WHERE id = ?", rows)

    def users(self) -> dict[str, int]:
        """Return each user's name and number of turns."""
        return dict(self._execute("SELECT user, count(*) FROM turns GROUP BY user"))

    def _counts(self, user: str) -> dict[str, int]:
        statement = "SELECT conversation, count(*) FROM turns WHERE user = ? GROUP BY 1 ORDER BY max(id) DESC"
        return dict(self._execute(statement, user))

    def conversations(self, user: str) -> list[Listing]:
        """Return the user's conversations, the one with the latest turn first."""
        first_said = f"SELECT message FROM turns WHERE {_IN_CONVERSATION} AND role = 'user' ORDER BY number LIMIT 1"
        listings = []
        for name, count in self._counts(user).items():
            rows = self._execute(first_said, user, name)
            listings.append(Listing(name, count, _from_stored(rows[0][0]).content if rows else ""))
        return listings

    def require(self, user: str, conversation: str | None = None) -> None:
        """Refuse a user, or one conversation of theirs, of which nothing is stored."""
        names = self._counts(user)
        where = self.path or "The memory"
        if not names:
            raise HeadwayError(f"{where} holds nothing of the user {json.dumps(user)}.")
        if conversation is not None and conversation not in names:
            raise HeadwayError(f"{where} holds no conversation {json.dumps(conversation)} of {json.dumps(user)}.")

    def export(self, user: str, conversation: str = MAIN, repeat_events: bool = False) -> Dialogue:
        """Return a conversation as a dialogue in which each reply has the memory behind it.

        A reply's memory has the latest events, which are those that the agent saw. The dialogue's own memory is the
        user's as the conversation left it, with every event since the conversation began.

        Args:
            repeat_events: Whether each reply has all the events before it. The size then grows quadratically.
        """
        self.require(user, conversation)
        messages = self.turns(user, Place(conversation, 0))
        ids = self._column("id", user, Place(conversation, 0), _ALL)
        statement = "SELECT turn, state, profile, agenda FROM updates WHERE user = ? AND turn <= ? ORDER BY turn"
        updates = self._execute(statement, user, ids[-1])
        updated_after = [turn for turn, *_ in updates]
        most_states = len(updates) if repeat_events else SHOWN_STATES
        first_needed = max(0, bisect_left(updated_after, ids[0]) - most_states)
        states = [EventState.model_validate_json(state) for _, state, *_ in updates[first_needed:]]

        for turn, message in zip(ids, messages, strict=True):
            if message.memory:
                known = bisect_left(updated_after, turn)
                earlier = max(0, known - most_states)
                seen = states[earlier - first_needed : known - first_needed]
                message.memory = _with_states(message.memory, seen, earlier)
        memory = None
        if any(message.memory for message in messages):
            profile, agenda = updates[-1][2:] if updates else (None, None)
            memory = _with_states(Memory(profile=profile, agenda=agenda), states, first_needed)
        name = user if conversation == MAIN else f"{user}/{conversation}"
        # This skips validation, because a store may hold more messages than a dialogue that is read from a file.
        return Dialogue.model_construct(id=name, messages=messages, memory=memory)

    def erase(self, user: str, conversation: str | None = None) -> int:
        """Delete all of a user, or one conversation, without reading it, and return how many turns there were."""
        with self._transaction() as database:
            if conversation is None:
                return database.execute("DELETE FROM turns WHERE user = ?", [user]).rowcount
            return _delete_from(database, user, Place(conversation, 0))
