"""The DyCoP agent: equations 1 to 7 of its paper.

In a turn, the agent recalls and analyses (`Conversation.assess`), plans and replies (`respond`), and then stores the
exchange and updates its memory in the background (`record`). `Conversation.reply` does all three.
"""

import asyncio
import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from headway.agents.answers import Assessment, Queries, Recalled, Update, plan_shape
from headway.agents.backends.base import Backend, Listener, M, StepFailure
from headway.agents.backends.listeners import tell
from headway.agents.backends.models_thread import on_models_thread
from headway.agents.memory_format import MAIN
from headway.agents.memory_store import MemoryStore
from headway.agents.retriever import Retriever
from headway.agents.settings import DEFAULT_EMBEDDER, VARIANTS, Parts
from headway.agents.transcript import Transcript
from headway.core.errors import HeadwayError
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Dialogue, EventState, Memory, Message, Plan
from headway.datamodules.tasks import Task
from headway.datamodules.text.prompts import ACT_MEANINGS, RECENT_TURNS, Prompt, answers_of, recent_start
from headway.datamodules.text.untuned_prompts import DirectReply, with_earlier_words

if TYPE_CHECKING:  # These import torch, which an agent on an endpoint may not need.
    from headway.agents.rollouts import Candidate
    from headway.agents.safety import Guard
    from headway.agents.steering import Steering, SteeringState

SHOWN_VALUES = 5  # A steered agent sees this many of the progression's latest values.
_TURNS_WITHOUT_MEMORY = 1024  # An agent with no memory is shown fewer turns than this, as far as they fit its model.
log = logging.getLogger(__name__)


class Agent:
    """The models and settings that all of an agent's conversations share.

    Args:
        backend: The chat model that takes every step.
        task: The goal, the acts to plan with, and whether the safety guard is on. A tuned planner keeps its own acts.
        parts: Which of the memory, the retriever and the planner are on.
        store: Where turns and memories are kept. The default lasts only as long as the process.
        embedder: The sentence encoder of the retriever and the guard. It is loaded only if one of them is on.
        steering: Shows the agent its progression, and chooses among several replies each turn.
    """

    def __init__(
        self,
        backend: Backend,
        task: Task,
        parts: Parts = VARIANTS["dycop"],
        store: MemoryStore | None = None,
        embedder: str = DEFAULT_EMBEDDER,
        steering: "Steering | None" = None,
    ) -> None:
        self.backend = backend
        self.task = task.for_model(backend.task)
        self.parts = parts
        self.store = store or MemoryStore()
        self.steering = steering
        self.retriever: Retriever | None = None
        self.guard: Guard | None = None
        if parts.retriever or task.safety:
            self._load_retriever_and_guard(embedder)

    def _load_retriever_and_guard(self, embedder: str) -> None:
        from headway.agents.safety import Guard
        from headway.models.encoders.embedding import Embedder

        encoder = Embedder(embedder)
        if self.parts.retriever:
            self.retriever = Retriever(encoder, str(embedder))
        if self.task.safety:
            self.guard = Guard(self.task, encoder)

    def with_store(self, store: MemoryStore) -> "Agent":
        """Return an agent that shares this one's models, but keeps its memories in another store."""
        other = copy(self)
        other.store = store
        return other

    def talk_to(
        self, user: str, goal: str | None = None, brief: str | None = None, conversation: str = MAIN
    ) -> "Conversation":
        """Open one of a user's conversations, with any private brief. The goal is the task's unless one is given."""
        return Conversation(self, Transcript(self.store, user, conversation), goal or self.task.goal, brief)


@dataclass
class Situation:
    """All that the agent knows of a turn before it plans.

    Attributes:
        prompt: The goal, the history and the memory, which every step of the turn is shown.
        assessment: The "analysis" and the "local_goal". It is empty if the planner is off.
    """

    prompt: Prompt
    assessment: dict[str, str]

    def turn(self, content: str, plan: Plan | None) -> Message:
        """Return the assistant's message, with the memory, assessment and plan behind it."""
        fields = {"role": "assistant", "content": content, "memory": self.prompt.memory, "plan": plan}
        return Message.model_validate(fields | self.assessment)

    def asking(self, task: str, plan: Plan | None = None) -> Prompt:
        """Return the prompt for a later step, in which the assessment and any plan stand as earlier answers."""
        answers = answers_of(self.turn("", plan))
        before_the_reply = answers[:-1]
        return replace(self.prompt, task=task, answered=before_the_reply)


class Conversation:
    """One of a user's dialogues with the agent. It goes on from whatever the store holds of it and of them.

    In its methods, `heard` is the messages that the agent has yet to answer, which are not in the store yet.

    Attributes:
        cache: What the back end keeps between this dialogue's requests.
        draw: Another number makes a local model give other answers to the same messages.
        steering_state: The progression so far, if the agent is steered.
        ranking: The last turn's candidates, best first, each with its plan. It is empty unless steering chose.
    """

    def __init__(self, agent: Agent, transcript: Transcript, goal: str, brief: str | None = None) -> None:
        self.agent = agent
        self.transcript = transcript
        self.draw = 0
        self.goal = goal
        self.brief = brief
        self.cache = agent.backend.new_cache()
        self.steering_state: SteeringState | None = agent.steering.start(brief) if agent.steering else None
        self.ranking: list[tuple[Candidate, Plan | None]] = []
        self._turn_lock = asyncio.Lock()
        self._memory_update: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        """Whether a turn or a memory update is under way."""
        updating = self._memory_update is not None and not self._memory_update.done()
        return self._turn_lock.locked() or updating

    async def reply(self, text: str, remember: bool = True, on_text: Listener | None = None) -> Message:
        """Answer the user's message, and store the exchange.

        Args:
            text: The user's message.
            remember: Whether to update the memory afterwards. `settle` waits for that update.
            on_text: Is given the reply as it is written, or whole if the guard gives it or steering chooses it.

        Raises:
            StepFailure: A step got no usable answer. Nothing of the turn is then stored.
        """
        if not text.strip() or len(text) > MAX_MESSAGE_CHARACTERS:
            raise HeadwayError(f"A message must have from 1 to {MAX_MESSAGE_CHARACTERS:,} characters.")
        heard = [Message(role="user", content=text.strip())]
        guard = self.agent.guard
        async with self._turn_lock:
            alarmed = guard is not None and await on_models_thread(guard.alarmed, text)
            await self.settle(quietly=True)
            stored = self.transcript.count()
            self.ranking = []
            await self.follow_progression(heard)

            if guard and alarmed:
                prompt = self._prompt(heard)
                turn = guard.reply(text).model_copy(update={"memory": prompt.memory})
            else:
                situation = await self.assess(heard)
                prompt = situation.prompt
                if self.steering_state:
                    turn = await self._choose(situation, heard)
                else:
                    turn = await self.respond(situation, on_text)
            streamed = not (alarmed or self.steering_state)
            if on_text and not streamed:
                await tell(on_text, turn.content)

            self.record(stored, heard, prompt, turn, remember)
            await self.follow_progression()
            return turn

    async def ask(self, prompt: Prompt, shape: type[M]) -> M:
        """Take one step whose answer is JSON of the given shape. If it fails, the error names the step."""
        try:
            return await self.agent.backend.structured(prompt, shape, self.cache)
        except StepFailure as failure:
            raise StepFailure(f"the {prompt.task} step failed: {failure}") from None

    def _prompt(self, heard: Sequence[Message]) -> Prompt:
        """Return what every step of this turn is shown, before anything has been retrieved."""
        agent = self.agent
        memory = None
        if agent.parts.memory:
            memory = self.transcript.memory()
            memory.agenda = memory.agenda or agent.task.agenda
        elif agent.parts.retriever:
            memory = Memory()  # This will hold only what is retrieved.
        window = RECENT_TURNS if memory or agent.parts.windowed else _TURNS_WITHOUT_MEMORY
        history = self.transcript.history(heard, window)
        acts = agent.task.acts if agent.parts.planner else {}
        prompt = Prompt("reply", self.goal, history, memory, acts=acts, draw=self.draw, brief=self.brief)
        tuned_for = agent.backend.task or agent.task
        system_prompt = agent.task.system_prompt or tuned_for.system_prompt
        return replace(prompt, system_prompt=system_prompt, **agent.backend.wording)

    async def assess(self, heard: Sequence[Message]) -> Situation:
        """Recall what bears on the new messages, and analyse the situation (equations 3 to 5)."""
        prompt = self._prompt(heard)
        if prompt.memory and self.steering_state:
            prompt.memory.curve = [round(value, 2) for value in self.steering_state.values[-SHOWN_VALUES:]]
        await self._recall(prompt, heard)
        if not self.agent.backend.is_tuned_planner:
            prompt = with_earlier_words(prompt)
        if not self.agent.parts.planner:
            return Situation(prompt, {})
        assessment = await self.ask(replace(prompt, task="analysis"), Assessment)
        return Situation(prompt, assessment.model_dump())

    async def _recall(self, prompt: Prompt, heard: Sequence[Message]) -> None:
        """Add to the prompt's memory the agent's queries, the notes that they find, and a summary of those."""
        retriever = self.agent.retriever
        memory = prompt.memory
        if not (retriever and memory and retriever.has_notes(self.transcript)):
            return
        expansion = await self.ask(replace(prompt, task="queries"), Queries)
        memory.queries = expansion.queries
        last_message = [heard[-1].content] if heard else []
        memory.notes = await retriever.search(self.transcript, [*last_message, *memory.queries])
        if memory.notes:
            summary = await self.ask(replace(prompt, task="recall"), Recalled)
            memory.recalled = summary.recalled

    async def plan(self, prompt: Prompt) -> Plan:
        """Ask for a plan made of the prompt's acts. An act that only repeats the one before it is dropped."""
        answer = await self.ask(prompt, plan_shape(tuple(prompt.acts), self.agent.backend.plans_contents))
        as_written = Plan.model_validate(answer.model_dump())
        return Plan.of(as_written.acts)

    async def respond(self, situation: Situation, on_text: Listener | None = None) -> Message:
        """Plan the turn, and write the reply by that plan (equations 6 and 7). Nothing is stored."""
        plan = None
        if self.agent.parts.planner:
            plan = await self.plan(situation.asking("plan"))
        if self.agent.backend.is_tuned_planner:
            prompt = situation.asking("reply", plan)
        else:
            prompt = DirectReply.of(situation.prompt, situation.assessment.get("local_goal"), plan)
        try:
            text = await self.agent.backend.text(prompt, self.cache, on_text)
        except StepFailure as failure:
            raise StepFailure(f"the reply step failed: {failure}") from None
        return situation.turn(text[:MAX_MESSAGE_CHARACTERS], plan)

    async def propose(self, situation: Situation, count: int) -> list[Message]:
        """Draw several plans, and write out the reply of each. The first is the one that `respond` gives.

        A draw that fails is left out, unless all of them do.
        """
        prompts = [replace(situation.prompt, draw=self.draw + number) for number in range(count)]
        responses = [self.respond(replace(situation, prompt=prompt)) for prompt in prompts]
        outcomes = await asyncio.gather(*responses, return_exceptions=True)
        proposals = [outcome for outcome in outcomes if isinstance(outcome, Message)]
        for failure in (outcome for outcome in outcomes if isinstance(outcome, BaseException)):
            if not (proposals and isinstance(failure, StepFailure)):
                raise failure
            log.warning("A candidate was left out: %s.", failure)
        return proposals

    async def follow_progression(self, heard: Sequence[Message] = ()) -> None:
        """Bring `steering_state` up to date, if the agent is steered."""
        if self.agent.steering and self.steering_state:
            await self.agent.steering.follow(self.steering_state, self.transcript, heard)

    async def _choose(self, situation: Situation, heard: Sequence[Message]) -> Message:
        """Propose several replies, keep their ranking, and return the one with the best future."""
        steering = self.agent.steering
        assert steering is not None and self.steering_state is not None
        proposals = await self.propose(situation, steering.candidates)
        by_text = {turn.content: turn for turn in proposals}
        seed = self.agent.backend.options.seed + self.draw
        history = steering.history(self.transcript, heard)
        candidates = await steering.rank(self.steering_state, history, list(by_text), seed)
        # If the agent proposed nothing, the candidates are the generator's own, and have no plan.
        turns = [by_text.get(candidate.text) or situation.turn(candidate.text, None) for candidate in candidates]
        self.ranking = [(candidate, turn.plan) for candidate, turn in zip(candidates, turns, strict=True)]
        return turns[0]

    def record(
        self, first: int, heard: Sequence[Message], prompt: Prompt, turn: Message, remember: bool = True
    ) -> None:
        """Store the exchange, and start on the memory update without waiting for it.

        Args:
            first: The number that the exchange's first message gets, which is the count of turns before it.
            heard: The messages that were answered.
            prompt: What the turn's steps were shown.
            turn: The agent's reply.
            remember: Whether to update the memory.
        """
        reply_id = self.transcript.add(first, [*heard, turn])
        if self.agent.parts.memory and remember:
            update_prompt = replace(prompt, task="memory", answered=answers_of(turn))
            self._memory_update = asyncio.create_task(self._update_memory(reply_id, update_prompt))

    async def take_in(self, earlier: Sequence[Message]) -> None:
        """Begin the conversation with turns that were said without the agent.

        Those that its next turn will no longer see are read into its memory, with one update for each window of them.
        """
        unseen = recent_start(len(earlier) + 1) if self.agent.parts.memory else 0
        for first in range(0, unseen, RECENT_TURNS):
            window = earlier[first : min(first + RECENT_TURNS, unseen)]
            last_id = self.transcript.add(first, window)
            await self._update_memory(last_id, replace(self._prompt([]), task="memory", history=window))
        if earlier[unseen:]:
            self.transcript.add(unseen, earlier[unseen:])

    async def _update_memory(self, reply_id: int | None, prompt: Prompt) -> None:
        """Add the exchange's event to the memory, and write the profile and the agenda anew (equations 1 and 2)."""
        update = await self.ask(prompt, Update)
        state = EventState(event=update.event, emotion=update.emotion, intensity=update.intensity)
        self.agent.store.add_update(reply_id, state, update.profile, update.agenda)

    async def settle(self, quietly: bool = False) -> None:
        """Wait for the last turn's memory update.

        If the update failed, the memory is as it was. This then raises the failure or, with `quietly`, logs it.
        """
        update = self._memory_update
        if update is None:
            return
        self._memory_update = None
        try:
            await asyncio.shield(update)  # The update goes on even if whoever waits for it is cancelled.
        except HeadwayError as failure:
            if not quietly:
                raise
            log.warning("The memory is as it was before the last turn: %s.", failure)

    def abandon_update(self) -> None:
        """Give up any memory update that is under way, as when nothing will read the memory again."""
        if self._memory_update is not None:
            self._memory_update.cancel()
            self._memory_update = None

    def dialogue(self) -> Dialogue:
        """Return the stored dialogue with its goal, and with the task's acts if they are not the usual ones."""
        task = self.agent.task
        acts = None if task.acts == ACT_MEANINGS else task.acts
        stored = self.agent.store.export(self.transcript.user, self.transcript.name, repeat_events=True)
        return stored.model_copy(update={"goal": self.goal, "acts": acts})
