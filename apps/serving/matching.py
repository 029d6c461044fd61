"""Telling from a request's messages alone which of a user's conversations it belongs to.

OpenAI's clients name no conversation. They send the whole history with each new message, and may have edited it, cut
its beginning off or changed its system prompt. A history belongs to a stored conversation if the two agree up to and
including a reply. A shared first message is not enough, since many chats begin with "Hello". Nor is a reply that the
client wrote enough to delete anything, since an app may put the same examples before every chat.
"""

import re
import uuid
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from headway.agents.memory_format import digest_of
from headway.agents.memory_store import MemoryStore, Place
from headway.agents.transcript import Revision
from headway.datamodules.schema import Message

# This begins the name of a conversation whose history its client sends. No other conversation is ever cut short.
_AUTOMATIC = "auto-"
_MOST_PLACES = 16  # If a message is stored more often than this, only its latest places are tried.
_QUOTABLE_TURNS = 8  # A request may be about any of so many of the user's latest turns.
_QUOTE_CHARACTERS = 40  # A client may shorten what it quotes, so only a message's beginning is looked for.
_LEAST_QUOTE_CHARACTERS = 12
_TITLE = re.compile(r"\btitles?\b", re.IGNORECASE)
_BY_CLIENT = "by_client"  # This field marks a stored reply that came in a request, and that the agent did not write.


class Match(NamedTuple):
    """Where a request's new message goes.

    Attributes:
        conversation: The conversation's name.
        revision: How the stored turns must change first.
        is_answered: Whether the conversation already ends with this very message and a reply to it.
    """

    conversation: str
    revision: Revision
    is_answered: bool = False


class _Overlap(NamedTuple):
    """How far a request agrees with a stored conversation, if its first message stands at `start`.

    Attributes:
        shared: How many turns are the same from there on.
        unshared: How many of the request's turns follow those.
        left: How many stored turns follow those.
    """

    start: Place
    shared: int
    unshared: int
    left: int

    @property
    def is_answered(self) -> bool:
        return not self.unshared and self.left == 1

    @property
    def continues(self) -> bool:
        return self.unshared == 1 and not self.left

    @property
    def is_edit(self) -> bool:
        return self.unshared > 0 and self.left > 0


def _reply_indices(said: Sequence[Message]) -> list[int]:
    """Return where the assistant answers the user. A greeting that opens every chat says nothing of which this is."""
    first_question = next(index for index, message in enumerate(said) if message.role == "user")
    return [index for index in range(first_question, len(said)) if said[index].role == "assistant"]


def _as_sent(said: Sequence[Message]) -> list[Message]:
    """Return turns that a client supplied, with its replies marked as such."""
    return [turn.model_copy(update={_BY_CLIENT: True}) if turn.role == "assistant" else turn for turn in said]


def _is_by_agent(turn: Message) -> bool:
    return turn.role == "assistant" and not getattr(turn, _BY_CLIENT, False)


def _overlaps(store: MemoryStore, user: str, said: Sequence[Message]) -> list[_Overlap]:
    """Return the overlaps that show the request to belong to a conversation, the latest first."""
    digests = [digest_of(message.role, message.content) for message in said]
    replies = _reply_indices(said)
    anchors = (replies[-1], replies[0]) if replies else (len(said) - 1,)
    starts = dict.fromkeys(
        Place(conversation, number - anchor)
        for anchor in anchors
        for conversation, number in store.places(user, digests[anchor], _MOST_PLACES)
        if number >= anchor
    )
    overlaps = []
    for start in starts:
        pairs = zip(digests, store.digests(user, start, len(digests)), strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        left = store.count(user, start.conversation) - start.number - shared
        overlap = _Overlap(start, shared, len(said) - shared, left)
        # A request without a reply can only be a conversation's first, sent again.
        belongs = shared > replies[0] if replies else overlap.is_answered and start.number == 0
        if belongs and overlap.left and not overlap.is_answered:
            belongs = any(map(_is_by_agent, store.turns(user, start, shared)))
        if belongs:
            overlaps.append(overlap)
    return overlaps


def find_conversation(store: MemoryStore, user: str, spoken: Sequence[Message], is_retry: bool) -> Match | None:
    """Return the stored conversation that these turns continue, repeat or edit, or else a new one.

    None means that a chat app seems to have written the request by itself, so it is not stored. If a person did write
    it, it is stored when they go on, as part of the history that their client then sends.
    """
    has_instructions = spoken[0].role == "system"
    said = spoken[1:] if has_instructions and _reply_indices(spoken) else spoken

    def is_repeated(overlap: _Overlap) -> bool:
        return is_retry and overlap.is_answered

    overlaps = [
        overlap
        for overlap in _overlaps(store, user, said)
        if overlap.start.conversation.startswith(_AUTOMATIC) or not overlap.left or is_repeated(overlap)
    ]
    if not overlaps:
        return None if _is_about_a_chat(store, user, spoken) else _new_conversation(spoken)
    best = max(overlaps, key=lambda overlap: (is_repeated(overlap), overlap.continues, overlap.shared, -overlap.left))
    if best.is_edit:
        if best.unshared == 1 and _TITLE.search(said[-1].content):
            return None  # An app's request for a title may arrive after the chat has gone on, and must delete nothing.
        if sum(overlap.shared == best.shared for overlap in overlaps) > 1:
            return _new_conversation(spoken)  # Several conversations begin alike, and a wrong guess would delete turns.
    known = min(best.shared, len(said) - 1)
    revision = Revision(kept=best.start.number + known, added=_as_sent(said[known:-1]), sent=spoken[:-1])
    return Match(best.start.conversation, revision, best.is_answered)


def _new_conversation(spoken: Sequence[Message]) -> Match:
    """Begin a conversation with these turns."""
    return Match(f"{_AUTOMATIC}{uuid.uuid4().hex[:12]}", Revision(kept=0, added=_as_sent(spoken[:-1])))


def _is_about_a_chat(store: MemoryStore, user: str, spoken: Sequence[Message]) -> bool:
    """Say whether a chat app wrote this request by itself, to get a title, tags or suggestions for a recent chat.

    Such a request has no reply of its own. It quotes a recent reply, or speaks of a title and quotes the user.
    """
    if _reply_indices(spoken):
        return False
    text = " ".join(word for message in spoken if message.role != "assistant" for word in message.content.split())
    for turn in store.latest_turns(user, _QUOTABLE_TURNS):
        beginning = " ".join(turn.content.split())[:_QUOTE_CHARACTERS]
        if _is_by_agent(turn) and len(beginning) >= _LEAST_QUOTE_CHARACTERS and beginning in text:
            return True
        if turn.role == "user" and beginning in text and _TITLE.search(text.replace(beginning, "")):
            return True
    return False
