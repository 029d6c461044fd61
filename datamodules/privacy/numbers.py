"""Finding phone, card and account numbers and PINs, while leaving prices, dates, times and order numbers."""

import re
from collections.abc import Iterator

import phonenumbers
from stdnum import iban, luhn

from headway.datamodules.privacy.cues import NO_CUE, Cue, cue_before
from headway.datamodules.privacy.details import Detail, Kind

# A number with no country code and no cue is a phone number if it is a valid one in any of these countries.
_REGIONS_WITH_LEADING_ZERO = ("GB", "DE", "FR", "AU", "IN", "JP", "NL", "IT", "ZA", "NG")
_OTHER_REGIONS = ("US", "ES", "IN", "BR", "MX", "CN")

_CURRENCY = r"(?:[$€£¥₹₩%元円]|(?i:usd|eur|gbp|jpy|inr|chf|kr|rs|dollars?|euros?|pounds?|yen|won|rupees?|pesos?)\b)"
_DAY = r"(?:[0-2]?\d|3[01])"
_DATE = rf"(?:(?:19|20)\d\d[-./]{_DAY}[-./]{_DAY}|{_DAY}[-./]{_DAY}[-./](?:19|20)\d\d|{_DAY}/\d\d?(?:/?\d\d)?)"
_TIME = r"\d\d?:\d\d"
_DATE_OR_TIME = rf"(?:{_DATE}|{_TIME})(?![-./]?\d)"
_AMOUNT = rf"(?:{_CURRENCY}\.? ?\d[\d,.]*+|\d++(?:[,.]\d++){{0,5}}+ ?{_CURRENCY}|\d{{1,3}}(?:,\d{{3}})++(?!\d))"
_SEPARATOR = r"(?:[ \u00a0]?[-–‑][ \u00a0]?|[ \u00a0]{1,2}|[./]|[ \u00a0]?\(|\)[ \u00a0-]?)"
_DIGITS_THEN_LETTER = r"\d++(?!x\d|ext)[A-Za-z]"  # An extension does not count.
_CODE = rf"(?:[A-Za-z]{{1,6}}-?\d|{_DIGITS_THEN_LETTER})[A-Za-z\d]*+(?:-[A-Z\d]++)*+"
_DIGITS = rf"(?:\(?\+ ?|\()?\d++(?:{_SEPARATOR}(?!{_DATE_OR_TIME}|{_DIGITS_THEN_LETTER})\d++)*+"
# Amounts, dates and times are matched only so that the search passes over them.
_NUMBER = re.compile(rf"(?<![A-Za-z\d])(?:{_AMOUNT}|{_DATE_OR_TIME}|(?P<code>{_CODE})|(?P<digits>{_DIGITS}))")
_THREE_DIGITS = re.compile(r"\d\D?\d\D?\d")
_IN_A_LIST = re.compile(r"(?:,|,? (?:and|or|&))? ?#?")
_CARD_GROUPS = r"\d{4}(?:\D{1,3}\d{4}){3}|\d{4}\D\d{6}\D\d{4,5}"
_CARD_SHAPE = re.compile(rf"(?:{_CARD_GROUPS})(?:\D\d{{3}})?|\d{{13,19}}")
_PART = re.compile(rf"(?:{_CARD_GROUPS}|\(?\d{{3}}\)? \d{{3}}[ -]\d{{4}}|0\d{{4}} \d{{6}})(?!\d)|\S+")
_PHONE_SHAPE = re.compile(r"(?:1\D{1,2}|\()?\d{3}\D{1,3}\d{3}\D{1,3}\d{4}|\(?0\d{1,4}(?:\D{1,3}\d{2,8}){1,5}")
_LOCAL_PHONE = re.compile(r"[2-9]\d\d-(?:0\d{3}|\d{3}[1-9])")  # "500-1000" is a range.
_DECIMAL_OR_IP_ADDRESS = re.compile(r"\(?\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}")
_PHONE_IN_URL = re.compile(r"%2[Bb](\d{8,15})(?!\d)")  # A URL writes a plus sign as %2B.
_EQUALS = re.compile(" ?=")
_SOCIAL_SECURITY = re.compile(r"\d{3}-\d\d-\d{4}")
_IBAN_START = re.compile(r"(?<![A-Za-z\d])[A-Za-z]{2}\d\d(?=[ -]?[A-Za-z\d]{4})")
_IBAN_GROUP = re.compile(r"[ \u00a0-]?[A-Za-z\d]+")
_IBAN_SHAPE = re.compile(r"[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?\b")
_SHORTEST_IBAN = 15
_LONGEST_IBAN = 42  # 34 characters, and the spaces between their groups.


def find_ibans(text: str, start: int) -> Iterator[Detail]:
    """Yield the IBANs from `start` on: those whose check digits are right, and mistyped ones with a cue."""
    if not _THREE_DIGITS.search(text, start):
        return
    for opening in _IBAN_START.finditer(text, start):
        first = opening.start()
        # The words after an IBAN look like more of its groups, so each group's end is tried.
        ends = (group.end() for group in _IBAN_GROUP.finditer(text, first, first + _LONGEST_IBAN))
        end = next((end for end in ends if _is_iban(text[first:end])), None)
        if end:
            yield Detail(first, end, "account")
        elif (mistyped := _IBAN_SHAPE.match(text, first)) and cue_before(text, first).subject == "account":
            yield Detail(*mistyped.span(), "account")


def _is_iban(candidate: str) -> bool:
    return len(candidate) >= _SHORTEST_IBAN and iban.is_valid(candidate, check_country=False)


def find_numbers(text: str, start: int) -> Iterator[Detail]:
    """Yield the phone, card and account numbers and the PINs from `start` on. The text before that may hold a cue."""
    if not _THREE_DIGITS.search(text, start):
        return
    for encoded in _PHONE_IN_URL.finditer(text, start):
        if _is_phone(f"+{encoded[1]}", NO_CUE):
            yield Detail(*encoded.span(), "phone")
    cue = NO_CUE
    previous = None
    for number in _NUMBER.finditer(text, start):
        if not number.lastgroup or not _THREE_DIGITS.search(number[0]):
            continue
        if previous is None or not _continues_a_list(previous, number):
            cue = _cue_of(text, number.start())
        previous = number
        if number["digits"]:
            yield from _details_in(number, cue)
        elif cue.subject == "account" and len(_digits(number[0])) >= 4:
            yield Detail(*number.span(), "account")


def _continues_a_list(previous: re.Match[str], number: re.Match[str]) -> bool:
    """Say whether a number shares the cue of the one before it, as in "orders 123 and 456"."""
    is_next = _IN_A_LIST.fullmatch(number.string, previous.end(), number.start()) is not None
    return is_next and len(previous[0]) == len(number[0])


def _cue_of(text: str, position: int) -> Cue:
    cue = cue_before(text, position)
    if text[position - 1 : position] == "#" and not cue.close:
        return Cue("harmless", close=True)
    return cue


def _digits(number: str) -> str:
    return phonenumbers.normalize_digits_only(number)


def _details_in(run: re.Match[str], cue: Cue) -> Iterator[Detail]:
    """Yield a run of digits as one detail or, failing that, those of its parts that are details by themselves."""
    if cue.subject is None and _EQUALS.match(run.string, run.end()):  # As in "1000-600-100 = 300".
        return
    kind = _kind_of(run[0], cue)
    if kind:
        yield Detail(*run.span(), kind)
    elif " " in run[0]:
        parts = list(_PART.finditer(run.string, *run.span()))
        for part in parts[1:] if cue.subject == "harmless" else parts:
            if _is_valid_card(part[0]):
                yield Detail(*part.span(), "card")
            elif _is_phone(part[0], NO_CUE):
                yield Detail(*part.span(), "phone")


def _kind_of(number: str, cue: Cue) -> Kind | None:
    """Say what a number is, trying the surest signs first."""
    length = len(_digits(number))
    if "+" in number:
        return "phone" if _is_phone(number, cue) else None
    if cue.close and cue.subject == "harmless":
        # People "paid for the order with" a card, and few order numbers are grouped like one and pass its check.
        return "card" if _is_valid_card(number) and not number.isdigit() else None
    if cue.subject == "secret" and length <= 8:
        return "secret"
    if _is_valid_card(number) or (cue.subject == "card" and 12 <= length <= 19):
        return "card"
    if cue.subject == "account" and 5 <= length <= 26 and not _DECIMAL_OR_IP_ADDRESS.fullmatch(number):
        return "account"
    if _is_phone(number, cue):
        return "phone"
    if cue.subject == "harmless":
        return None
    if re.fullmatch(_CARD_GROUPS, number):  # A mistyped card number gives away nearly all of the real one.
        return "card"
    return "account" if _SOCIAL_SECURITY.fullmatch(number) else None


def _is_valid_card(number: str) -> bool:
    if not _CARD_SHAPE.fullmatch(number):
        return False
    digits = _digits(number)
    return digits[0] in "23456" and luhn.is_valid(digits)


def _is_phone(number: str, cue: Cue) -> bool:
    digits = _digits(number)
    if not 7 <= len(digits) <= 17 or _DECIMAL_OR_IP_ADDRESS.fullmatch(number):
        return False
    if cue.subject == "phone" and len(digits) <= 15:
        return True
    if "+" in number or digits.startswith("00"):
        parsed = _parsed(number, "GB")  # Any country that dials 00 for abroad would do.
        is_written_as_one = "+" in number or not number.isdigit()
        return is_written_as_one and parsed is not None and phonenumbers.is_possible_number(parsed)
    if len(digits) < 9:
        return cue.subject is None and _LOCAL_PHONE.fullmatch(number) is not None
    if _PHONE_SHAPE.fullmatch(number) and len(digits) <= 12:
        return not _SOCIAL_SECURITY.fullmatch(number)
    if cue.subject == "harmless":
        return False
    return any(parsed and phonenumbers.is_valid_number(parsed) for parsed in _national_readings(number, digits))


def _national_readings(number: str, digits: str) -> Iterator[phonenumbers.PhoneNumber | None]:
    """Yield the number as each country that might have written it so would read it."""
    if digits[0] == "0":
        regions: tuple[str, ...] = _REGIONS_WITH_LEADING_ZERO
    elif number.isdigit():
        regions = ("US",)  # Nearly any ten digits are valid somewhere.
    elif re.search(r"\d{3}", number) and not re.fullmatch(r"\d{5}-\d{4}", number):  # The second is a ZIP code.
        regions = _OTHER_REGIONS
    else:
        regions = ()
    return (_parsed(number, region) for region in regions)


def _parsed(number: str, region: str) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return None
