"""The sheet on which people rate progression sentence by sentence, as in the progression paper's section 4.2.3."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from headway.core.errors import HeadwayError
from headway.datamodules.reading.tables import read_table, whole_number, write_table
from headway.datamodules.schema import Dialogue, Role, fingerprint, speech_only
from headway.datamodules.text.sentences import split_sentences

_COLUMN_WIDTHS = {"dialogue": 16, "message": 9, "sentence": 9, "speaker": 10, "text": 90, "rating": 8}
_RATING_VALUES = {"-1": -1, "0": 0, "1": 1}

# One rater's ratings map a dialogue's index in its split to a [messages] array. A message's rating is the sum of the
# ratings of its sentences.
Ratings = dict[int, np.ndarray]


def _numbered_sentences(dialogue: Dialogue) -> Iterator[tuple[int, int, Role, str]]:
    """Yield each sentence's message number, its number within that message, its speaker and its text."""
    for message_number, message in enumerate(dialogue.messages, start=1):
        for sentence_number, sentence in enumerate(split_sentences(message.content), start=1):
            yield message_number, sentence_number, message.role, sentence


def write_sheet(path: Path, dialogues: Sequence[Dialogue], count: int, seed: int) -> int:
    """Write a blank sheet for a random sample of at most `count` dialogues, and return its number of sentences.

    A dialogue is named by the hash of its text rather than by its id, because no spreadsheet program reformats that.
    So dialogues that have the same text count as one.
    """
    distinct = {fingerprint(dialogue): dialogue for dialogue in map(speech_only, dialogues)}
    rows: list[Sequence[str | int]] = []
    for name in random.Random(seed).sample(list(distinct), min(count, len(distinct))):
        for message_number, sentence_number, speaker, text in _numbered_sentences(distinct[name]):
            rows.append((name, message_number, sentence_number, speaker, text, ""))
    write_table(path, _COLUMN_WIDTHS, rows)
    return len(rows)


def read_sheet(path: Path, dialogues: Sequence[Dialogue]) -> Ratings:
    """Read one rater's filled sheet, whose rows may be in any order.

    Each dialogue that the sheet names must be among `dialogues`, and must have every sentence rated exactly once.
    """
    table = read_table(path, _COLUMN_WIDTHS)
    dialogue_column = table.require("dialogue")
    message_column = table.require("message")
    sentence_column = table.require("sentence")
    rating_column = table.require("rating")
    index_by_name = {fingerprint(dialogue): index for index, dialogue in enumerate(dialogues)}

    ratings: Ratings = {}
    # The keys are an ordered set of the sentences that still lack a rating, numbered in text as the cells are.
    unrated: dict[tuple[int, str, str], None] = {}
    for row, cells in table.rows:
        name = cells[dialogue_column]
        index = index_by_name.get(name.strip().lower())
        if index is None:
            raise HeadwayError(f"{table.place(row)}: the split being evaluated has no dialogue '{name[:20]}'.")
        if index not in ratings:
            ratings[index] = np.zeros(len(dialogues[index].messages))
            for message_number, sentence_number, _, _ in _numbered_sentences(dialogues[index]):
                unrated[index, str(message_number), str(sentence_number)] = None

        message = whole_number(cells[message_column])
        sentence = whole_number(cells[sentence_column])
        rating = whole_number(cells[rating_column])
        if rating not in _RATING_VALUES:
            raise HeadwayError(f"{table.place(row)}: the rating must be -1, 0 or 1, not '{rating[:20]}'.")
        if (index, message, sentence) not in unrated:
            raise HeadwayError(f"{table.place(row)}: message {message}, sentence {sentence} is repeated or unknown.")
        del unrated[index, message, sentence]
        ratings[index][int(message) - 1] += _RATING_VALUES[rating]

    if unrated:
        index, message, sentence = next(iter(unrated))
        raise HeadwayError(f"{path} lacks message {message}, sentence {sentence} of {fingerprint(dialogues[index])}.")
    if not ratings:
        raise HeadwayError(f"{path} holds no rating.")
    return ratings
