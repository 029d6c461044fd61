"""Exporting and erasing a user, whatever the store holds."""

import json
import sqlite3
from contextlib import closing

import pytest

from headway.agents.memory_store import MemoryStore
from headway.agents.transcript import Transcript
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Act, Dialogue, EventState, Memory, Message, Plan, said_by, turns
from headway.datamodules.text.prompts import demonstrations
from support.commands import ROOT, headway

EXCHANGE = [Message(role="user", content="Zebras."), Message(role="assistant", content="Yes.", memory=Memory())]


def filled(path, exchanges):
    """A store in which every reply was followed by a memory update."""
    MemoryStore(path).add_turns("ann", 0, EXCHANGE * exchanges)
    states = (EventState(event=f"event {number}", emotion="calm").model_dump_json() for number in range(exchanges))
    with closing(sqlite3.connect(path)) as database, database:
        rows = ((2 * number + 2, state) for number, state in enumerate(states))
        database.executemany("INSERT INTO updates VALUES (?, 'ann', ?, 'profile', 'agenda')", rows)
    return path


def test_a_long_dialogue_is_exported_whole_in_linear_size_and_erased(tmp_path):
    store = filled(tmp_path / "long.db", 5001)
    text = headway("memory", store, "--export=ann")
    tenth = headway("memory", filled(tmp_path / "short.db", 500), "--export=ann")
    assert len(text) < 11 * len(tenth)
    exported = json.loads(text)
    events = exported["memory"]["states"]
    last = exported["messages"][-1]["memory"]
    assert (len(exported["messages"]), len(events)) == (10_002, 5001)
    assert last == {"states": events[4992:5000], "earlier_states": 4992}
    assert json.loads(headway("memory", store, "--erase=ann")) == {"erased_messages": 10_002}
    assert b"Zebras" not in store.read_bytes()


def test_an_export_gives_a_memory_update_to_train_on_for_every_reply(tmp_path):
    dialogue = Dialogue.model_validate_json(headway("memory", filled(tmp_path / "memory.db", 20), "--export=ann"))
    for reply in said_by("assistant", dialogue.messages):
        reply.plan = Plan(acts=[Act(act="providing_information")])
    assert sum(prompt.task == "memory" for prompt, *_ in demonstrations(dialogue, "")) == 20


def test_a_turn_that_was_joined_from_long_messages_is_read_back(tmp_path):
    (turn,) = turns([Message(role="user", content="a" * 60_000)] * 2)
    store = MemoryStore(tmp_path / "memory.db")
    store.add_turns("ann", 0, [turn])
    assert Transcript(store, "ann", "main").history([]) == [turn]
    assert json.loads(headway("memory", store.path, "--export=ann"))["messages"][0]["content"] == turn.content


def test_a_user_whose_rows_cannot_be_read_is_still_erased(tmp_path):
    store = filled(tmp_path / "memory.db", 2)
    with closing(sqlite3.connect(store)) as database:
        database.executescript("UPDATE turns SET message = 'Zebras {'; UPDATE updates SET state = 'Zebras {';")
    assert json.loads(headway("memory", store, "--erase=ann")) == {"erased_messages": 4}
    assert b"Zebras" not in store.read_bytes()


def version_1(path, more):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((ROOT / "tests/stored/1/memory.sql").read_text() + more)
    return path


def test_a_version_1_store_keeps_its_notes_and_vectors_and_a_damaged_user_can_be_erased(tmp_path):
    more = """
        UPDATE notes SET encoder = 'e', vector = x'01' WHERE number = 2;
        INSERT INTO turns VALUES ('bob', 0, 'user', 'Zebras {');
        INSERT INTO notes VALUES ('bob', 0, 'Zebras', '', NULL);
    """
    store = MemoryStore(version_1(tmp_path / "memory.db", more))
    notes = [note[1:] for note in store.notes("ann", "e", after=0, most=9)]
    assert notes == [("User: I lost my job.", None), ("User: I sleep badly.", b"\x01")]
    assert store.erase("bob") == 1 and b"Zebras" not in store.path.read_bytes() and store.users() == {"ann": 4}


def test_a_migration_that_fails_leaves_the_store_as_it_was(tmp_path):
    path = version_1(tmp_path / "memory.db", "CREATE INDEX notes_by_turn ON notes (number);")
    before = path.read_bytes()
    with pytest.raises(HeadwayError, match="already exists"):
        MemoryStore(path)
    assert path.read_bytes() == before


def test_a_turn_is_refused_if_its_conversation_changed_meanwhile():
    store = MemoryStore()
    store.add_turns("ann", 0, EXCHANGE)
    for first in (0, 4):
        with pytest.raises(HeadwayError, match="Another process changed"):
            store.add_turns("ann", first, EXCHANGE)
    assert store.users() == {"ann": 2}


def test_a_store_without_a_file_names_an_unknown_user():
    with pytest.raises(HeadwayError, match='The memory holds nothing of the user "bob"'):
        MemoryStore().export("bob")
