"""The tables of a memory store, and bringing those of an earlier release up to date.

`turns` holds the messages, numbered from 0 in each conversation. `updates` holds the memory update that followed a
reply, and `notes` the texts that the retriever searches, with their vectors. Both are deleted with their turn. Ids are
never used twice, and they put all of a user's turns in order, across conversations.
"""

import hashlib
import json
import sqlite3
from pathlib import Path

from headway.core.errors import HeadwayError

FORMAT_VERSION = 2
MAIN = "main"  # This is the conversation of a caller who names none, and the one that a user had in version 1.
_APPLICATION_ID = 0x48656164  # These bytes spell "Head", and mark a database as Headway's.

_CREATE = (
    """CREATE TABLE turns (
        id INTEGER PRIMARY KEY AUTOINCREMENT, user TEXT, conversation TEXT, number INTEGER,
        role TEXT, message TEXT, digest BLOB, UNIQUE (user, conversation, number))""",
    """CREATE TABLE updates (
        turn INTEGER PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
        user TEXT, state TEXT, profile TEXT, agenda TEXT)""",
    """CREATE TABLE notes (
        id INTEGER PRIMARY KEY AUTOINCREMENT, turn INTEGER REFERENCES turns ON DELETE CASCADE,
        user TEXT, text TEXT, encoder TEXT, vector BLOB)""",
    "CREATE INDEX turns_by_user ON turns (user)",
    "CREATE INDEX turns_by_digest ON turns (user, digest)",
    "CREATE INDEX updates_by_user ON updates (user)",
    "CREATE INDEX notes_of_user ON notes (user, id, turn)",
    "CREATE INDEX notes_by_turn ON notes (turn)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_TABLES = ("turns", "updates", "notes")
_FROM_VERSION_1 = (
    *(f"ALTER TABLE {table} RENAME TO old_{table}" for table in _TABLES),
    *_CREATE,
    f"""INSERT INTO turns
        SELECT NULL, user, '{MAIN}', number, role, message, digest_of_stored(message)
        FROM old_turns ORDER BY user, number""",
    f"""INSERT INTO updates
        SELECT turns.id, user, state, profile, agenda
        FROM old_updates JOIN turns USING (user, number) WHERE conversation = '{MAIN}'""",
    f"""INSERT INTO notes
        SELECT NULL, turns.id, user, text, encoder, vector
        FROM old_notes JOIN turns USING (user, number) WHERE conversation = '{MAIN}' ORDER BY old_notes.rowid""",
    *(f"DROP TABLE old_{table}" for table in _TABLES),
)


def digest_of(role: str, content: str) -> bytes:
    """Return the hash by which a stored message is recognised when a client sends it again."""
    return hashlib.sha256(f"{role} {content.strip()}".encode()).digest()[:16]


def _digest_of_stored(text: str) -> bytes | None:
    try:
        fields = json.loads(text)
        return digest_of(fields["role"], fields.get("content", ""))
    except (ValueError, KeyError, TypeError):  # A damaged row must not keep its user from being erased.
        return None


def _version(database: sqlite3.Connection, path: Path | None) -> int:
    """Return the store's format version, which is 0 for an empty database."""
    [(application_id, version, table_count)] = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchall()
    if table_count and application_id != _APPLICATION_ID:
        raise HeadwayError(f"{path} is another program's database.")
    if version > FORMAT_VERSION:
        raise HeadwayError(f"{path} has format version {version}. Upgrade Headway.")
    return version if table_count else 0


def prepare_tables(database: sqlite3.Connection, path: Path | None) -> None:
    """Create the tables or migrate them, in one transaction, which the caller commits or rolls back."""
    database.execute("PRAGMA secure_delete = ON")  # What is erased is then overwritten in the file.
    database.execute("PRAGMA foreign_keys = ON")
    if _version(database, path) == FORMAT_VERSION:
        return
    database.create_function("digest_of_stored", 1, _digest_of_stored)
    database.execute("BEGIN IMMEDIATE")
    # The version is read again, since another process may have done the work while this one waited for the lock.
    statements = {0: _CREATE, 1: _FROM_VERSION_1}.get(_version(database, path), ())
    for statement in statements:
        database.execute(statement)
