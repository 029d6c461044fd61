"""Keeping a reasoning model's thoughts from the user, when its server leaves them in the message.

Many chat templates write the opening mark themselves. The message then begins in the middle of a thought, and nothing
tells it from an answer until the closing mark comes.
"""

import re
from enum import Enum, auto

_MARKS = [
    ("<think>", "</think>"),  # DeepSeek, Qwen, GLM and most others
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),  # Mistral
    ("<|channel>", "<channel|>"),  # Gemma
    ("<|channel|>analysis", "<|channel|>final<|message|>"),  # gpt-oss
    ("<|channel|>analysis", "assistantfinal"),  # gpt-oss, once a server has taken out its special tokens
]
_OPENING = re.compile("|".join(re.escape(opening) for opening, _ in _MARKS))
_CLOSING = re.compile("|".join(re.escape(closing) for _, closing in _MARKS))
_STARTS_OF_OPENINGS = {opening[:length] for opening, _ in _MARKS for length in range(1, len(opening))}
_OPENING_UNDER_WAY = re.compile(f"({'|'.join(map(re.escape, _STARTS_OF_OPENINGS))})$")


class Start(Enum):
    """How an endpoint's free-text messages begin."""

    IN_THE_OPEN = auto()  # They begin with the answer, or with a thought's opening mark.
    IN_A_THOUGHT = auto()
    UNKNOWN = auto()


def has_closed_thought(text: str) -> bool:
    """Say whether a message holds the end of a thought."""
    return bool(_CLOSING.search(text))


def began_in_thought(text: str) -> bool:
    """Say whether a message closes a thought, without having opened one at its start."""
    return has_closed_thought(text) and not _OPENING.match(text.lstrip())


def without_thoughts(text: str) -> str:
    """Return a finished message's answer. A thought may quote its own closing mark, so the last one counts."""
    after_thoughts = _CLOSING.split(text)[-1]
    return _OPENING.split(after_thoughts)[0]


def safe_to_show(text: str) -> str:
    """Return what is surely no thought in an unfinished message, which is known not to have begun inside one."""
    if has_closed_thought(text):
        return ""
    before_any_thought = _OPENING.split(text)[0]
    return _OPENING_UNDER_WAY.sub("", before_any_thought)
