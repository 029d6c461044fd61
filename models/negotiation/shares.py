"""The model that states a side's share after a negotiation of Deal or No Deal.

As in the paper, it sees that side's own brief and the talk, and has learned from what people stated. Each side's
statement is made alone, so the two add up only where the talk has settled the matter. It is frozen, and the same for
every system, so that no system can score by stating shares better.
"""

import json
import logging
import math
import random
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
from filelock import FileLock
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from headway.core.errors import HeadwayError
from headway.core.files import atomic, cache_folder, sha256
from headway.datamodules.corpora.deal import ITEM_WORD, ITEMS, MOST, NO_DEAL, SELECTION, Share
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import SIDES, Dialogue, Side
from headway.models.negotiation.reader import Talk, TalkReader, learn, plain_cpu, stakes_in, vocabulary_of

log = logging.getLogger(__name__)

FORMAT_VERSION = 2  # Any change to the model or its training raises this, since it changes every score.
_EPOCHS = 20
_HIDDEN_VALUES = 0.2  # In this share of the examples the values are hidden, as a partner's are.
_REFUSED_SHARE = 0.15  # For this share of the dialogues, an epoch also has a beginning that ends in a refusal.
_NEGATION = re.compile(r"\b(no|nope|not|can'?t|cannot|won'?t|doesn'?t)\b")
_MORE_THAN_A_REFUSAL = re.compile(rf"{ITEM_WORD.pattern}|[\d?]|\b(rest|everything|all|but|problem|why|bad|ok|okay)\b")
_REFUSAL_WORDS = 10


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


class ShareModel(TalkReader):
    """States a side's share from its brief and the talk."""

    outputs = MOST + 2  # One for each count of an item, and the last for no deal.

    def forward(self, talks: Sequence[Talk]) -> tuple[Tensor, Tensor]:
        """Return the logits of no deal, [talk], and of each count that the pool allows, [talk, item, count]."""
        last_turns = [len(talk.texts) - 1 for talk in talks]
        logits = self.outputs_of(self.states(talks)[range(len(talks)), last_turns])
        counts = torch.tensor([talk.stakes.counts for talk in talks])
        beyond_the_pool = torch.arange(MOST + 1) > counts[..., None]
        return logits[..., -1].mean(1), logits[..., :-1].masked_fill(beyond_the_pool, -torch.inf)

    def beliefs(self, talks: Sequence[Talk]) -> list[Belief]:
        """Return how likely each statement is, for each talk."""
        if not talks:
            return []
        with plain_cpu(learning=False):
            no_deal, counts = self(talks)
            return list(map(Belief, no_deal.sigmoid().tolist(), counts.softmax(-1).tolist()))

    def statements(self, talks: Sequence[Talk]) -> list[Share | None]:
        """Return the share that each side states, or None for no deal."""
        return [belief.statement() for belief in self.beliefs(talks)]


def _is_within_pool(share: object, counts: Sequence[int]) -> bool:
    """Say whether a value from a file is a list of counts, none of which is more than the pool has of its item."""
    if not isinstance(share, list) or len(share) != len(counts):
        return False
    return all(type(taken) is int and 0 <= taken <= count for taken, count in zip(share, counts, strict=True))


def recorded_statements(dialogue: Dialogue) -> dict[Side, Share | None]:
    """Return what each side is known to have stated in a dialogue of the corpus. None is no deal."""
    shares = (dialogue.model_extra or {}).get("shares")
    if not isinstance(shares, dict):
        raise HeadwayError(f'{dialogue.origin}: the dialogue lacks the "shares" that `headway prepare deal` writes.')
    statements: dict[Side, Share | None] = {}
    for side in SIDES:
        if side not in shares:
            continue
        share = shares[side]
        if _is_within_pool(share, stakes_in(dialogue, side).counts):
            statements[side] = tuple(share)
        elif share == NO_DEAL:
            statements[side] = None
        else:
            raise HeadwayError(
                f'{dialogue.origin}: shares.{side} must be "{NO_DEAL}", or three counts within the pool.'
            )
    return statements


def _examples(dialogue: Dialogue) -> list[_Example]:
    """Return both sides' examples. A side with no recorded statement made no deal, so it counts as stating that."""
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
    model = ShareModel(vocabulary_of(talk for (talk, _), _ in examples))
    chance = random.Random(0)
    refusals = [text for (talk, _), _ in examples for text in talk.texts if _is_refusal(text)]
    order = [sides for _ in range(_EPOCHS) for sides in _epoch(examples, refusals, chance)]
    learn(model, order, lambda batch: _loss(model, batch, chance), "learning to state shares")
    return model


def share_model(corpus: Corpus) -> ShareModel:
    """Return the model for a prepared corpus. It is trained on the training split once, and then kept in the cache."""
    training = corpus.file("train")
    file = cache_folder("deal") / f"shares-{FORMAT_VERSION}-{sha256(training)[:16]}.safetensors"
    # The caller's own random numbers must not depend on whether the model was in the cache.
    with FileLock(file.with_suffix(".lock")), torch.random.fork_rng([]), plain_cpu(learning=True):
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
