"""Equation 3 of DyCoP: finding the stored messages that bear on a turn."""

import textwrap
from collections.abc import Callable, Sequence

import numpy as np

from headway.agents.backends.models_thread import on_models_thread
from headway.agents.memory_store import MemoryStore
from headway.datamodules.schema import Message
from headway.datamodules.text.rendering import SPEAKER_NAMES

RETRIEVED_NOTES = 4
NOTE_CHARACTERS = 400  # An encoder reads a text of this length whole.


def notes_of(messages: Sequence[Message]) -> list[str]:
    """Return the paper's raw memories: what the user said or was true of the setting, cut into short notes."""
    notes = []
    for message in messages:
        if message.role in ("assistant", "tool"):
            continue
        for piece in textwrap.wrap(message.content, NOTE_CHARACTERS):
            notes.append(f"{SPEAKER_NAMES[message.role]}: {piece}")
    return notes


def _without_speaker(note: str) -> str:
    _, _, content = note.partition(": ")
    return content


class Retriever:
    """Finds a user's notes by the similarity of their embeddings to those of some queries.

    Args:
        embedder: Turns texts into float32 vectors of unit length, of shape [text, channel].
        encoder: The embedder's name. It is stored with each vector, so that two encoders' vectors are never mixed.
    """

    def __init__(self, embedder: Callable[[Sequence[str]], np.ndarray], encoder: str) -> None:
        self.embedder = embedder
        self.encoder = encoder

    async def search(self, store: MemoryStore, user: str, queries: Sequence[str]) -> list[str]:
        """Return the notes nearest to the queries. Notes that have no vector yet get one, which is stored.

        The queries take turns to name their nearest note, so that one poor query cannot crowd out the others.
        """
        notes = store.notes(user, self.encoder)
        new_notes = [note for note in notes if note.vector is None]
        texts = [*queries, *(_without_speaker(note.text) for note in new_notes)]
        embedded = await on_models_thread(self.embedder, texts)
        query_vectors = embedded[: len(queries)]
        new_vectors = {note.id: row.tobytes() for note, row in zip(new_notes, embedded[len(queries) :], strict=True)}
        store.add_vectors(user, self.encoder, new_vectors)

        joined = b"".join(note.vector or new_vectors[note.id] for note in notes)
        note_vectors = np.frombuffer(joined, np.float32).reshape(len(notes), embedded.shape[1])
        distances = -note_vectors @ query_vectors.T  # [note, query]
        nearest = np.argsort(distances, axis=0, kind="stable")  # [rank, query]
        distinct = dict.fromkeys(notes[index].text for index in nearest.ravel())
        return list(distinct)[:RETRIEVED_NOTES]
