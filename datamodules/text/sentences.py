"""Where sentences end, in text that uses spaces and in Chinese, which does not."""

import re

_STOP = "[.!?]"  # These end a sentence only before white space, so that "3.5" stays whole.
_WIDE_STOP = "[。！？]"
_BOUNDARY = re.compile(rf"(?<={_STOP})\s+|(?<={_WIDE_STOP})(?=\S)")
_UP_TO_LAST_STOP = re.compile(rf".*(?:(?<!\d){_STOP}(?=\s|$)|{_WIDE_STOP})", re.DOTALL)


def split_sentences(text: str) -> list[str]:
    """Return the sentences of a text, each with its closing punctuation."""
    return _BOUNDARY.split(text.strip())


def whole_sentences(text: str) -> str:
    """Drop the unfinished sentence from a text that a token limit cut off, unless that is all there is.

    A stop after a digit does not count, since it may be the number of a list item that was cut off.
    """
    whole = _UP_TO_LAST_STOP.match(text)
    return whole[0] if whole else text
