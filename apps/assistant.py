"""The Python API: an agent to talk to, from any thread and with no event loop of one's own."""

import asyncio
import logging
import threading
import uuid
from collections import OrderedDict
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from headway.agents.backend import Backends, task_for, training_info
from headway.agents.backends.base import Backend, BackendOptions, Listener
from headway.agents.backends.models_thread import on_models_thread, release_workers
from headway.agents.dycop import Agent, Conversation
from headway.agents.generator import Generator
from headway.agents.memory_store import MemoryStore
from headway.agents.retriever import notes_of
from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import DEFAULT_EMBEDDER, VARIANTS, Lookahead, Parts
from headway.agents.steering import Steering
from headway.apps.pipeline import products_of
from headway.apps.scoring.live_chats import LiveChats
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message, Plan, turns
from headway.models.loading.location import knows_plans
from headway.models.scorers.base import Scorer
from headway.models.scoring import load_scorer
from headway.models.settings import DECODINGS

log = logging.getLogger(__name__)

# Each open conversation holds its history's keys and values. An older one is read again from the store.
OPEN_CONVERSATIONS = 64

Messages = Sequence[Message | Mapping[str, Any]]
Result = TypeVar("Result")


@dataclass
class Turn:
    """One reply, and what lay behind it. What the agent lacks is None or empty.

    Attributes:
        reply: The text for the user.
        plan: The dialogue acts that the reply carries out.
        analysis: The agent's reading of the situation.
        local_goal: What the agent wanted from this turn.
        memory: The agent's memory of the user, as it was before this turn.
        progression: One value for each message so far, this reply included.
        candidates: The replies that were considered, best first, each with its text, score, rollouts and plan.
        safety: Whether the safety guard replied in place of the agent.
        states: The dialogue's state after each message, each of shape [features]. They give its path on the map.
        forecast: The expected outcome after each message so far, in its own units or as a probability.
    """

    reply: str
    plan: dict[str, Any] | None
    analysis: str | None
    local_goal: str | None
    memory: dict[str, Any] | None
    progression: list[float]
    candidates: list[dict[str, Any]]
    safety: bool
    states: list[np.ndarray]
    forecast: list[float] = field(default_factory=list)


class Assistant:
    """An agent with its models loaded, which keeps a conversation with each user.

    Give a pipeline's folder, or the models. Whatever is named takes the place of the pipeline's. The work runs on an
    event loop in a thread of its own, so `reply` and `score` may be called from several threads. Use the assistant in
    a `with` block, or call `close`. With only a progression model, it scores and forecasts, and cannot reply.

    Args:
        pipeline: The output folder of a finished pipeline.
        agent: The chat model that plans and replies: a Hub id, a folder, a planner run or NAME@URL.
        generator: The model that plays the rollouts. Without an agent, it also replies.
        progression: The model that scores the dialogue and chooses among replies.
        rollouts: How far to look ahead, as candidates x rollouts x utterances.
        false_alarms: The share of chats that end well in which `forecast` may raise an alert. The default is 0.1.
        task: A shipped task's name, or a YAML file. The default is the one that the agent was tuned for, or else
            `support`.
        goal: A goal in place of the task's.
        region: The region whose help lines the safety guard names.
        memory: The SQLite file that keeps users' dialogues. Without it, nothing is written to disk.
        embedder: The sentence encoder for retrieval and the safety guard.
        parts: Which of the agent's memory, retriever and planner are on.
        options: How the chat model is asked.
        cache_until_first_message: Lets `scorer` use the disk cache that training filled, so that a map of the corpus
            is quick to draw. The cache is switched off before any message is read.
    """

    def __init__(
        self,
        pipeline: str | Path | None = None,
        *,
        agent: str | None = None,
        generator: str | None = None,
        progression: str | None = None,
        rollouts: str = "3x2x3",
        false_alarms: float | None = None,
        task: str | None = None,
        goal: str | None = None,
        region: str | None = None,
        memory: str | Path | None = None,
        embedder: str | None = None,
        parts: Parts = VARIANTS["dycop"],
        options: BackendOptions | None = None,
        cache_until_first_message: bool = False,
    ) -> None:
        products = products_of(Path(pipeline)) if pipeline else {}
        lookahead = Lookahead.parse(rollouts)
        agent = agent or products.get("planner")
        generator = generator or products.get("generator")
        progression = progression or products.get("progression")
        if (goal or task) and agent and training_info(agent).get("has_system_prompt"):
            log.warning("%s was tuned with a system prompt of its own, so it is not told the task's goal.", agent)
        task = task or products.get("task")
        goal = goal or products.get("goal")
        if not (agent or progression) or (generator and not progression):
            raise HeadwayError(
                "Name a pipeline's folder, an --agent, or a --generator with its --progression model. "
                "A --progression model alone can only score."
            )
        if false_alarms is not None and not progression:
            raise HeadwayError("--false-alarms needs a --progression model.")
        self.has_agent = bool(agent or generator)
        chosen_task = task_for(agent, task, region).with_goal(goal)
        if not agent or _tuned_on_bare_replies(agent):
            # Neither such a model nor a generator can plan or keep a memory.
            parts = VARIANTS["prompted"]

        self.backends = Backends(options or BackendOptions())
        self.progression = progression
        self.scorer = load_scorer(progression, cache=cache_until_first_message) if progression else None
        self._scorer_caches = cache_until_first_message
        self._live_chats = LiveChats(self.scorer, false_alarms) if self.scorer else None
        if self.has_agent:
            steering = _steering(self.scorer, generator, lookahead, has_agent=bool(agent)) if self.scorer else None
            backend = self.backends[agent] if agent else Backend(self.backends.options)
            store = MemoryStore(memory)
            self._agent = Agent(backend, chosen_task, parts, store, embedder or DEFAULT_EMBEDDER, steering)
            # Dialogues that name no user go to a store of their own, which is never on disk.
            self._anonymous_agent = self._agent.with_store(MemoryStore())
        self._conversations: OrderedDict[str, Conversation] = OrderedDict()

        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def reply(self, text: str, user: str = "user", on_text: Listener | None = None) -> Turn:
        """Reply to a user's next message, and store the exchange.

        `on_text` is called, on another thread, with each piece of the reply as it is written.
        """
        messages = [{"role": "user", "content": text}]
        return self.submit(self.answer(messages, user, on_text)).result()

    def score(self, messages: Messages) -> list[float]:
        """Return the progression after each message of any dialogue. Nothing is stored."""
        return self.submit(self.curve(messages)).result()

    def forecast(self, messages: Messages) -> dict[str, Any]:
        """Return what `headway score` prints for any dialogue: its forecast, alerts and reasons. Nothing is stored.

        If the messages begin with those of a recent call, the model reads only the new ones.
        """
        if self.scorer:
            self.scorer.require_forecaster()
        return self.submit(self.outlook(messages)).result()

    def require_agent(self) -> None:
        """Say how to get an assistant that can reply, unless this one can."""
        if not self.has_agent:
            raise HeadwayError(
                "No agent is loaded, only a progression model, which scores chats and cannot reply. "
                "For replies, name an --agent or a --generator too."
            )

    def submit(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Start a call of `answer`, `curve` or `outlook` on the assistant's event loop, without waiting for it."""
        release_workers()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def answer(self, messages: Messages, user: str | None, on_text: Listener | None = None) -> Turn:
        """Reply to the last of `messages`. Run this through `submit`.

        For a user whose dialogue is stored, only the last message is read. For a new user, the earlier messages
        become the history. Without a user, nothing is kept.
        """
        self.require_agent()
        self._stop_caching()
        history = [Message.model_validate(message) for message in messages]
        spoken = turns(history)
        if not spoken or spoken[-1].role != "user" or history[-1].is_backstage:
            raise HeadwayError("The last message must be the user's, and have text.")
        *earlier, last = spoken

        remember = user is not None
        conversation = self._conversation_with(user)
        store = conversation.agent.store
        try:
            if earlier and not conversation.busy and not store.count(conversation.user):
                store.add_turns(conversation.user, 0, earlier, notes_of(earlier))
            reply = await conversation.reply(last.content, remember, on_text)
        finally:
            if not remember:
                store.erase(conversation.user)
        return _turn_of(reply, conversation)

    async def curve(self, messages: Messages) -> list[float]:
        """Return the progression after each message. Run this through `submit`."""
        return (await self.outlook(messages))["curve"]

    async def outlook(self, messages: Messages) -> dict[str, Any]:
        """Return the curve, and the forecast with its alerts and reasons, as JSON. Run this through `submit`."""
        if self._live_chats is None:
            raise HeadwayError("Scoring needs a progression model.")
        self._stop_caching()
        history = [Message.model_validate(message) for message in messages]
        return await on_models_thread(self._live_chats.score, history)

    def close(self) -> None:
        """Wait for the memory updates that are under way, and then close the chat model and stop the event loop."""
        self.submit(self._finish()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _conversation_with(self, user: str | None) -> Conversation:
        """Return the user's conversation, and drop idle ones beyond the most recently used."""
        if user is None:
            return self._anonymous_agent.talk_to(uuid.uuid4().hex)
        if user not in self._conversations:
            self._conversations[user] = self._agent.talk_to(user)
        self._conversations.move_to_end(user)
        for older_user in list(self._conversations)[:-OPEN_CONVERSATIONS]:
            if not self._conversations[older_user].busy:
                del self._conversations[older_user]
        return self._conversations[user]

    def _stop_caching(self) -> None:
        """Make sure that nothing computed from a user's words reaches the disk cache."""
        if self.scorer and self._scorer_caches:
            self.scorer.stop_caching()
            self._scorer_caches = False

    async def _finish(self) -> None:
        for conversation in list(self._conversations.values()):
            await conversation.settle(quietly=True)
        await self.backends.keep_only()


def _tuned_on_bare_replies(agent: str) -> bool:
    return not knows_plans(training_info(agent))


def _steering(scorer: Scorer, generator: str | None, lookahead: Lookahead, has_agent: bool) -> Steering:
    """Set up the choice among replies. Without an agent to propose any, the generator proposes its own."""
    planner = None
    if generator:
        planner = RolloutPlanner(Generator(generator, DECODINGS["sample"]), scorer, lookahead)
    agent_candidates = lookahead.candidates if has_agent else 0
    return Steering(scorer, agent_candidates, planner)


def _plan_as_json(plan: Plan | None) -> dict[str, Any] | None:
    return plan.model_dump(exclude_defaults=True) if plan else None


def _turn_of(reply: Message, conversation: Conversation) -> Turn:
    """Describe the reply that the conversation has just given."""
    candidates = [asdict(candidate) | {"plan": _plan_as_json(plan)} for candidate, plan in conversation.ranking]
    steering_state = conversation.steering_state
    return Turn(
        reply=reply.content,
        plan=_plan_as_json(reply.plan),
        analysis=reply.analysis,
        local_goal=reply.local_goal,
        memory=reply.model_dump(exclude_none=True).get("memory"),
        progression=list(steering_state.values) if steering_state else [],
        candidates=candidates,
        safety=reply.by_guard,
        states=list(steering_state.states) if steering_state else [],
        forecast=list(steering_state.forecasts) if steering_state else [],
    )
