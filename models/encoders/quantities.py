"""Reading the numbers and sums of money in a message, since an embedding hardly tells 2 from 200."""

import re
from collections.abc import Sequence

import numpy as np

# A number has thousands separators, or a decimal point, or is plain digits.
_NUMBER = r"\d{1,3}(?:,\d{3}){1,5}(?:\.\d{1,9})?|\d{0,18}\.\d{1,9}|\d{1,18}"
_SPELLED = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "ten": 10, "fifteen": 15, "twenty": 20}
_SPELLED |= {"thirty": 30, "forty": 40, "fifty": 50, "hundred": 100, "thousand": 1000}
_SIGN = "[$€£¥₹]"
_CENTS = r"(?:cents?|pence)\b|¢"
_WHOLE_UNITS = rf"(?:dollars?|bucks?|euros?|pounds?|usd|eur|gbp)\b|{_SIGN}"
_AMOUNT = re.compile(
    rf"(?P<count>{_NUMBER}|\b(?:{'|'.join(_SPELLED)})\b) ?(?:(?P<cents>{_CENTS})|(?:{_WHOLE_UNITS})(?!\.?\d))"
    rf"|{_SIGN} ?(?P<after_sign>{_NUMBER})"
    r"|(?<![\d.])(?P<price>\d?\.\d\d)\b"  # This matches a bare ".50".
)

_SMALLEST_NUMBER = 0.03  # It is added to every number, so that zero has a logarithm.
_BIN_WIDTH = 0.6
_BIN_CENTRES = np.arange(np.log(_SMALLEST_NUMBER), np.log(1e6), _BIN_WIDTH)


def _value(number: str) -> float:
    return _SPELLED.get(number) or float(number.replace(",", ""))


def numbers_in(text: str) -> list[float]:
    """Return the numbers that are written in digits."""
    return [_value(number) for number in re.findall(_NUMBER, text)]


def amounts_in(text: str) -> list[float]:
    """Return the sums of money in whole units of their currency, so that "50 cents" and "$.50" are the same."""
    amounts = []
    for found in _AMOUNT.finditer(text.lower()):
        amount = _value(found["count"] or found["after_sign"] or found["price"])
        is_in_cents = found["cents"] and amount >= 1  # People who write ".50 cents" mean half a dollar.
        amounts.append(amount / 100 if is_in_cents else amount)
    return amounts


def magnitudes(numbers_by_message: Sequence[Sequence[float]]) -> np.ndarray:
    """Encode the size of each message's numbers.

    Returns:
        [messages, bins] Soft bins over the logarithm. Each number makes a Gaussian bump, cut off three bins from its
        centre, and each bin keeps its highest value. A message without numbers gives zeros.
    """
    encoded = np.zeros((len(numbers_by_message), len(_BIN_CENTRES)), dtype=np.float32)
    for row, numbers in enumerate(numbers_by_message):
        if not numbers:
            continue
        logs = np.minimum(np.log(np.add(numbers, _SMALLEST_NUMBER)), _BIN_CENTRES[-1])
        distances = (logs[:, None] - _BIN_CENTRES) / _BIN_WIDTH  # [numbers, bins]
        encoded[row] = np.where(np.abs(distances) < 3, np.exp(-(distances**2) / 2), 0).max(0)
    return encoded
