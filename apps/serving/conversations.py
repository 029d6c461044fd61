"""Every user's conversations with one agent: taking turns in them, and keeping only the active ones in RAM."""

import asyncio
import random
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from headway.agents.backends.listeners import Listener, tell
from headway.agents.backends.usage import counting_tokens
from headway.agents.dycop import Agent, Conversation
from headway.agents.memory_store import Listing, MemoryStore, Place
from headway.agents.transcript import Revision
from headway.apps.serving.matching import Match, find_conversation
from headway.apps.serving.turns import Question, Turn
from headway.core.errors import HeadwayError
from headway.core.host_memory import release_free_memory
from headway.datamodules.schema import Message
from headway.datamodules.text.prompts import SHOWN_STATES

# An open conversation holds its history's keys and values. Any other is read again from the store.
OPEN_CONVERSATIONS = 64
IDLE_SECONDS = 15 * 60
CONVERSATIONS_WITHOUT_FILE = 500  # A store that is in RAM forgets all but so many of the latest.
_DRAWS = 2**31

_Key = tuple[str, str]  # These are a user's name and a conversation's.


class OutOfStep(HeadwayError):
    """The conversation is not as long as the client believes, so its message would not follow what it has seen."""


class Excerpt(NamedTuple):
    """The end of a conversation: how many messages it has in all, the latest of them, and its last turn."""

    length: int
    messages: list[Message]
    turn: Turn | None


@dataclass
class _Open:
    """A conversation in RAM.

    Attributes:
        last_id: The id of its last turn when it was last used. If the store has another, someone else has changed it.
        last_turn: Its last reply, with the candidates and the tokens, which the store does not hold.
        has_failed: Whether the latest request for a reply got none.
    """

    conversation: Conversation
    last_id: int | None = None
    last_turn: Turn | None = None
    has_failed: bool = False
    used_at: float = field(default_factory=time.monotonic)

    async def stored_turn(self) -> Turn:
        """Describe the last reply in the store."""
        if self.last_turn is None:
            transcript = self.conversation.transcript
            await self.conversation.follow_progression()
            reply = transcript.store.last_reply(transcript.user, transcript.name)
            self.last_turn = Turn.of(reply, self.conversation)
        return self.last_turn


class Conversations:
    """Answers any number of users at once. One user's turns wait for each other, since they share a memory.

    All its methods run on one event loop. The assistant has the same private `brief` in every conversation.
    """

    def __init__(self, agent: Agent, brief: str | None = None) -> None:
        self.agent = agent
        self.brief = brief
        self.store = agent.store
        self._open: OrderedDict[_Key, _Open] = OrderedDict()
        self._in_ram: OrderedDict[_Key, None] = OrderedDict()
        # A lock lasts for as long as someone holds it or waits for it.
        self._locks: WeakValueDictionary[str | _Key, asyncio.Lock] = WeakValueDictionary()
        self._sweeper: asyncio.Task[None] | None = None

    async def answer(self, question: Question, on_text: Listener | None = None) -> Turn:
        """Reply to the question's last message, and store the exchange once, however often it is sent."""
        spoken = question.spoken()
        user = question.user
        if question.position is not None and question.conversation is None:
            raise HeadwayError("A position needs a conversation.")
        if user is None and question.conversation is not None:
            raise HeadwayError("A conversation needs a user, and is always stored.")
        if user is not None:
            async with self._lock(user):
                match = self._match(user, question, spoken)
                if match:
                    return await self._answer_user(user, match, question, spoken[-1].content, on_text)
        return await self._answer_and_forget(question, spoken, on_text)

    async def listed(self, user: str) -> list[Listing]:
        """Return a user's conversations, the latest first."""
        return self.store.conversations(user)

    async def read(self, user: str, name: str, most: int) -> Excerpt:
        """Return at most so many of a conversation's messages, once any turn that is under way in it has ended."""
        async with self._opened(user, name) as opened:
            count = self.store.count(user, name)
            messages = self.store.turns(user, Place(name, max(0, count - most)))
            ends_with_reply = bool(messages) and messages[-1].role == "assistant"
            return Excerpt(count, messages, await opened.stored_turn() if ends_with_reply else None)

    async def delete(self, user: str, name: str) -> int:
        """Delete a conversation, with its notes and its events, and return how many messages it had."""
        async with self._lock(user), self._lock((user, name)):
            await self._settle(user)
            self._open.pop((user, name), None)
            self._in_ram.pop((user, name), None)
            # The user's other conversations may show notes from this one, so their last turns are read again.
            for key, opened in self._open.items():
                if key[0] == user and key not in self._locks:
                    opened.last_turn = None
            return self.store.erase(user, name)

    async def close(self) -> None:
        """Wait for the memory updates that are under way."""
        if self._sweeper:
            self._sweeper.cancel()
        await self._settle()

    def _lock(self, key: str | _Key) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    async def _settle(self, user: str | None = None) -> None:
        for (owner, _), opened in list(self._open.items()):
            if user in (None, owner):
                await opened.conversation.settle(quietly=True)

    def _match(self, user: str, question: Question, spoken: Sequence[Message]) -> Match | None:
        """Decide where the new message goes. None means that it is no part of any conversation."""
        if question.conversation is not None:
            return self._match_named(user, question.conversation, question.position, spoken)
        return find_conversation(self.store, user, spoken, question.is_retry)

    def _match_named(self, user: str, name: str, position: int | None, spoken: Sequence[Message]) -> Match:
        """Only the last message is read, unless the conversation is new. The earlier ones then begin it."""
        count = self.store.count(user, name)
        added = () if count else spoken[:-1]
        last_heard = self.store.turns(user, Place(name, count - 2), most=1) if count >= 2 else []
        is_answered = [message.content for message in last_heard] == [spoken[-1].content]
        if position is not None:
            is_answered = is_answered and position == count - 2
            if not is_answered and position != count + len(added):
                raise OutOfStep(f"The conversation has {count} messages, and not {position}. Nothing was stored.")
        return Match(name, Revision(count, added), is_answered)

    async def _answer_user(
        self, user: str, match: Match, question: Question, text: str, on_text: Listener | None
    ) -> Turn:
        async with self._opened(user, match.conversation) as opened:
            # After a failure, the stored exchange is an earlier one in which the user happened to say the same.
            was_lost = question.position is not None or (question.is_retry and not opened.has_failed)
            if match.is_answered and was_lost:
                turn = await opened.stored_turn()
                if on_text:
                    await tell(on_text, turn.reply)
                return turn

            await self._settle(user)
            conversation = opened.conversation
            transcript = conversation.transcript
            transcript.revision = match.revision
            is_regeneration = match.is_answered and transcript.tail is not None
            seed = random.randrange(_DRAWS) if question.seed is None and is_regeneration else question.seed
            opened.has_failed = True
            opened.last_turn = None
            try:
                opened.last_turn = await _reply(conversation, text, seed, on_text, remember=True)
            except BaseException:
                conversation.ranking = []
                if conversation.steering_state:
                    conversation.steering_state.rewind(match.revision.kept)
                raise
            finally:
                transcript.revision = None
                opened.last_id = self.store.last_id(user, match.conversation)
            opened.has_failed = False
            return opened.last_turn

    async def _answer_and_forget(self, question: Question, spoken: Sequence[Message], on_text: Listener | None) -> Turn:
        """Reply in a conversation with a store of its own, which is never on disk."""
        conversation = self.agent.with_store(MemoryStore()).talk_to("user", brief=self.brief)
        conversation.transcript.add(0, spoken[:-1])
        turn = await _reply(conversation, spoken[-1].content, question.seed, on_text, remember=False)
        return replace(turn, conversation=None)

    @asynccontextmanager
    async def _opened(self, user: str, name: str) -> AsyncIterator[_Open]:
        """Hold a conversation for the length of the block, and afterwards drop those that are no longer active."""
        key = (user, name)
        async with self._lock(key):
            opened = self._open.get(key)
            last_id = self.store.last_id(user, name)
            if opened is None or opened.last_id != last_id:
                conversation = self.agent.talk_to(user, brief=self.brief, conversation=name)
                conversation.transcript.most_states = SHOWN_STATES
                opened = self._open[key] = _Open(conversation, last_id)
            try:
                yield opened
            finally:
                opened.used_at = time.monotonic()
                self._open.move_to_end(key)
                if self.store.path is None and opened.last_id is not None:
                    self._keep_in_ram(key)
                await self._drop_inactive()
                if self._sweeper is None:
                    self._sweeper = asyncio.create_task(self._sweep())

    def _keep_in_ram(self, key: _Key) -> None:
        self._in_ram[key] = None
        self._in_ram.move_to_end(key)
        for oldest in list(self._in_ram)[:-CONVERSATIONS_WITHOUT_FILE]:
            if oldest not in self._locks:
                del self._in_ram[oldest]
                self.store.erase(*oldest)

    async def _drop_inactive(self) -> None:
        surplus = len(self._open) - OPEN_CONVERSATIONS
        for age_rank, (key, opened) in enumerate(list(self._open.items())):
            is_inactive = age_rank < surplus or time.monotonic() - opened.used_at > IDLE_SECONDS
            if is_inactive and key not in self._locks and not opened.conversation.busy:
                self._open.pop(key, None)
                await opened.conversation.settle(quietly=True)  # The update has ended. This logs it if it failed.

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 10)
            await self._drop_inactive()
            release_free_memory()  # Caches of every size come and go, and the heap would keep their room.


async def _reply(
    conversation: Conversation, text: str, seed: int | None, on_text: Listener | None, remember: bool
) -> Turn:
    conversation.draw = (seed or 0) % _DRAWS
    with counting_tokens() as tokens:
        reply = await conversation.reply(text, remember, on_text)
    return replace(Turn.of(reply, conversation), tokens=dict(tokens))
