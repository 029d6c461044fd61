"""Equation 3 of DyCoP: finding the stored messages that bear on a turn."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from headway.agents.backends.models_thread import on_models_thread
from headway.agents.memory_store import Note
from headway.agents.transcript import Transcript

RETRIEVED_NOTES = 4
_NOTES_AT_ONCE = 32  # Other users' work gets a turn on the models' thread after so many notes are embedded.


def _without_speaker(note: str) -> str:
    _, _, content = note.partition(": ")
    return content


class _Index:
    """A user's notes in RAM, so that a turn reads only the new ones from the store. A repeated text is held once."""

    def __init__(self) -> None:
        self.last_id = 0
        self.note_count = 0
        self._texts: list[str] = []
        self._known: set[str] = set()
        self._vectors = bytearray()

    def add(self, note: Note, vector: bytes) -> None:
        self.last_id = note.id
        self.note_count += 1
        if note.text not in self._known:
            self._known.add(note.text)
            self._texts.append(note.text)
            self._vectors += vector

    def nearest(self, queries: np.ndarray) -> list[str]:
        """Return the texts nearest to the [query, channel] vectors, for which the queries take turns."""
        vectors = np.frombuffer(self._vectors, np.float32).reshape(len(self._texts), queries.shape[1])
        distances = -(vectors @ queries.T)  # [note, query]
        nearest = np.argsort(distances, axis=0, kind="stable")[:RETRIEVED_NOTES]  # [rank, query]
        distinct = dict.fromkeys(self._texts[index] for index in nearest.ravel())
        return list(distinct)[:RETRIEVED_NOTES]


class Retriever:
    """Finds a user's notes by the similarity of their embeddings to those of some queries.

    Args:
        embedder: Turns texts into float32 vectors of unit length, of shape [text, channel].
        encoder: The embedder's name. It is stored with each vector, so that two encoders' vectors are never mixed.
    """

    def __init__(self, embedder: Callable[[Sequence[str]], np.ndarray], encoder: str) -> None:
        self.embedder = embedder
        self.encoder = encoder
        self._indexes: WeakKeyDictionary[Transcript, _Index] = WeakKeyDictionary()

    def has_notes(self, transcript: Transcript) -> bool:
        """Say whether there is anything to search, in any of the user's conversations."""
        return bool(transcript.store.notes(transcript.user, self.encoder, after=0, most=1, tail=transcript.tail))

    async def search(self, transcript: Transcript, queries: Sequence[str]) -> list[str]:
        """Return the user's notes that are nearest to the queries.

        The queries take turns to name their nearest note, so that one poor query cannot crowd out the others.
        """
        index = await self._current_index(transcript)
        return index.nearest(await on_models_thread(self.embedder, queries))

    async def _current_index(self, transcript: Transcript) -> _Index:
        """Add the user's new notes to the index. If any of its notes is gone, the index is made again."""
        store = transcript.store
        tail = transcript.tail
        index = self._indexes.pop(transcript, None)
        if index is None or store.count_notes(transcript.user, index.last_id, tail) != index.note_count:
            index = _Index()
        while notes := store.notes(transcript.user, self.encoder, index.last_id, _NOTES_AT_ONCE, tail):
            new_vectors = await self._embed([note for note in notes if note.vector is None])
            store.add_vectors(self.encoder, new_vectors)
            for note in notes:
                index.add(note, note.vector or new_vectors[note.id])
        if tail is None:  # Otherwise the index lacks notes that will stay if this turn fails.
            self._indexes[transcript] = index
        return index

    async def _embed(self, notes: Sequence[Note]) -> dict[int, bytes]:
        if not notes:
            return {}
        rows = await on_models_thread(self.embedder, [_without_speaker(note.text) for note in notes])
        return {note.id: row.tobytes() for note, row in zip(notes, rows, strict=True)}
