"""Role cards in ESC-Eval's format: who a simulated user is."""

import re
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.reading.jsonl import read_entries

MAX_FILE_BYTES = 2**28


def is_chinese(text: str) -> bool:
    return 4 * len(re.findall(r"[\u3400-\u9fff]", text)) > len(re.findall("[A-Za-z]", text))


class Card(BaseModel):
    id: str = Field("", coerce_numbers_to_str=True)
    base: str = Field(pattern=r"\S", max_length=10_000)
    source: str | None = None  # the corpus that it was derived from


def read_cards(path: Path, without: Collection[str] = ()) -> list[Card]:
    """A JSON list or JSON Lines. Cards derived from the corpora in `without` are left out."""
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
        if cards.setdefault(card.id, card) is not card:
            raise HeadwayError(f"{origin}: another card has the id {card.id}.")
    excluded = {name.lower() for name in without}
    kept = [card for card in cards.values() if (card.source or "").lower() not in excluded]
    if not kept:
        raise HeadwayError(f"{path} holds no card{' but those that are left out' if cards else ''}.")
    return kept
