"""Equation 3 of DyCoP: finding the stored messages that bear on a turn."""

import textwrap
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from headway.agents.backends.models_thread import on_models_thread
from headway.agents.memory_store import MemoryStore
from headway.datamodules.schema import Message
from headway.datamodules.text.rendering import SPEAKER_NAMES

RETRIEVED, NOTE_CHARACTERS = 4, 400


def notes_of(messages: Sequence[Message]) -> list[str]:
    """The raw memories are what the user said or was true of the setting, in pieces that an encoder reads whole."""
    said = (message for message in messages if message.role != "assistant")
    return [f"{SPEAKER_NAMES[m.role]}: {piece}" for m in said for piece in textwrap.wrap(m.content, NOTE_CHARACTERS)]


class Retriever:
    def __init__(self, embedder: Callable[[Sequence[str]], np.ndarray], encoder: str) -> None:
        self.embedder, self.encoder = embedder, encoder

    async def search(self, store: MemoryStore, user: str, queries: Sequence[str]) -> list[str]:
        """The queries take turns to name their nearest note, so that one poor query cannot crowd out the others."""
        notes = store.notes(user, self.encoder)
        new = {note: text for note, text, vector in notes if vector is None}
        embedded = await on_models_thread(self.embedder, [*queries, *(t.partition(": ")[2] for t in new.values())])
        added = {note: row.tobytes() for note, row in zip(new, embedded[len(queries) :], strict=True)}
        store.add_vectors(user, self.encoder, added)
        vectors = np.frombuffer(b"".join(vector or added[note] for note, _, vector in notes), np.float32)
        nearest = np.argsort(-vectors.reshape(len(notes), embedded.shape[1]) @ embedded[: len(queries)].T, 0, "stable")
        found = dict.fromkeys(notes[index][1] for index in chain.from_iterable(nearest))
        return list(found)[:RETRIEVED]
