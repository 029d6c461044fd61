"""Blind sheets on which people choose the better of two dialogues, as for DyCoP's figure 4.

The first system is compared with each of the others, its opponents. No system's name appears in a sheet.
"""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

from headway.core.errors import HeadwayError
from headway.core.files import short_hash
from headway.datamodules.reading.tables import read_table, write_table
from headway.datamodules.schema import Dialogue, fingerprint
from headway.datamodules.text.rendering import transcript_of
from headway.evaluation.statistics import kappa, mean_of_known

PAIRS_PER_OPPONENT = 50
_COLUMN_WIDTHS = {"pair": 16, "dialogue A": 80, "dialogue B": 80, "better": 10}

# With these signs, the side that a rater chose times the first system's side is the first system's result.
_SIDE_A = 1
_SIDE_B = -1
_CHOSEN_SIDES = {"a": _SIDE_A, "a wins": _SIDE_A, "b": _SIDE_B, "b wins": _SIDE_B, "tie": 0}
_RESULT_NAMES = {1: "win", 0: "tie", -1: "lose"}

Played = dict[str, dict[str, Dialogue]]  # The dialogues are keyed by system, and then by card id.
_Verdicts = dict[tuple[str, str], int]  # One rater's results for the first system are keyed by opponent and card id.


class Pair(NamedTuple):
    """One row of a sheet: the first system's dialogue and an opponent's, on the same card.

    Attributes:
        opponent: The opponent's name.
        card: The card's id.
        shown: Dialogue A and dialogue B.
        side: 1 if the first system is A, and -1 if it is B.
    """

    opponent: str
    card: str
    shown: tuple[Dialogue, Dialogue]
    side: int

    @property
    def name(self) -> str:
        """The row's id. It hides the systems, but differs with the order shown, so a sheet needs no separate key."""
        return "p" + short_hash([self.opponent, self.card, *map(fingerprint, self.shown)])


def _opponents(played: Played) -> list[str]:
    return list(played)[1:]


def _pair(played: Played, opponent: str, card: str, side: int) -> Pair:
    first_system = next(iter(played))
    ours = played[first_system][card]
    theirs = played[opponent][card]
    shown = (ours, theirs) if side == _SIDE_A else (theirs, ours)
    return Pair(opponent, card, shown, side)


def write_pairs(path: Path, played: Played, seed: int) -> int:
    """Write a blank sheet with a shuffled sample of pairs against each opponent, and return its number of pairs."""
    generator = random.Random(seed)
    pairs = []
    for opponent in _opponents(played):
        cards = list(played[opponent])
        sampled_cards = generator.sample(cards, min(PAIRS_PER_OPPONENT, len(cards)))
        for index, card in enumerate(sampled_cards):
            # The sides alternate, so that a rater's preference for one side favours neither system.
            side = _SIDE_A if index % 2 == 0 else _SIDE_B
            pairs.append(_pair(played, opponent, card, side))

    rows = []
    for pair in generator.sample(pairs, len(pairs)):
        transcripts = [transcript_of(dialogue.messages) for dialogue in pair.shown]
        rows.append([pair.name, *transcripts, ""])
    write_table(path, _COLUMN_WIDTHS, rows)
    return len(rows)


def _possible_pairs(played: Played) -> dict[str, Pair]:
    """Return, by name, every pair that a sheet could hold, whatever its seed was."""
    pairs = {}
    for opponent in _opponents(played):
        for card, side in product(played[opponent], (_SIDE_A, _SIDE_B)):
            pair = _pair(played, opponent, card, side)
            pairs[pair.name] = pair
    return pairs


def _read_sheet(path: Path, possible_pairs: dict[str, Pair]) -> _Verdicts:
    table = read_table(path, _COLUMN_WIDTHS)
    pair_column = table.require("pair")
    better_column = table.require("better")
    verdicts: _Verdicts = {}
    for row, cells in table.rows:
        pair = possible_pairs.get(cells[pair_column].strip().lower())
        if pair is None or (pair.opponent, pair.card) in verdicts:
            raise HeadwayError(f"{table.place(row)}: this pair is repeated, or is not of these systems and cards.")
        choice = " ".join(cells[better_column].lower().split())
        if choice not in _CHOSEN_SIDES:
            raise HeadwayError(f"{table.place(row)}: `better` must be A, B or tie, not '{choice[:20]}'.")
        verdicts[pair.opponent, pair.card] = _CHOSEN_SIDES[choice] * pair.side
    if not verdicts:
        raise HeadwayError(f"{path} holds no rating.")
    return verdicts


def _tally(raters: Sequence[_Verdicts], opponent: str) -> dict[str, int]:
    """Count the first system's wins, ties and losses against one opponent, over all the raters."""
    counts: Counter[int] = Counter()
    for verdicts in raters:
        counts.update(result for (against, _), result in verdicts.items() if against == opponent)
    return {name: counts[result] for result, name in _RESULT_NAMES.items()}


def _agreement(raters: Sequence[_Verdicts]) -> dict[str, float | None]:
    """Measure how well each two raters agree on the pairs that both of them rated."""
    matches: list[float] = []
    kappas = []
    for first, second in combinations(raters, 2):
        rated_by_both = sorted(first.keys() & second.keys())
        matches.extend(float(first[key] == second[key]) for key in rated_by_both)
        first_results = [first[key] for key in rated_by_both]
        second_results = [second[key] for key in rated_by_both]
        kappas.append(kappa(first_results, second_results))
    return {"agreement": mean_of_known(matches), "kappa": mean_of_known(kappas)}


def read_pairs(sheets: Sequence[Path], played: Played) -> dict[str, Any]:
    """Read one filled sheet for each rater.

    Returns:
        Under `against`, the first system's wins, ties and losses against each opponent. `agreement` is how often two
        raters gave a pair the same result, and `kappa` is Cohen's kappa, averaged over each two raters.
    """
    possible_pairs = _possible_pairs(played)
    raters = [_read_sheet(sheet, possible_pairs) for sheet in sheets]
    against = {opponent: _tally(raters, opponent) for opponent in _opponents(played)}
    return {"against": against, **_agreement(raters)}
