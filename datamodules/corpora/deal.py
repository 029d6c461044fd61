"""Deal or No Deal (Lewis et al. 2017): two people split books, hats and balls, each by values of their own.

The publisher's files have a row for each side of a negotiation. Here a negotiation is one dialogue, with a brief for
each side, so its two sides can never fall into different splits.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from headway.core.errors import HeadwayError
from headway.core.files import read_text
from headway.datamodules.corpora.source import Reading, Source
from headway.datamodules.corpus import Splits
from headway.datamodules.reading.download import remotes_under
from headway.datamodules.reading.jsonl import dialogue_from
from headway.datamodules.schema import OTHER_SIDE, SIDES, Briefs, Dialogue, Message, Side

ITEMS = ("book", "hat", "ball")
MOST = 10  # No count and no value is above this.
SELECTION = "<selection>"  # With this message a side ends the talk, and each then states its share.
NO_DEAL = "no deal"  # A dialogue's `shares` has this for a side that stated that there is no deal.
GOAL = (
    "Agree on how to split some books, hats and balls, and get as many points as you can. You are told how many there "
    "are of each, and how many points one of them is worth to you. The other side has values of its own. Once you have "
    f"agreed or given up, write {SELECTION} alone. Without an agreement, nobody scores."
)
ITEM_WORD = re.compile(r"\b(?:basket)?(book|hat|ball)(s?)\b")

Share = tuple[int, ...]  # How many of each item one side takes.

_BRIEF = re.compile(", ".join(rf"(10|\d) {item}s? worth (10|\d)" for item in ITEMS))
_NUMBERS = r"\d\d?(?: \d\d?){5}"
_TALK = rf"(?P<talk>(?:YOU|THEM):.*) {SELECTION}"
_ROW = re.compile(
    rf"(?P<own>{_NUMBERS}) {_TALK} (?P<stated>item0=\d\d? item1=\d\d? item2=\d\d?|no agreement|disconnect) <eos> "
    rf"reward=[\w ]+ (?P<verdict>agree|disagree) (?P<partner>{_NUMBERS})"
)
_HELD_OUT_ROW = re.compile(
    rf"<input> (?P<own>{_NUMBERS}) </input> <dialogue> {_TALK} </dialogue> <output> .* </output> "
    rf"<partner_input> (?P<partner>{_NUMBERS}) </partner_input>"
)
_HELD_OUT_FILES = {"test": "test.txt", "validation": "val.txt"}


class Stakes(NamedTuple):
    """What one side knows of a negotiation: how many there are of each item, and what one of each is worth to it."""

    counts: tuple[int, ...]
    values: tuple[int, ...]

    @classmethod
    def of(cls, brief: str | None) -> "Stakes":
        """Read a side's brief."""
        found = _BRIEF.fullmatch(brief or "")
        if not found:
            raise HeadwayError('each side needs a brief such as "1 book worth 0, 4 hats worth 2, 1 ball worth 2"')
        return _stakes(found.groups())

    @property
    def brief(self) -> str:
        """The same in words."""
        items = zip(ITEMS, self.counts, self.values, strict=True)
        return ", ".join(f"{count} {item}{'' if count == 1 else 's'} worth {value}" for item, count, value in items)

    def points(self, share: Share) -> int:
        """Return what a share is worth to this side."""
        return sum(count * value for count, value in zip(share, self.values, strict=True))

    def rest(self, share: Share) -> Share:
        """Return what a share leaves of the pool."""
        return tuple(count - taken for count, taken in zip(self.counts, share, strict=True))


def _stakes(numbers: Sequence[str]) -> Stakes:
    """Read the count and the value of each item in turn."""
    return Stakes(tuple(map(int, numbers[::2])), tuple(map(int, numbers[1::2])))


class Result(NamedTuple):
    """How a negotiation ended: whether there is a deal, and the assistant's and the user's points."""

    agreed: bool
    points: int
    partner_points: int


def settle(stakes: Stakes, partner_stakes: Stakes, share: Share | None, partner_share: Share | None) -> Result:
    """Apply the game's rule: unless both sides state a share, and the two add up to the pool, both score 0."""
    if share is None or partner_share != stakes.rest(share):
        return Result(False, 0, 0)
    return Result(True, stakes.points(share), partner_stakes.points(stakes.rest(share)))


class _Negotiation(NamedTuple):
    """What both sides' rows have in common: the stakes of whoever spoke first, the other's, and the turns."""

    opener: Stakes
    other: Stakes
    turns: tuple[str, ...]


class _Row(NamedTuple):
    """One side's record of a negotiation. `opened` says whether that side spoke first."""

    number: int
    negotiation: _Negotiation
    opened: bool
    fields: dict[str, str]


def _rows(file: Path, pattern: re.Pattern[str]) -> Iterator[_Row]:
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        if not line.strip():
            continue
        try:
            yield _row(number, line.strip(), pattern)
        except HeadwayError as error:
            raise HeadwayError(f"{file}, line {number}: {error}.") from None


def _row(number: int, line: str, pattern: re.Pattern[str]) -> _Row:
    found = pattern.fullmatch(line)
    if not found:
        raise HeadwayError("this is not a row of Deal or No Deal, as its publisher writes them in this file")
    own = _stakes(found["own"].split())
    partner = _stakes(found["partner"].split())
    if own.counts != partner.counts or max(*own.counts, *own.values, *partner.values) > MOST:
        raise HeadwayError(f"both sides must have the same counts, and no count or value may be above {MOST}")
    opened = found["talk"].startswith("YOU:")
    speakers = ("YOU: ", "THEM: ") if opened else ("THEM: ", "YOU: ")
    turns = []
    for index, turn in enumerate(f"{found['talk']} {SELECTION}".split(" <eos> ")):
        speaker = speakers[index % 2]
        if not turn.startswith(speaker):
            raise HeadwayError("the two sides must speak by turns")
        turns.append(turn.removeprefix(speaker))
    opener, other = (own, partner) if opened else (partner, own)
    return _Row(number, _Negotiation(opener, other, tuple(turns)), opened, found.groupdict())


def _stated_share(row: _Row) -> Share | None:
    return tuple(map(int, re.findall(r"=(\d+)", row.fields["stated"]))) or None


def _dialogue(file: Path, rows: Sequence[_Row]) -> Dialogue:
    """Join a negotiation's rows. The side that the file lists first becomes the assistant."""
    first = rows[0]
    opener, other, turns = first.negotiation
    stakes, partner_stakes = (opener, other) if first.opened else (other, opener)
    by_side: dict[Side, _Row] = {}
    for row in rows:
        by_side.setdefault("assistant" if row.opened == first.opened else "user", row)

    shares = {side: _stated_share(row) for side, row in by_side.items()}
    share = shares["assistant"]
    # The files' own rewards are not used: a side has one even where the shares do not add up.
    if "user" not in by_side and share and first.fields["verdict"] == "agree":
        shares["user"] = stakes.rest(share)
    result = settle(stakes, partner_stakes, share, shares.get("user"))

    # Nothing is known of the statement of a side that has no row, or whose connection broke.
    disconnected = [side for side, row in by_side.items() if row.fields["stated"] == "disconnect"]
    speakers = ("assistant", "user") if first.opened else ("user", "assistant")
    fields = {
        "id": f"deal-{first.number}",
        "goal": GOAL,
        "briefs": {"assistant": stakes.brief, "user": partner_stakes.brief},
        "messages": [{"role": speakers[index % 2], "content": turn} for index, turn in enumerate(turns)],
        "attributes": {name: float(value) for name, value in result._asdict().items()},
        "shares": {
            side: list(share) if share else NO_DEAL for side, share in shares.items() if side not in disconnected
        },
    }
    return dialogue_from(fields, f"{file}, line {first.number}")


def read(path: Path) -> Reading:
    """Read the publisher's folder. `data.txt` has every row, so training gets those that the other two files lack."""
    if (path / "src/data/negotiate").is_dir():  # The folder is a clone of the publisher's repository.
        path = path / "src/data/negotiate"
    if not all((path / name).is_file() for name in _CHECKSUMS):
        raise HeadwayError(f"{path} must be a folder that holds {', '.join(_CHECKSUMS)}.")
    rows: dict[_Negotiation, list[_Row]] = {}
    for row in _rows(path / "data.txt", _ROW):
        rows.setdefault(row.negotiation, []).append(row)

    split_of: dict[_Negotiation, str] = {}
    for split, name in _HELD_OUT_FILES.items():
        for row in _rows(path / name, _HELD_OUT_ROW):
            if row.negotiation not in rows:
                raise HeadwayError(f"{path / name}, line {row.number}: data.txt lacks this negotiation.")
            split_of.setdefault(row.negotiation, split)

    groups: Splits = {}
    for negotiation, own_rows in rows.items():
        groups.setdefault(split_of.get(negotiation, "train"), []).append(_dialogue(path / "data.txt", own_rows))
    return Reading(groups, {"rows, one for each side": sum(map(len, rows.values())), "negotiations": len(rows)})


def _variant(dialogue: Dialogue, order: Sequence[int], swapped: bool) -> Dialogue:
    """Give each item the part that the item of index `order[item]` had, and perhaps swap the two sides."""
    new_names = {ITEMS[old]: name for name, old in zip(ITEMS, order, strict=True)}
    new_sides: dict[str, Side] = {side: OTHER_SIDE[side] if swapped else side for side in SIDES}
    briefs = {}
    for side in SIDES:
        counts, values = Stakes.of(dialogue.brief(side))
        reordered = Stakes(tuple(counts[old] for old in order), tuple(values[old] for old in order))
        briefs[new_sides[side]] = reordered.brief
    messages: list[Message] = []
    for message in dialogue.messages:
        content = ITEM_WORD.sub(lambda word: new_names[word[1]] + word[2], message.content)
        messages.append(
            message.model_copy(update={"role": new_sides.get(message.role, message.role), "content": content})
        )
    return dialogue.model_copy(update={"briefs": Briefs(**briefs), "messages": messages})


def variants(dialogue: Dialogue) -> list[Dialogue]:
    """Return a negotiation's talk with the items in each of their six orders, and the sides swapped in half of them.

    The game favours no item and no side. A small model needs all six to learn that the brief says what to ask for.
    """
    orders = permutations(range(len(ITEMS)))
    return [_variant(dialogue, order, swapped=number % 2 == 1) for number, order in enumerate(orders)]


_URL = (
    "https://raw.githubusercontent.com/facebookresearch/end-to-end-negotiator/"
    "bbb93bbf00f69fced75d5c0d22e855bda07c9b78/src/data/negotiate"
)
_CHECKSUMS = {
    "data.txt": "bbde61d159079c20ebad86801d2326a636bdf803337c6e03b5ab7d32362ca15a",
    "val.txt": "5ad7df00b8bc4b1fff565cb4dc38b23afc7874c496b0ed2e1c58c232326ff996",
    "test.txt": "37be3150bf656195b61a7547b45cf307acce929f2a8140036890a561c3597c83",
}
SOURCE = Source(
    title="Deal or No Deal (Lewis et al. 2017)",
    licence="CC BY-NC 4.0",
    read=read,
    remotes=remotes_under(_URL, _CHECKSUMS),
    goal=GOAL,
    outcome="points",
    attributes=(),
    variants=variants,
)
