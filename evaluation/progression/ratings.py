"""The sheet on which people rate progression sentence by sentence, as in the progression paper's section 4.2.3."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from headway.core.errors import HeadwayError
from headway.datamodules.reading.tables import read_table, whole_number, write_table
from headway.datamodules.schema import Dialogue, fingerprint
from headway.datamodules.text.sentences import split_sentences

_COLUMNS = {"dialogue": 16, "message": 9, "sentence": 9, "speaker": 10, "text": 90, "rating": 8}
_RATINGS = {"-1": -1, "0": 0, "1": 1}
Ratings = dict[int, np.ndarray]  # by the dialogue's index: each message's rating, the sum of its sentences'


def write_sheet(path: Path, dialogues: Sequence[Dialogue], count: int, seed: int) -> int:
    """Return the number of sentences. A dialogue is named by its text's hash, which no spreadsheet reformats."""
    rows: list[Sequence[str | int]] = [
        (fingerprint(dialogue), number, part, message.role, sentence, "")
        for dialogue in random.Random(seed).sample(dialogues, min(count, len(dialogues)))
        for number, message in enumerate(dialogue.messages, start=1)
        for part, sentence in enumerate(split_sentences(message.content), start=1)
    ]
    write_table(path, [list(_COLUMNS), *rows], list(_COLUMNS.values()))
    return len(rows)


def read_sheet(path: Path, dialogues: Sequence[Dialogue]) -> Ratings:
    table, known = read_table(path, _COLUMNS), {fingerprint(dialogue): i for i, dialogue in enumerate(dialogues)}
    name, *numbers = (table.require(column) for column in ("dialogue", "message", "sentence", "rating"))
    ratings: Ratings = {}
    unrated: Counter[tuple[int, str, str]] = Counter()
    for row, cells in table.rows:
        if (index := known.get(cells[name].strip().lower())) is None:
            raise HeadwayError(f"{table.place(row)}: the split being evaluated has no dialogue '{cells[name][:20]}'.")
        if index not in ratings:
            ratings[index] = np.zeros(len(dialogues[index].messages))
            for number, said in enumerate(dialogues[index].messages, start=1):
                unrated.update(
                    (index, str(number), str(part + 1)) for part in range(len(split_sentences(said.content)))
                )
        message, sentence, rating = (whole_number(cells[column]) for column in numbers)
        if rating not in _RATINGS:
            raise HeadwayError(f"{table.place(row)}: the rating must be -1, 0 or 1, not '{rating[:20]}'.")
        if not unrated.pop((index, message, sentence), 0):
            raise HeadwayError(f"{table.place(row)}: message {message}, sentence {sentence} is repeated or unknown.")
        ratings[index][int(message) - 1] += _RATINGS[rating]
    for index, message, sentence in unrated:
        raise HeadwayError(f"{path} lacks message {message}, sentence {sentence} of {fingerprint(dialogues[index])}.")
    if not ratings:
        raise HeadwayError(f"{path} holds no rating.")
    return ratings
