"""The recurrent network that reads a negotiation as one side knows it, and the loop that trains it.

The game favours no item. So the network reads the talk once for each item, with that item's name as "this" and the
other two as "other", which teaches it what training on all six orders of the items would.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from headway.core.errors import HeadwayError
from headway.core.progress_bars import progress_bar
from headway.datamodules.batching.steps import padded
from headway.datamodules.corpora.deal import ITEM_WORD, ITEMS, MOST, SELECTION, Stakes
from headway.datamodules.schema import Dialogue, Message, Side

Example = TypeVar("Example")

_WORD = re.compile(r"[a-z']+|\d+|\S")
_MAX_WORDS = 96  # A longer message loses its beginning.
_LEAST_OCCURRENCES = 3
_ITEM_WORDS = [item + ending for item in ITEMS for ending in ("", "s")]
_UNKNOWN_WORD = "<unknown>"
_UNKNOWN_NUMBERS = (MOST + 1,) * len(ITEMS)
UNKNOWN_STAKES = Stakes(_UNKNOWN_NUMBERS, _UNKNOWN_NUMBERS)
_WORD_WIDTH = 48
_READER_WIDTH = 64
_TURN_WIDTH = 96
_LENGTH_STEP = 6  # Messages are read in groups whose lengths differ by less than this, to spare padding.
_BATCH_DIALOGUES = 32
_LEARNING_RATE = 6e-3


class Talk(NamedTuple):
    """A negotiation as one side knows it.

    Attributes:
        texts: What was said.
        is_own: Whether this side said it, for each text.
        stakes: This side's counts and values.
    """

    texts: tuple[str, ...]
    is_own: tuple[bool, ...]
    stakes: Stakes

    @classmethod
    def of(cls, messages: Sequence[Message], side: Side, stakes: Stakes) -> "Talk":
        """Take a side's view. Words that come with the selection are dropped, since the other side cannot answer."""
        texts = tuple(SELECTION if SELECTION in message.content else message.content for message in messages)
        return cls(texts, tuple(message.role == side for message in messages), stakes)

    def without_values(self) -> "Talk":
        """Return it with this side's values unknown."""
        return self._replace(stakes=Stakes(self.stakes.counts, _UNKNOWN_NUMBERS))

    def imagined_for_partner(self) -> "Talk":
        """Return the other side's view, as far as this side can know it."""
        return self.without_values()._replace(is_own=tuple(not own for own in self.is_own))


def stakes_in(dialogue: Dialogue, side: Side) -> Stakes:
    """Read a side's brief in a dialogue of the corpus."""
    try:
        return Stakes.of(dialogue.brief(side))
    except HeadwayError as error:
        raise HeadwayError(f"{dialogue.origin}: {error}.") from None


def _words(text: str) -> list[str]:
    if text == SELECTION:
        return [SELECTION]
    return _WORD.findall(ITEM_WORD.sub(r" \1\2 ", text.lower()))[-_MAX_WORDS:] or [_UNKNOWN_WORD]


def vocabulary_of(talks: Iterable[Talk]) -> list[str]:
    """Return the words that a network should know, in the order that `TalkReader` asks for."""
    occurrences = Counter(word for talk in talks for text in talk.texts for word in _words(text))
    frequent = [word for word, count in occurrences.items() if count >= _LEAST_OCCURRENCES]
    return list(dict.fromkeys([*_ITEM_WORDS, _UNKNOWN_WORD, *frequent]))


@contextmanager
def plain_cpu(learning: bool) -> Iterator[None]:
    """Set aside whatever the caller has switched on for a model of its own."""
    with torch.inference_mode(not learning), torch.set_grad_enabled(learning), torch.autocast("cpu", enabled=False):
        yield


class TalkReader(nn.Module):
    """Reads each message by an LSTM in each direction, and then the messages in order by another. It runs on a CPU.

    Args:
        vocabulary: The words that it knows. The items' names come first, and then the word for all unknown ones.

    Attributes:
        outputs: How many numbers a subclass wants for each item.
    """

    outputs: ClassVar[int]

    def __init__(self, vocabulary: Sequence[str]) -> None:
        super().__init__()
        self.vocabulary = list(vocabulary)
        self._ids = {word: index for index, word in enumerate(vocabulary)}
        self._encode = lru_cache(maxsize=2**16)(self._word_ids)
        # This gives, for each item, each word's id when the talk is read for that item.
        self._relative = torch.arange(len(vocabulary)).repeat(len(ITEMS), 1)
        for item in range(len(ITEMS)):
            for word in range(len(_ITEM_WORDS)):
                named, is_plural = divmod(word, 2)
                self._relative[item, word] = 2 * (named != item) + is_plural

        self.words = nn.Embedding(len(vocabulary), _WORD_WIDTH)
        self.counts = nn.Embedding(MOST + 2, _WORD_WIDTH)
        self.forwards = nn.LSTM(_WORD_WIDTH, _READER_WIDTH, batch_first=True)
        self.backwards = nn.LSTM(_WORD_WIDTH, _READER_WIDTH, batch_first=True)
        self.in_context = nn.Linear(2 * _READER_WIDTH, _TURN_WIDTH)
        self.by_speaker = nn.Linear(2 * _TURN_WIDTH, 2 * _TURN_WIDTH)
        self.turn_counts = nn.Embedding(MOST + 2, _TURN_WIDTH)
        self.turn_values = nn.Embedding(MOST + 2, _TURN_WIDTH)
        self.turns = nn.LSTM(_TURN_WIDTH, _TURN_WIDTH, batch_first=True)
        self.head = nn.Sequential(
            nn.Linear(2 * _TURN_WIDTH, _TURN_WIDTH), nn.ReLU(), nn.Linear(_TURN_WIDTH, self.outputs)
        )
        self.dropout = nn.Dropout(0.1)
        for table in (self.words, self.counts, self.turn_counts, self.turn_values):
            nn.init.normal_(table.weight, std=0.5 if table is self.words else 0.2)

    def _word_ids(self, text: str) -> np.ndarray:
        return np.array([self._ids.get(word, len(_ITEM_WORDS)) for word in _words(text)])

    def _read_alike(self, texts: Sequence[str], counts: Sequence[Sequence[int]]) -> Tensor:
        """Read messages of about one length, and return [message, item, channel]."""
        ids, is_word = map(torch.from_numpy, padded([self._encode(text) for text in texts], 0))
        is_word = is_word.bool().repeat_interleave(len(ITEMS), dim=0)
        embedded = self.words(self._relative[:, ids.long()].transpose(0, 1).flatten(0, 1))
        embedded = embedded + self.counts(torch.tensor(counts).flatten())[:, None]
        # Each row is reversed within its own length, so that padding comes last in both directions.
        mirror = (is_word.sum(1, keepdim=True) - 1 - torch.arange(ids.shape[1])) % ids.shape[1]

        def mirrored(rows: Tensor) -> Tensor:
            return rows.gather(1, mirror[..., None].expand_as(rows))

        both_ways = torch.cat([self.forwards(embedded)[0], mirrored(self.backwards(mirrored(embedded))[0])], dim=-1)
        features = self.in_context(both_ways).masked_fill(~is_word[..., None], -torch.inf)
        return features.max(1).values.unflatten(0, (len(texts), len(ITEMS)))

    def _read(self, talks: Sequence[Talk]) -> tuple[Tensor, np.ndarray]:
        """Read each distinct message once. Return [message, item, channel], and each one's row as [talk, turn]."""
        said = [[(text, talk.stakes.counts) for text in talk.texts] for talk in talks]
        groups = defaultdict(list)
        for text, counts in dict.fromkeys(message for messages in said for message in messages):
            groups[min(len(self._encode(text)) // _LENGTH_STEP, 4)].append((text, counts))
        features = torch.cat([self._read_alike(*zip(*group, strict=True)) for group in groups.values()])
        rows = {message: row for row, message in enumerate(message for group in groups.values() for message in group)}
        return features, padded([np.array([rows[message] for message in messages]) for messages in said], 0)[0]

    def states(self, talks: Sequence[Talk]) -> Tensor:
        """Return [talk, turn, item, channel]. Each turn's state depends only on that turn and the ones before it."""
        features, rows = self._read(talks)
        as_each_speaker = self.by_speaker(self.dropout(_with_their_mean(features))).unflatten(-1, (2, -1))
        is_own = padded([np.array(talk.is_own, dtype=int) for talk in talks], 0)[0]
        turns = as_each_speaker[torch.from_numpy(rows).long(), :, torch.from_numpy(is_own).long()]
        counts, values = torch.tensor([talk.stakes for talk in talks]).unbind(1)
        turns = turns.transpose(1, 2) + (self.turn_counts(counts) + self.turn_values(values))[:, :, None]
        return self.turns(turns.flatten(0, 1))[0].view_as(turns).transpose(1, 2)

    def outputs_of(self, states: Tensor) -> Tensor:
        """Turn [..., item, channel] into [..., item, output]."""
        return self.head(self.dropout(_with_their_mean(states)))


def _with_their_mean(by_item: Tensor) -> Tensor:
    """Take [..., item, channel], and give each item the mean of all three as further channels."""
    return torch.cat([by_item, by_item.mean(-2, keepdim=True).expand_as(by_item)], dim=-1)


def learn(
    network: TalkReader, order: Sequence[list[Example]], loss_of: Callable[[list[Example]], Tensor], title: str
) -> None:
    """Train a network.

    Args:
        order: The examples of each dialogue, through all the epochs.
        loss_of: Returns the mean loss of a batch.
        title: What the progress bar says.
    """
    starts = range(0, len(order), _BATCH_DIALOGUES)
    optimizer = torch.optim.AdamW(network.parameters(), lr=_LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=len(starts))
    for start in progress_bar(starts, desc=title):
        loss_of([example for sides in order[start : start + _BATCH_DIALOGUES] for example in sides]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
