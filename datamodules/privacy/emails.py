"""Finding e-mail addresses."""

import re
from collections.abc import Iterator

from headway.datamodules.privacy.details import Detail

# Only alphabets that put spaces between words count, or an address would take in the Chinese sentence around it.
_LETTER = r"A-Za-z\u00c0-\u024f\u0370-\u052f"
_MAILBOX = rf"(?<![{_LETTER}\d_])[{_LETTER}\d_](?:[{_LETTER}\d_.+'-]|%(?!(?:25)?40)){{0,63}}+"
_LABEL = rf"[{_LETTER}\d-]{{1,63}}+"
# In a URL, the sign is written as %40, and in a URL within another as %2540.
_AT = r"(?:[@＠]|%(?:25)?40| @ (?!\d)| ?[\[(]at[\])] ?)"
_SPELLED_DOT = r"(?: dot | ?[\[(]dot[\])] ?)"
_ENDING = rf"[{_LETTER}]{{2,24}}"
_ADDRESS = re.compile(
    rf"{_MAILBOX}(?:{_AT}(?:{_LABEL}(?:\.|{_SPELLED_DOT})){{1,8}}| at (?:{_LABEL}{_SPELLED_DOT}){{1,8}}){_ENDING}",
    re.IGNORECASE,
)
_SIGNS = ("@", "＠", "%40", "%2540", "at]", "at)", " dot ")


def find_emails(text: str, start: int) -> Iterator[Detail]:
    """Yield the addresses from `start` on, including those that are spelled out as "ann at example dot com"."""
    lowered = text[start:].lower()
    if any(sign in lowered for sign in _SIGNS):
        for address in _ADDRESS.finditer(text, start):
            yield Detail(*address.span(), "email")
