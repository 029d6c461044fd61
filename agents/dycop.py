"""The DyCoP agent: equations 1 to 7 of its paper."""

import asyncio
import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from headway.agents.answers import Assessment, Queries, Recalled, Update, plan_shape
from headway.agents.backends.base import Backend, Listener, M, StepFailure
from headway.agents.backends.models_thread import on_models_thread
from headway.agents.memory_store import MemoryStore
from headway.agents.retriever import Retriever, notes_of
from headway.agents.settings import DEFAULT_EMBEDDER, VARIANTS, Parts
from headway.core.errors import HeadwayError
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Dialogue, EventState, Memory, Message, Plan
from headway.datamodules.tasks import Task
from headway.datamodules.text.prompts import ACT_MEANINGS, Prompt, answers_of

if TYPE_CHECKING:  # these import torch, which an agent on an endpoint may not need
    from headway.agents.rollouts import Candidate
    from headway.agents.steering import Course, Steering

SHOWN_VALUES = 5
log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self,
        backend: Backend,
        task: Task,
        parts: Parts = VARIANTS["dycop"],
        store: MemoryStore | None = None,
        embedder: str = DEFAULT_EMBEDDER,
        steering: "Steering | None" = None,
    ) -> None:
        self.backend, self.task, self.parts, self.store = backend, task, parts, store or MemoryStore()
        self.retriever, self.guard, self.steering = None, None, steering
        if parts.retriever or task.safety:
            from headway.agents.safety import Guard
            from headway.models.encoders.embedding import Embedder

            encoder = Embedder(embedder)
            self.retriever = Retriever(encoder, str(embedder)) if parts.retriever else None
            self.guard = Guard(task, encoder) if task.safety else None

    def with_store(self, store: MemoryStore) -> "Agent":
        twin = copy(self)
        twin.store = store
        return twin

    def talk_to(self, user: str, goal: str | None = None) -> "Conversation":
        return Conversation(self, user, goal or self.task.goal)


@dataclass
class Situation:
    """All that a turn knows before it plans."""

    prompt: Prompt
    assessment: dict[str, str]

    def turn(self, content: str, plan: Plan | None) -> Message:
        fields = {"content": content, "memory": self.prompt.memory, "plan": plan, **self.assessment}
        return Message.model_validate({"role": "assistant", **fields})

    def asking(self, task: str, plan: Plan | None = None) -> Prompt:
        return replace(self.prompt, task=task, answered=answers_of(self.turn("", plan))[:-1])


class Conversation:
    """One user's dialogue with the agent. It goes on from whatever the store holds of them."""

    def __init__(self, agent: Agent, user: str, goal: str) -> None:
        self.agent, self.user, self.goal, self.cache = agent, user, goal, agent.backend.new_cache()
        self._turn = asyncio.Lock()
        self._update: asyncio.Task[None] | None = None
        self.course: Course | None = agent.steering.start() if agent.steering else None
        self.ranking: list[tuple[Candidate, Plan | None]] = []  # of the last turn

    @property
    def busy(self) -> bool:
        return self._turn.locked() or bool(self._update and not self._update.done())

    async def ask(self, prompt: Prompt, shape: type[M]) -> M:
        try:
            return await self.agent.backend.structured(prompt, shape, self.cache)
        except StepFailure as failure:
            raise StepFailure(f"the {prompt.task} step failed: {failure}") from None

    async def plan(self, prompt: Prompt) -> Plan:
        answer: Any = await self.ask(prompt, plan_shape(tuple(prompt.acts)))
        return Plan.of(Plan.model_validate(answer.model_dump()).acts)

    def _prompt(self, heard: Sequence[Message]) -> Prompt:
        agent, memory = self.agent, None
        if agent.parts.memory:
            memory = agent.store.memory(self.user)
            memory.agenda = memory.agenda or agent.task.agenda
        elif agent.parts.retriever:
            memory = Memory()
        history = agent.store.recent(self.user, heard) if memory else [*agent.store.turns(self.user), *heard]
        return Prompt("reply", self.goal, history, memory, acts=agent.task.acts if agent.parts.planner else {})

    async def assess(self, heard: Sequence[Message]) -> Situation:
        """Equations 3 to 5."""
        prompt, retriever = self._prompt(heard), self.agent.retriever
        if prompt.memory and self.course:
            prompt.memory.curve = [round(value, 2) for value in self.course.values[-SHOWN_VALUES:]]
        if retriever and (memory := prompt.memory) and self.agent.store.count(self.user):
            memory.queries = (await self.ask(replace(prompt, task="queries"), Queries)).queries
            memory.notes = await retriever.search(
                self.agent.store, self.user, [*(m.content for m in heard[-1:]), *memory.queries]
            )
            if memory.notes:
                memory.recalled = (await self.ask(replace(prompt, task="recall"), Recalled)).recalled
        if not self.agent.parts.planner:
            return Situation(prompt, {})
        return Situation(prompt, (await self.ask(replace(prompt, task="analysis"), Assessment)).model_dump())

    async def respond(self, situation: Situation, on_text: Listener | None = None) -> Message:
        """Equations 6 and 7."""
        plan = await self.plan(situation.asking("plan")) if self.agent.parts.planner else None
        try:
            text = await self.agent.backend.text(situation.asking("reply", plan), self.cache, on_text)
        except StepFailure as failure:
            raise StepFailure(f"the reply step failed: {failure}") from None
        return situation.turn(text[:MAX_MESSAGE_CHARACTERS], plan)

    async def propose(self, situation: Situation, count: int) -> list[Message]:
        """Several plans, each written out. The first is the one that `respond` gives."""
        draws = (replace(situation, prompt=replace(situation.prompt, draw=number)) for number in range(count))
        return await asyncio.gather(*map(self.respond, draws))

    async def _follow(self, history: Sequence[Message], stored: int) -> None:
        if self.agent.steering and self.course:
            await on_models_thread(self.agent.steering.follow, self.course, history, stored)

    async def _choose(self, situation: Situation, history: Sequence[Message]) -> Message:
        """The reply with the best future."""
        steering, seed = self.agent.steering, self.agent.backend.options.seed
        assert steering is not None
        proposed = {turn.content: turn for turn in await self.propose(situation, steering.candidates)}
        ranked = await on_models_thread(steering.rank, self.course, history, list(proposed), seed)
        said = [proposed.get(candidate.text) or situation.turn(candidate.text, None) for candidate in ranked]
        self.ranking = [(candidate, turn.plan) for candidate, turn in zip(ranked, said, strict=True)]
        return said[0]

    def record(
        self, first: int, heard: Sequence[Message], prompt: Prompt, turn: Message, remember: bool = True
    ) -> None:
        """Store the exchange, and start on the memory update without waiting for it."""
        self.agent.store.add_turns(self.user, first, [*heard, turn], notes_of(heard))
        if self.agent.parts.memory and remember:
            asking = replace(prompt, task="memory", answered=answers_of(turn))
            self._update = asyncio.create_task(self._remember(first + len(heard), asking))

    async def _remember(self, number: int, prompt: Prompt) -> None:
        """Equations 1 and 2."""
        update = await self.ask(prompt, Update)
        state = EventState(event=update.event, emotion=update.emotion, intensity=update.intensity)
        self.agent.store.add_update(self.user, number, state, update.profile, update.agenda)

    async def settle(self, quietly: bool = False) -> None:
        """Wait for the last turn's memory update. If it failed, this raises, and the memory is as it was."""
        update, self._update = self._update, None
        try:
            if update:
                await asyncio.shield(update)
        except HeadwayError as failure:
            if not quietly:
                raise
            log.warning("The memory is as it was before the last turn: %s.", failure)

    async def reply(self, text: str, remember: bool = True, on_text: Listener | None = None) -> Message:
        """If a step fails this raises StepFailure, and nothing of the turn is stored.

        `on_text` is given the reply as it is written, or whole if it has to be chosen among several.
        """
        if not 0 < len(text.strip()) <= len(text) <= MAX_MESSAGE_CHARACTERS:
            raise HeadwayError(f"A message must have from 1 to {MAX_MESSAGE_CHARACTERS:,} characters.")
        heard, guard = [Message(role="user", content=text.strip())], self.agent.guard
        async with self._turn:
            alarm = guard is not None and await on_models_thread(guard.alarmed, text)
            await self.settle(quietly=True)
            first, self.ranking = self.agent.store.count(self.user), []
            history = [*self.agent.store.turns(self.user), *heard] if self.course else []
            await self._follow(history, first)
            if guard and alarm:
                prompt = self._prompt(heard)
                turn = guard.reply(text).model_copy(update={"memory": prompt.memory})
            else:
                situation = await self.assess(heard)
                prompt = situation.prompt
                turn = await (self._choose(situation, history) if self.course else self.respond(situation, on_text))
            if on_text and (alarm or self.course):
                on_text(turn.content)
            self.record(first, heard, prompt, turn, remember)
            await self._follow([*history, turn], len(history) + 1)
            return turn

    def dialogue(self) -> Dialogue:
        task = self.agent.task
        acts = None if task.acts == ACT_MEANINGS else task.acts
        return self.agent.store.export(self.user).model_copy(update={"goal": self.goal, "acts": acts})
