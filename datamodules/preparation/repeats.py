"""Telling a second copy of a dialogue from another dialogue that happens to have the same words."""

import hashlib
from collections.abc import Hashable

from headway.datamodules.schema import SIDES, Dialogue, said_by

_SHORT_CHARACTERS = 100  # Different people may well write the same, if it is no more than this in all.


def text_digest(dialogue: Dialogue) -> bytes:
    """Return a hash that is equal for dialogues with the same briefs, text and tool calls."""
    said = [
        (message.role, message.content, [call.function for call in message.tool_calls or ()])
        for message in dialogue.messages
    ]
    briefs = [dialogue.brief(side) for side in SIDES]
    return hashlib.blake2b(repr([briefs, said]).encode(), digest_size=16).digest()


def may_recur(dialogue: Dialogue) -> bool:
    """Say whether it is a short chat with an outcome, such as a greeting after which the customer left.

    Many people have such a chat word for word, and each of them counts toward the rate of the outcome.
    """
    has_outcome = dialogue.acceptability is not None or any(value is not None for value in dialogue.attributes.values())
    written = sum(len(message.content) for message in said_by("user", dialogue.messages))
    return has_outcome and written <= _SHORT_CHARACTERS


def copy_key(dialogue: Dialogue) -> Hashable:
    """Return a key that is equal for the copies of one of a user's chats.

    The same text makes a copy. A chat that `may_recur` must also have the same id in its source, and the same outcome.
    """
    if not may_recur(dialogue):
        return text_digest(dialogue)
    return text_digest(dialogue), dialogue.source_id, dialogue.acceptability, frozenset(dialogue.attributes.items())
