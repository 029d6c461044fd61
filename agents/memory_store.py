"""Each user's turns and memory in SQLite. Every statement names its user, and every change is one transaction.

There are three tables. `turns` holds a user's messages, numbered from 0. `updates` holds the memory update that
followed a reply, under that reply's number. `notes` holds the texts that the retriever searches, with their vectors.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from headway.core.errors import HeadwayError
from headway.datamodules.schema import Dialogue, EventState, Memory, Message
from headway.datamodules.text.prompts import SHOWN_STATES, recent_start

FORMAT_VERSION = 1
_APPLICATION_ID = 0x48656164  # These bytes spell "Head", and mark a database as Headway's.
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS turns (user TEXT, number INTEGER, role TEXT, message TEXT, PRIMARY KEY (user, number));
CREATE TABLE IF NOT EXISTS updates (
    user TEXT, number INTEGER, state TEXT, profile TEXT, agenda TEXT, PRIMARY KEY (user, number));
CREATE TABLE IF NOT EXISTS notes (user TEXT, number INTEGER, text TEXT, encoder TEXT, vector BLOB);
CREATE INDEX IF NOT EXISTS notes_by_user ON notes (user);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Note(NamedTuple):
    """A text that the retriever can find. Its vector is float32 bytes, or None if the encoder has not made one."""

    id: int
    text: str
    vector: bytes | None


def _as_stored(message: Message) -> str:
    """Return a message's JSON without its memory's events, since the `updates` table holds each of those once."""
    return message.model_dump_json(exclude_defaults=True, exclude={"memory": {"states"}})


def _from_stored(text: str) -> Message:
    """Read a stored message. Its text is not validated, since a turn of several messages may exceed one's limit."""
    fields = json.loads(text)
    message = Message.model_validate(fields | {"content": ""})
    message.content = fields.get("content", "")
    return message


def _with_states(memory: Memory, states: list[EventState], known: int, most: int) -> Memory:
    """Give a memory the last `most` of the first `known` events, and count any before those as `earlier_states`."""
    earlier = max(0, known - most)
    update: dict[str, object] = {"states": states[earlier:known]}
    if earlier:
        update["earlier_states"] = earlier
    return memory.model_copy(update=update)


class MemoryStore:
    """What an agent remembers of its users, in a file that only its owner can read.

    Without a path, the store lasts only as long as the process.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path).expanduser() if path else None
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        self._database = sqlite3.connect(self.path or ":memory:", timeout=30, check_same_thread=False)
        self._check_or_create_tables()

    def _check_or_create_tables(self) -> None:
        with self._transaction() as database:
            (application_id,) = database.execute("PRAGMA application_id").fetchone()
            (version,) = database.execute("PRAGMA user_version").fetchone()
            (table_count,) = database.execute("SELECT count(*) FROM sqlite_master").fetchone()
            if table_count and application_id != _APPLICATION_ID:
                raise HeadwayError(f"{self.path} is another program's database.")
            if version > FORMAT_VERSION:
                raise HeadwayError(f"{self.path} has format version {version}. Upgrade Headway.")
            database.execute("PRAGMA secure_delete = ON")  # What is erased is then overwritten in the file.
            if not table_count:
                database.executescript(_TABLES)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit at the end, or roll back on an error and word that error for the user."""
        try:
            with self._database:
                yield self._database
        except sqlite3.IntegrityError:
            raise HeadwayError("Another process added to this user's dialogue during the turn. Say it again.") from None
        except sqlite3.Error as error:
            raise HeadwayError(f"{self.path}: {error}.") from None

    def _execute(self, statement: str, *values: str | int) -> list[tuple[Any, ...]]:
        """Run one statement in a transaction of its own, and return its rows."""
        with self._transaction() as database:
            return database.execute(statement, values).fetchall()

    def count(self, user: str) -> int:
        """Return how many turns the user's dialogue has, which is also the number of its next turn."""
        [(count,)] = self._execute("SELECT coalesce(max(number) + 1, 0) FROM turns WHERE user = ?", user)
        return count

    def turns(self, user: str, start: int = 0) -> list[Message]:
        """Return the turns from number `start` on. Any opening instructions come first, even if `start` is later."""
        opening = []
        if start > 0:
            opening = self._execute("SELECT message FROM turns WHERE user = ? AND number = 0 AND role = 'system'", user)
        rows = self._execute("SELECT message FROM turns WHERE user = ? AND number >= ? ORDER BY number", user, start)
        return [_from_stored(text) for (text,) in opening + rows]

    def recent(self, user: str, coming: Sequence[Message]) -> list[Message]:
        """Return the history that an agent with memory sees, once the `coming` messages follow the stored ones."""
        stored = self.count(user)
        start = recent_start(stored + len(coming))
        first_coming = max(0, start - stored)
        return [*self.turns(user, start), *coming[first_coming:]]

    def memory(self, user: str) -> Memory:
        """Return the user's latest profile and agenda, with all their events in order."""
        state_rows = self._execute("SELECT state FROM updates WHERE user = ? ORDER BY number", user)
        states = [EventState.model_validate_json(text) for (text,) in state_rows]
        latest = self._execute("SELECT profile, agenda FROM updates WHERE user = ? ORDER BY number DESC LIMIT 1", user)
        profile, agenda = latest[0] if latest else (None, None)
        return Memory(profile=profile, agenda=agenda, states=states)

    def add_turns(self, user: str, first: int, said: Sequence[Message], notes: Sequence[str]) -> None:
        """Store messages, numbered from `first`, with their notes. If a number is taken, nothing is stored."""
        turn_rows = [(user, number, message.role, _as_stored(message)) for number, message in enumerate(said, first)]
        note_rows = [(user, first, note) for note in notes]
        with self._transaction() as database:
            database.executemany("INSERT INTO turns VALUES (?, ?, ?, ?)", turn_rows)
            database.executemany("INSERT INTO notes VALUES (?, ?, ?, '', NULL)", note_rows)

    def add_update(self, user: str, number: int, state: EventState, profile: str, agenda: str) -> None:
        """Store the memory update that followed turn `number`, unless the user was erased while it was written."""
        statement = "INSERT INTO updates SELECT user, number, ?, ?, ? FROM turns WHERE user = ? AND number = ?"
        self._execute(statement, state.model_dump_json(), profile, agenda, user, number)

    def notes(self, user: str, encoder: str) -> list[Note]:
        """Return the user's notes, oldest first, with those of their vectors that this encoder made."""
        statement = "SELECT rowid, text, iif(encoder = ?, vector, NULL) FROM notes WHERE user = ? ORDER BY rowid"
        return [Note(*row) for row in self._execute(statement, encoder, user)]

    def add_vectors(self, user: str, encoder: str, vectors: dict[int, bytes]) -> None:
        """Store vectors by their notes' ids, in place of any that another encoder made."""
        rows = [(encoder, vector, user, note_id) for note_id, vector in vectors.items()]
        with self._transaction() as database:
            database.executemany("UPDATE notes SET encoder = ?, vector = ? WHERE user = ? AND rowid = ?", rows)

    def users(self) -> dict[str, int]:
        """Return each user's name and number of turns."""
        return dict(self._execute("SELECT user, count(*) FROM turns GROUP BY user"))

    def require_user(self, user: str) -> None:
        """Refuse a name under which nothing is stored."""
        if not self.count(user):
            raise HeadwayError(f"{self.path or 'The memory'} holds nothing of the user {json.dumps(user)}.")

    def export(self, user: str, repeat_events: bool = False) -> Dialogue:
        """Return all that is stored of a user, as a dialogue in which each reply has the memory behind it.

        The dialogue's own memory has every event. A reply's has the latest ones, which are those that the agent saw.

        Args:
            user: The user's name.
            repeat_events: Whether each reply has all the events before it. The size then grows quadratically.
        """
        self.require_user(user)
        messages = self.turns(user)
        memory = self.memory(user)
        updated_after = {number for (number,) in self._execute("SELECT number FROM updates WHERE user = ?", user)}
        most_states = len(memory.states) if repeat_events else SHOWN_STATES
        known_states = 0
        for number, message in enumerate(messages):
            if message.memory:
                message.memory = _with_states(message.memory, memory.states, known_states, most_states)
            if number in updated_after:
                known_states += 1
        remembers = any(message.memory for message in messages)
        # This skips validation, because a store may hold more messages than a dialogue that is read from a file.
        return Dialogue.model_construct(id=user, messages=messages, memory=memory if remembers else None)

    def erase(self, user: str) -> int:
        """Delete all that is stored of a user, without reading it, and return how many turns there were."""
        count = self.count(user)
        with self._transaction() as database:
            for table in ("turns", "updates", "notes"):
                database.execute(f"DELETE FROM {table} WHERE user = ?", [user])
        return count
