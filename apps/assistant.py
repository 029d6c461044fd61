"""The Python API: an agent to talk to, from any thread and with no event loop of one's own."""

import asyncio
import threading
import uuid
from collections import OrderedDict
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from headway.agents.backend import Backends, endpoint_of
from headway.agents.backends.base import Backend, BackendOptions, Listener, T
from headway.agents.backends.models_thread import on_models_thread, release_workers
from headway.agents.dycop import Agent, Conversation
from headway.agents.generator import Generator
from headway.agents.memory_store import MemoryStore
from headway.agents.retriever import notes_of
from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import DEFAULT_EMBEDDER, VARIANTS, Lookahead, Parts
from headway.agents.steering import Steering
from headway.apps.pipeline import products_of
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message, turns
from headway.datamodules.tasks import Task, load_task
from headway.models.loading.location import locate, read_info
from headway.models.scoring import load_scorer
from headway.models.settings import DECODINGS

OPEN_CONVERSATIONS = 64  # each holds its history's keys and values; an older one is read again from the store
Messages = Sequence[Message | Mapping[str, Any]]


@dataclass
class Turn:
    reply: str
    plan: dict[str, Any] | None
    analysis: str | None
    local_goal: str | None
    memory: dict[str, Any] | None  # as it was before this turn
    progression: list[float]  # one value a message, this reply's too
    candidates: list[dict[str, Any]]  # best first, each with its text, score, rollouts and plan
    safety: bool
    states: list[Any]  # for the map


class Assistant:
    """Give a pipeline's folder, or the models. What is named takes the place of the pipeline's."""

    def __init__(
        self,
        pipeline: str | Path | None = None,
        *,
        agent: str | None = None,
        generator: str | None = None,
        progression: str | None = None,
        rollouts: str = "3x2x3",
        task: str | None = None,
        goal: str | None = None,
        region: str | None = None,
        memory: str | Path | None = None,
        embedder: str | None = None,
        parts: Parts = VARIANTS["dycop"],
        options: BackendOptions | None = None,
    ) -> None:
        made, lookahead = products_of(Path(pipeline)) if pipeline else {}, Lookahead.parse(rollouts)
        agent, generator = agent or made.get("planner"), generator or made.get("generator")
        progression, goal = progression or made.get("progression"), goal or made.get("goal")
        if not (agent or (generator and progression)) or (generator and not progression):
            raise HeadwayError("Name a pipeline's folder, an --agent, or a --generator with its --progression model.")
        chosen = load_task(task or made.get("task") or "support", region)
        if not agent or not (
            endpoint_of(agent) or read_info(locate(agent)).get("recipe", {}).get("data", {}).get("plans", True)
        ):
            parts = VARIANTS["prompted"]  # it was tuned on bare replies, or is the generator
        self.backends, self.progression = Backends(options or BackendOptions()), progression
        self.scorer, steering = load_scorer(progression) if progression else None, None
        if self.scorer:
            planner = generator and RolloutPlanner(Generator(generator, DECODINGS["sample"]), self.scorer, lookahead)
            steering = Steering(self.scorer, lookahead.candidates if agent else 0, planner or None)
        backend = self.backends[agent] if agent else Backend(self.backends.options)
        if goal and goal != chosen.goal:  # the task's first agenda was for its own goal
            chosen = chosen.model_copy(update={"goal": goal, "agenda": Task.model_fields["agenda"].default})
        self._agent = Agent(backend, chosen, parts, MemoryStore(memory), embedder or DEFAULT_EMBEDDER, steering)
        self._passing = self._agent.with_store(MemoryStore())  # for dialogues that name no user
        self._conversations: OrderedDict[str, Conversation] = OrderedDict()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        release_workers()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _conversation(self, user: str) -> Conversation:
        conversation = self._conversations[user] = self._conversations.get(user) or self._agent.talk_to(user)
        self._conversations.move_to_end(user)
        for name in list(self._conversations)[:-OPEN_CONVERSATIONS]:
            if not self._conversations[name].busy:
                del self._conversations[name]
        return conversation

    async def answer(self, messages: Messages, user: str | None, on_text: Listener | None = None) -> Turn:
        """Of a known user, only the last message is read. Without a user, nothing is kept."""
        spoken = turns(map(Message.model_validate, messages))
        if not spoken or spoken[-1].role != "user":
            raise HeadwayError("The last message must be the user's, and have text.")
        *earlier, last = spoken
        conversation = self._passing.talk_to(uuid.uuid4().hex) if user is None else self._conversation(user)
        store, name = conversation.agent.store, conversation.user
        try:
            if earlier and not conversation.busy and not store.count(name):
                store.add_turns(name, 0, earlier, notes_of(earlier))
            said = await conversation.reply(last.content, user is not None, on_text)
        finally:
            if user is None:
                store.erase(name)
        fields, course = said.model_dump(exclude_none=True), conversation.course
        candidates = [
            asdict(candidate) | {"plan": plan and plan.model_dump(exclude_defaults=True)}
            for candidate, plan in conversation.ranking
        ]
        plan = said.plan.model_dump(exclude_defaults=True) if said.plan else None
        values, states = (list(course.values), list(course.states)) if course else ([], [])
        return Turn(
            said.content,
            plan,
            said.analysis,
            said.local_goal,
            fields.get("memory"),
            values,
            candidates,
            said.by_guard,
            states,
        )

    async def curve(self, messages: Messages) -> list[float]:
        if self.scorer is None:
            raise HeadwayError("Scoring needs a progression model.")
        return (await on_models_thread(self.scorer.curves, [list(map(Message.model_validate, messages))]))[0]

    def reply(self, text: str, user: str = "user", on_text: Listener | None = None) -> Turn:
        """`on_text` is called, on another thread, with each piece of the reply as it is written."""
        return self.submit(self.answer([{"role": "user", "content": text}], user, on_text)).result()

    def score(self, messages: Messages) -> list[float]:
        return self.submit(self.curve(messages)).result()

    def close(self) -> None:
        """Wait for the memory updates that are under way."""

        async def finish() -> None:
            for conversation in list(self._conversations.values()):
                await conversation.settle(quietly=True)
            await self.backends.keep_only()

        self.submit(finish()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def __enter__(self) -> "Assistant":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
