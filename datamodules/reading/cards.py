"""Role cards in ESC-Eval's format. A card tells a simulated user whom to play."""

import re
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.reading.json_entries import read_entries

MAX_FILE_BYTES = 2**28


def is_chinese(text: str) -> bool:
    """Return whether a text is mainly Chinese. One Chinese character weighs as much as four Latin letters."""
    chinese_characters = len(re.findall(r"[\u3400-\u9fff]", text))
    latin_letters = len(re.findall("[A-Za-z]", text))
    return 4 * chinese_characters > latin_letters


class Card(BaseModel):
    """One simulated user.

    Attributes:
        id: The card's name. `read_cards` gives a card without one its number in the file.
        base: A description of who the user is.
        source: The corpus that the card was derived from.
    """

    id: str = Field("", coerce_numbers_to_str=True)
    base: str = Field(pattern=r"\S", max_length=10_000)
    source: str | None = None


def read_cards(path: Path, without: Collection[str] = ()) -> list[Card]:
    """Read the cards in a JSON list or JSON Lines, except those derived from the corpora named in `without`."""
    cards = _read_all_cards(path)
    if not cards:
        raise HeadwayError(f"{path} holds no card.")
    excluded = {name.lower() for name in without}
    kept = [card for card in cards if (card.source or "").lower() not in excluded]
    if not kept:
        raise HeadwayError(f"{path} holds no card but those that are left out.")
    return kept


def _read_all_cards(path: Path) -> list[Card]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise HeadwayError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 2**20} MiB for role cards.")
    unit, entries = read_entries(path)
    cards: dict[str, Card] = {}
    for number, entry in entries:
        origin = f"{path}, {unit} {number}"
        try:
            card = Card.model_validate_json(entry)
        except ValidationError as error:
            raise HeadwayError(f'{origin}: {first_problem(error)}. A card is {{"base": "who the user is"}}.') from None
        card.id = card.id or str(number)
        if card.id in cards:
            raise HeadwayError(f"{origin}: another card has the id {card.id}.")
        cards[card.id] = card
    return list(cards.values())
