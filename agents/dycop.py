"""The DyCoP agent: equations 1 to 7 of its paper."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from headway.agents.answers import Assessment, Queries, Recalled, Update, plan_shape
from headway.agents.backend import Backend, M, StepFailure, on_models_thread
from headway.agents.memory_store import MemoryStore
from headway.agents.retriever import Retriever, notes_of
from headway.agents.settings import DEFAULT_EMBEDDER, VARIANTS, Parts
from headway.datamodules.errors import HeadwayError
from headway.datamodules.prompts import ACT_MEANINGS, Prompt, answers_of
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Dialogue, EventState, Memory, Message, Plan
from headway.datamodules.tasks import Task

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self,
        backend: Backend,
        task: Task,
        parts: Parts = VARIANTS["dycop"],
        store: MemoryStore | None = None,
        embedder: str = DEFAULT_EMBEDDER,
    ) -> None:
        self.backend, self.task, self.parts, self.store = backend, task, parts, store or MemoryStore()
        self.retriever, self.guard = None, None
        if parts.retriever or task.safety:
            from headway.agents.safety import Guard
            from headway.models.embedding import Embedder

            encoder = Embedder(embedder)
            self.retriever = Retriever(self.store, encoder, embedder) if parts.retriever else None
            self.guard = Guard(task, encoder) if task.safety else None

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
        self.agent, self.user, self.goal, self.thread = agent, user, goal, agent.backend.new_thread()
        self._turn = asyncio.Lock()
        self._update: asyncio.Task[None] | None = None

    async def ask(self, prompt: Prompt, shape: type[M]) -> M:
        try:
            return await self.agent.backend.structured(prompt, shape, self.thread)
        except StepFailure as failure:
            raise StepFailure(f"the {prompt.task} step failed: {failure}") from None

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
        if retriever and (memory := prompt.memory) and self.agent.store.count(self.user):
            memory.queries = (await self.ask(replace(prompt, task="queries"), Queries)).queries
            memory.notes = await retriever.search(self.user, [*(m.content for m in heard[-1:]), *memory.queries])
            if memory.notes:
                memory.recalled = (await self.ask(replace(prompt, task="recall"), Recalled)).recalled
        if not self.agent.parts.planner:
            return Situation(prompt, {})
        return Situation(prompt, (await self.ask(replace(prompt, task="analysis"), Assessment)).model_dump())

    async def respond(self, situation: Situation) -> Message:
        """Equations 6 and 7."""
        plan = None
        if self.agent.parts.planner:
            answer: Any = await self.ask(situation.asking("plan"), plan_shape(tuple(self.agent.task.acts)))
            plan = Plan.of(Plan.model_validate(answer.model_dump()).acts)
        try:
            text = await self.agent.backend.text(situation.asking("reply", plan), self.thread)
        except StepFailure as failure:
            raise StepFailure(f"the reply step failed: {failure}") from None
        return situation.turn(text[:MAX_MESSAGE_CHARACTERS], plan)

    def record(self, first: int, heard: Sequence[Message], prompt: Prompt, turn: Message) -> None:
        """Store the exchange, and start on the memory update without waiting for it."""
        self.agent.store.add_turns(self.user, first, [*heard, turn], notes_of(heard))
        if self.agent.parts.memory:
            asking = replace(prompt, task="memory", answered=answers_of(turn))
            self._update = asyncio.create_task(self._remember(first + len(heard), asking))

    async def _remember(self, number: int, prompt: Prompt) -> None:
        """Equations 1 and 2."""
        update = await self.ask(prompt, Update)
        state = EventState(event=update.event, emotion=update.emotion, intensity=update.intensity)
        self.agent.store.add_update(self.user, number, state, update.profile, update.agenda)

    async def settle(self) -> None:
        """Wait for the last turn's memory update. If it failed, this raises, and the memory is as it was."""
        update, self._update = self._update, None
        if update:
            await asyncio.shield(update)

    async def reply(self, text: str) -> Message:
        """If a step fails this raises StepFailure, and nothing of the turn is stored."""
        if not 0 < len(text.strip()) <= len(text) <= MAX_MESSAGE_CHARACTERS:
            raise HeadwayError(f"A message must have from 1 to {MAX_MESSAGE_CHARACTERS:,} characters.")
        heard, guard = [Message(role="user", content=text.strip())], self.agent.guard
        async with self._turn:
            alarm = guard is not None and await on_models_thread(guard.alarmed, text)
            try:
                await self.settle()
            except HeadwayError as failure:
                log.warning("The memory is as it was before the last turn: %s.", failure)
            first = self.agent.store.count(self.user)
            if guard and alarm:
                prompt = self._prompt(heard)
                turn = guard.reply(text).model_copy(update={"memory": prompt.memory})
            else:
                situation = await self.assess(heard)
                prompt, turn = situation.prompt, await self.respond(situation)
            self.record(first, heard, prompt, turn)
            return turn

    def dialogue(self) -> Dialogue:
        task = self.agent.task
        acts = None if task.acts == ACT_MEANINGS else task.acts
        return self.agent.store.export(self.user).model_copy(update={"goal": self.goal, "acts": acts})
