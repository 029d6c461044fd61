"""Blind pairwise sheets for people, as behind DyCoP's figure 4. No system's name is in a sheet."""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from headway.core.errors import HeadwayError
from headway.core.files import short_hash
from headway.datamodules.reading.tables import read_table, write_table
from headway.datamodules.schema import Dialogue, fingerprint
from headway.datamodules.text.rendering import transcript_of
from headway.evaluation.statistics import kappa, mean_and_sd

PAIRS = 50  # for each opponent
_COLUMNS = {"pair": 16, "dialogue A": 80, "dialogue B": 80, "better": 10}
_CHOICES = {"a": 1, "a wins": 1, "b": -1, "b wins": -1, "tie": 0}
RESULTS = {1: "win", 0: "tie", -1: "lose"}
Played = dict[str, dict[str, Dialogue]]  # by system and card; the first system meets each of the others


class Pair(NamedTuple):
    opponent: str
    card: str
    shown: tuple[Dialogue, Dialogue]
    side: int  # 1 if the first system is A, -1 if B

    @property
    def name(self) -> str:
        return "p" + short_hash([self.opponent, self.card, *map(fingerprint, self.shown)])


def _pair(played: Played, opponent: str, card: str, side: int) -> Pair:
    ours, theirs = next(iter(played.values()))[card], played[opponent][card]
    return Pair(opponent, card, (ours, theirs) if side > 0 else (theirs, ours), side)


def write_pairs(path: Path, played: Played, seed: int) -> int:
    draw, pairs = random.Random(seed), []
    for opponent in list(played)[1:]:
        cards = draw.sample(list(played[opponent]), min(PAIRS, len(played[opponent])))
        pairs += [_pair(played, opponent, card, (1, -1)[index % 2]) for index, card in enumerate(cards)]
    rows = [[p.name, *(transcript_of(d.messages) for d in p.shown), ""] for p in draw.sample(pairs, len(pairs))]
    write_table(path, [list(_COLUMNS), *rows], list(_COLUMNS.values()))
    return len(rows)


def _read_sheet(path: Path, known: dict[str, Pair]) -> dict[tuple[str, str], int]:
    table, found = read_table(path, _COLUMNS), {}
    name, better = table.require("pair"), table.require("better")
    for row, cells in table.rows:
        pair, choice = known.get(cells[name].strip().lower()), " ".join(cells[better].lower().split())
        if pair is None or pair[:2] in found:
            raise HeadwayError(f"{table.place(row)}: this pair is repeated, or is not of these systems and cards.")
        if choice not in _CHOICES:
            raise HeadwayError(f"{table.place(row)}: `better` must be A, B or tie, not '{choice[:20]}'.")
        found[pair.opponent, pair.card] = _CHOICES[choice] * pair.side
    if not found:
        raise HeadwayError(f"{path} holds no rating.")
    return found


def read_pairs(sheets: Sequence[Path], played: Played) -> dict[str, Any]:
    """The first system's wins, ties and losses against each other one, and how well the raters agree."""
    opponents = list(played)[1:]
    pairs = (_pair(played, other, card, side) for other in opponents for card in played[other] for side in (1, -1))
    known = {pair.name: pair for pair in pairs}
    raters = [_read_sheet(sheet, known) for sheet in sheets]
    counts = Counter((opponent, result) for rater in raters for (opponent, _), result in rater.items())
    kappas, agreed = [], []
    for one, other in combinations(raters, 2):
        first, second = ([rater[key] for key in sorted(one.keys() & other.keys())] for rater in (one, other))
        agreed += [float(a == b) for a, b in zip(first, second, strict=True)]
        kappas.append(kappa(first, second))
    return {
        "against": {name: {word: counts[name, result] for result, word in RESULTS.items()} for name in opponents},
        "agreement": mean_and_sd(agreed)["mean"],
        "kappa": mean_and_sd(kappas)["mean"],
    }
