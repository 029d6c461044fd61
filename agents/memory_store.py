"""Each user's turns and memory in SQLite. Every statement names its user, and every change is one transaction."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.datamodules.schema import Dialogue, EventState, Memory, Message
from headway.datamodules.text.prompts import recent_start

FORMAT_VERSION = 1
_APPLICATION_ID = 0x48656164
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


class MemoryStore:
    """Without a path it lasts only as long as the process."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = path and Path(path).expanduser()
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        self._database = sqlite3.connect(self.path or ":memory:", timeout=30, check_same_thread=False)
        with self._transaction() as database:
            marks = ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
            owner, version, tables = (database.execute(query).fetchone()[0] for query in marks)
            if tables and owner != _APPLICATION_ID:
                raise HeadwayError(f"{self.path} is another program's database.")
            if version > FORMAT_VERSION:
                raise HeadwayError(f"{self.path} has format version {version}. Upgrade Headway.")
            database.execute("PRAGMA secure_delete = ON")  # what is erased is overwritten
            if not tables:
                database.executescript(_TABLES)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.IntegrityError:
            raise HeadwayError("Another process added to this user's dialogue during the turn. Say it again.") from None
        except sqlite3.Error as error:
            raise HeadwayError(f"{self.path}: {error}.") from None

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._transaction() as database:
            return database.execute(query, values).fetchall()

    def count(self, user: str) -> int:
        return self._rows("SELECT coalesce(max(number) + 1, 0) FROM turns WHERE user = ?", user)[0][0]

    def turns(self, user: str, start: int = 0) -> list[Message]:
        """From `start` on, after any opening instructions."""
        opening = self._rows("SELECT message FROM turns WHERE user = ? AND number = 0 AND role = 'system'", user)
        rows = self._rows("SELECT message FROM turns WHERE user = ? AND number >= ? ORDER BY number", user, start)
        return [Message.model_validate_json(text) for (text,) in opening[:start] + rows]

    def recent(self, user: str, coming: Sequence[Message]) -> list[Message]:
        count = self.count(user)
        start = recent_start(count + len(coming))
        return [*self.turns(user, start), *coming[max(0, start - count) :]]

    def memory(self, user: str) -> Memory:
        states = self._rows("SELECT state FROM updates WHERE user = ? ORDER BY number", user)
        latest = self._rows("SELECT profile, agenda FROM updates WHERE user = ? ORDER BY number DESC LIMIT 1", user)
        profile, agenda = latest[0] if latest else (None, None)
        return Memory(profile=profile, agenda=agenda, states=[EventState.model_validate_json(s) for (s,) in states])

    def add_turns(self, user: str, first: int, said: Sequence[Message], notes: Sequence[str]) -> None:
        without_states: Any = {"memory": {"states"}}  # `updates` has each once
        rows = [
            (user, number, message.role, message.model_dump_json(exclude_defaults=True, exclude=without_states))
            for number, message in enumerate(said, first)
        ]
        with self._transaction() as database:
            database.executemany("INSERT INTO turns VALUES (?, ?, ?, ?)", rows)
            database.executemany("INSERT INTO notes VALUES (?, ?, ?, '', NULL)", [(user, first, n) for n in notes])

    def add_update(self, user: str, number: int, state: EventState, profile: str, agenda: str) -> None:
        """Nothing is added if the user was erased while the update was being written."""
        query = "INSERT INTO updates SELECT user, number, ?, ?, ? FROM turns WHERE user = ? AND number = ?"
        self._rows(query, state.model_dump_json(), profile, agenda, user, number)

    def notes(self, user: str, encoder: str) -> list[tuple[int, str, bytes | None]]:
        """Each note's id, its text, and its vector if this encoder has made one."""
        query = "SELECT rowid, text, iif(encoder = ?, vector, NULL) FROM notes WHERE user = ? ORDER BY rowid"
        return self._rows(query, encoder, user)

    def add_vectors(self, user: str, encoder: str, vectors: dict[int, bytes]) -> None:
        with self._transaction() as database:
            rows = [(encoder, vector, user, note) for note, vector in vectors.items()]
            database.executemany("UPDATE notes SET encoder = ?, vector = ? WHERE user = ? AND rowid = ?", rows)

    def users(self) -> dict[str, int]:
        return dict(self._rows("SELECT user, count(*) FROM turns GROUP BY user"))

    def export(self, user: str) -> Dialogue:
        """All that is stored of a user, as a dialogue in which each turn has the memory behind it."""
        messages, memory = self.turns(user), self.memory(user)
        if not messages:
            raise HeadwayError(f"{self.path} holds nothing of the user {json.dumps(user)}.")
        updated, known = {number for (number,) in self._rows("SELECT number FROM updates WHERE user = ?", user)}, 0
        for number, message in enumerate(messages):
            if message.memory:
                message.memory.states = memory.states[:known]
            known += number in updated
        remembers = any(message.memory for message in messages)
        return Dialogue(id=user, messages=messages, memory=memory if remembers else None)

    def erase(self, user: str) -> int:
        """Return how many turns there were."""
        count = self.count(user)
        with self._transaction() as database:
            for table in ("turns", "updates", "notes"):
                database.execute(f"DELETE FROM {table} WHERE user = ?", [user])
        return count
