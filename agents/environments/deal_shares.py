"""The model that states a side's share after a negotiation of Deal or No Deal.

As in the paper, it sees that side's own brief and the talk, and has learned from what people stated. Each side's
statement is made alone, so the two add up only where the talk has settled the matter. It is frozen, and the same for
every system, so that no system can score by stating shares better.

The game favours no item. So the model reads the talk once for each item, with that item's name as "this" and the other
two as "other", which teaches it what training on all six orders of the items would.
"""

import json
import logging
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from headway.core.errors import HeadwayError
from headway.core.files import atomic, cache_folder, sha256
from headway.core.progress_bars import progress_bar
from headway.datamodules.batching.steps import padded
from headway.datamodules.corpora.deal import ITEM_WORD, ITEMS, MOST, NO_DEAL, SELECTION, Share, Stakes
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import SIDES, Dialogue, Message, Side

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # Any change to the model or its training raises this, since it changes every score.
_WORD = re.compile(r"[a-z']+|\d+|\S")
_MAX_WORDS = 96  # A longer message loses its beginning.
_LEAST_OCCURRENCES = 3
_ITEM_WORDS = [item + ending for item in ITEMS for ending in ("", "s")]
_UNKNOWN_WORD = "<unknown>"
_UNKNOWN_VALUES = (MOST + 1,) * len(ITEMS)
_WORD_WIDTH = 48
_READER_WIDTH = 64
_TURN_WIDTH = 96
_LENGTH_STEP = 6  # Messages are read in groups whose lengths differ by less than this, to spare padding.
_EPOCHS = 8
_BATCH_DIALOGUES = 32
_LEARNING_RATE = 6e-3
_HIDDEN_VALUES = 0.2  # In this share of the examples the values are hidden, as a partner's are.
_REFUSED_SHARE = 0.15  # For this share of the dialogues, an epoch also has a beginning that ends in a refusal.
_NEGATION = re.compile(r"\b(no|nope|not|can'?t|cannot|won'?t|doesn'?t)\b")
_MORE_THAN_A_REFUSAL = re.compile(rf"{ITEM_WORD.pattern}|[\d?]|\b(rest|everything|all|but|problem|why|bad|ok|okay)\b")
_REFUSAL_WORDS = 10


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
        return self._replace(stakes=Stakes(self.stakes.counts, _UNKNOWN_VALUES))

    def imagined_for_partner(self) -> "Talk":
        """Return the other side's view, as far as this side can know it."""
        return self.without_values()._replace(is_own=tuple(not own for own in self.is_own))


_Example = tuple[Talk, Share | None]  # A side's view, and what it stated.


class Belief(NamedTuple):
    """How likely each statement of a side is.

    Attributes:
        no_deal: The chance that it states that there is no deal.
        counts: [item, count], the chance that it takes so many of an item, if it states a share.
    """

    no_deal: float
    counts: list[list[float]]

    def chance_of(self, share: Share) -> float:
        """Return the chance that the side states this share."""
        return (1 - self.no_deal) * math.prod(chances[count] for chances, count in zip(self.counts, share, strict=True))

    def statement(self) -> Share | None:
        """Return the likeliest statement. None is no deal."""
        share = tuple(chances.index(max(chances)) for chances in self.counts)
        return share if self.chance_of(share) > self.no_deal else None


def _words(text: str) -> list[str]:
    if text == SELECTION:
        return [SELECTION]
    return _WORD.findall(ITEM_WORD.sub(r" \1\2 ", text.lower()))[-_MAX_WORDS:] or [_UNKNOWN_WORD]


@contextmanager
def _plain_cpu(learning: bool) -> Iterator[None]:
    """Set aside whatever the caller has switched on for a model of its own."""
    with torch.inference_mode(not learning), torch.set_grad_enabled(learning), torch.autocast("cpu", enabled=False):
        yield


class ShareModel(nn.Module):
    """Reads each message by an LSTM in each direction, and then the messages in order by another. It runs on a CPU.

    Args:
        vocabulary: The words that it knows. The items' names come first, and then the word for all unknown ones.
    """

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
        self.counts = nn.Embedding(MOST + 1, _WORD_WIDTH)
        self.forwards = nn.LSTM(_WORD_WIDTH, _READER_WIDTH, batch_first=True)
        self.backwards = nn.LSTM(_WORD_WIDTH, _READER_WIDTH, batch_first=True)
        self.in_context = nn.Linear(2 * _READER_WIDTH, _TURN_WIDTH)
        self.by_speaker = nn.Linear(2 * _TURN_WIDTH, 2 * _TURN_WIDTH)
        self.turn_counts = nn.Embedding(MOST + 1, _TURN_WIDTH)
        self.turn_values = nn.Embedding(MOST + 2, _TURN_WIDTH)
        self.turns = nn.LSTM(_TURN_WIDTH, _TURN_WIDTH, batch_first=True)
        self.head = nn.Sequential(nn.Linear(2 * _TURN_WIDTH, _TURN_WIDTH), nn.ReLU(), nn.Linear(_TURN_WIDTH, MOST + 2))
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

    def forward(self, talks: Sequence[Talk]) -> tuple[Tensor, Tensor]:
        """Return the logits of no deal, [talk], and of each count that the pool allows, [talk, item, count]."""
        features, rows = self._read(talks)
        as_each_speaker = self.by_speaker(self.dropout(_with_their_mean(features))).unflatten(-1, (2, -1))
        is_own = padded([np.array(talk.is_own, dtype=int) for talk in talks], 0)[0]
        turns = as_each_speaker[torch.from_numpy(rows).long(), :, torch.from_numpy(is_own).long()]
        counts, values = torch.tensor([talk.stakes for talk in talks]).unbind(1)
        turns = turns.transpose(1, 2) + (self.turn_counts(counts) + self.turn_values(values))[:, :, None]
        states = self.turns(turns.flatten(0, 1))[0].view_as(turns)
        last = states[range(len(talks)), :, [len(talk.texts) - 1 for talk in talks]]
        logits = self.head(self.dropout(_with_their_mean(last)))
        beyond_the_pool = torch.arange(MOST + 1) > counts[..., None]
        return logits[..., -1].mean(1), logits[..., :-1].masked_fill(beyond_the_pool, -torch.inf)

    def beliefs(self, talks: Sequence[Talk]) -> list[Belief]:
        """Return how likely each statement is, for each talk."""
        if not talks:
            return []
        with _plain_cpu(learning=False):
            no_deal, counts = self(talks)
            return list(map(Belief, no_deal.sigmoid().tolist(), counts.softmax(-1).tolist()))

    def statements(self, talks: Sequence[Talk]) -> list[Share | None]:
        """Return the share that each side states, or None for no deal."""
        return [belief.statement() for belief in self.beliefs(talks)]


def _with_their_mean(by_item: Tensor) -> Tensor:
    """Take [row, item, channel], and give each item the mean of all three as further channels."""
    return torch.cat([by_item, by_item.mean(1, keepdim=True).expand_as(by_item)], dim=-1)


def stakes_in(dialogue: Dialogue, side: Side) -> Stakes:
    """Read a side's brief in a dialogue of the corpus."""
    try:
        return Stakes.of(dialogue.brief(side))
    except HeadwayError as error:
        raise HeadwayError(f"{dialogue.origin}: {error}.") from None


def recorded_statements(dialogue: Dialogue) -> dict[Side, Share | None]:
    """Return what each side is known to have stated in a dialogue of the corpus. None is no deal."""
    shares = (dialogue.model_extra or {}).get("shares")
    if not isinstance(shares, dict):
        raise HeadwayError(f'{dialogue.origin}: the dialogue lacks the "shares" that `headway prepare deal` writes.')
    statements: dict[Side, Share | None] = {}
    for side in (side for side in SIDES if side in shares):
        share = shares[side]
        counts = stakes_in(dialogue, side).counts
        is_list = isinstance(share, list) and len(share) == len(counts)
        if is_list and all(
            type(taken) is int and 0 <= taken <= count for taken, count in zip(share, counts, strict=True)
        ):
            statements[side] = tuple(share)
        elif share == NO_DEAL:
            statements[side] = None
        else:
            raise HeadwayError(
                f'{dialogue.origin}: shares.{side} must be "{NO_DEAL}", or three counts within the pool.'
            )
    return statements


def _examples(dialogue: Dialogue) -> list[_Example]:
    """A side with no recorded statement made no deal with the other, so it counts as stating that."""
    stated = recorded_statements(dialogue)
    return [(Talk.of(dialogue.messages, side, stakes_in(dialogue, side)), stated.get(side)) for side in SIDES]


def _is_refusal(text: str) -> bool:
    """Say whether a message turns an offer down, and makes no other."""
    is_short = len(text.split()) <= _REFUSAL_WORDS
    return is_short and bool(_NEGATION.search(text)) and not _MORE_THAN_A_REFUSAL.search(text)


def _cut_at_refusal(sides: Sequence[_Example], refusal: str, chance: random.Random) -> list[_Example]:
    """Keep a beginning of a dialogue, let the next speaker refuse, and let the other select. That is no deal.

    People hardly ever select just after being refused, so the corpus alone would not teach that it gains nothing. An
    agent that is trained for points would find that out.
    """
    kept = chance.randint(1, max(1, len(sides[0][0].texts) - 2))
    examples: list[_Example] = []
    for talk, _ in sides:
        spoke_last = talk.is_own[kept - 1]
        is_own = (*talk.is_own[:kept], not spoke_last, spoke_last)
        examples.append((Talk((*talk.texts[:kept], refusal, SELECTION), is_own, talk.stakes), None))
    return examples


def _epoch(examples: Sequence[list[_Example]], refusals: Sequence[str], chance: random.Random) -> list[list[_Example]]:
    """Return each dialogue's two examples, and those of some refused beginnings, in a random order."""
    to_cut = chance.sample(examples, round(_REFUSED_SHARE * len(examples))) if refusals else []
    epoch = [*examples, *(_cut_at_refusal(sides, chance.choice(refusals), chance) for sides in to_cut)]
    chance.shuffle(epoch)
    return epoch


def _loss(model: ShareModel, examples: Sequence[_Example], chance: random.Random) -> Tensor:
    talks = [talk.without_values() if chance.random() < _HIDDEN_VALUES else talk for talk, _ in examples]
    no_deal, counts = model(talks)
    shares = torch.tensor([share or (-1,) * len(ITEMS) for _, share in examples])
    deal_loss = binary_cross_entropy_with_logits(no_deal, (shares[:, 0] < 0).float(), reduction="sum")
    share_loss = cross_entropy(counts.flatten(0, 1), shares.flatten(), ignore_index=-1, reduction="sum")
    return (deal_loss + share_loss) / len(examples)


def _train(dialogues: Sequence[Dialogue]) -> ShareModel:
    examples = [_examples(dialogue) for dialogue in dialogues]
    occurrences = Counter(word for (talk, _), _ in examples for text in talk.texts for word in _words(text))
    frequent = [word for word, count in occurrences.items() if count >= _LEAST_OCCURRENCES]
    model = ShareModel(list(dict.fromkeys([*_ITEM_WORDS, _UNKNOWN_WORD, *frequent])))

    chance = random.Random(0)
    refusals = [text for (talk, _), _ in examples for text in talk.texts if _is_refusal(text)]
    order = [sides for _ in range(_EPOCHS) for sides in _epoch(examples, refusals, chance)]
    starts = range(0, len(order), _BATCH_DIALOGUES)
    optimizer = torch.optim.AdamW(model.parameters(), lr=_LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=len(starts))
    for start in progress_bar(starts, desc="learning to state shares"):
        batch = [example for sides in order[start : start + _BATCH_DIALOGUES] for example in sides]
        _loss(model, batch, chance).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return model


def share_model(corpus: Corpus) -> ShareModel:
    """Return the model for a prepared corpus. It is trained on the training split once, and then kept in the cache."""
    training = corpus.file("train")
    file = cache_folder("deal") / f"shares-{FORMAT_VERSION}-{sha256(training)[:16]}.safetensors"
    # The caller's own random numbers must not depend on whether the model was in the cache.
    with FileLock(file.with_suffix(".lock")), torch.random.fork_rng([]), _plain_cpu(learning=True):
        torch.default_generator.manual_seed(0)
        if not file.exists():
            dialogues = list(read_dialogues(training))
            if not dialogues:
                raise HeadwayError(f"{training} is empty, so there is nothing to learn the statements from.")
            log.info("Training the model that states each side's share. This is done once for a corpus.")
            trained = _train(dialogues)
            with atomic(file) as draft:
                save_file(trained.state_dict(), draft, {"vocabulary": json.dumps(trained.vocabulary)})
        with safe_open(file, "pt") as stored:
            model = ShareModel(json.loads(stored.metadata()["vocabulary"]))
        model.load_state_dict(load_file(file))
    return model.requires_grad_(False).eval()
