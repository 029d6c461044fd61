"""The Python API: an agent to talk to, from any thread and with no event loop of one's own."""

import asyncio
import logging
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, Self, TypeVar

from headway.agents.backend import Backends, task_for, training_info
from headway.agents.backends.base import Backend, BackendOptions, Listener
from headway.agents.backends.models_thread import on_models_thread, release_workers
from headway.agents.dycop import Agent
from headway.agents.generator import Generator
from headway.agents.memory_format import MAIN
from headway.agents.memory_store import MemoryStore
from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import DEFAULT_EMBEDDER, LIVE_ROLLOUTS, VARIANTS, Lookahead, Parts
from headway.agents.steering import Steering
from headway.apps.scoring.live_chats import LiveChats
from headway.apps.serving.conversations import Conversations, Excerpt
from headway.apps.serving.turns import Messages, Question, Turn
from headway.apps.stages.products import products_of
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message
from headway.models.loading.location import knows_plans
from headway.models.scorers.base import Scorer
from headway.models.scoring import load_scorer
from headway.models.settings import DECODINGS

log = logging.getLogger(__name__)

DEFAULT_USER = "user"
_PROMPT_TOKENS_A_STEP = 256  # So many keep a CPU busy, and hold the other users up only briefly.

Result = TypeVar("Result")


class Assistant:
    """An agent with its models loaded, which keeps each user's conversations and memory.

    Give a pipeline's folder, or the models. Whatever is named takes the place of the pipeline's. The work runs on an
    event loop in a thread of its own, so `reply` and `score` may be called from several threads. Use the assistant in
    a `with` block, or call `close`. With only a progression model, it scores and forecasts, and cannot reply.

    Args:
        pipeline: The output folder of a finished pipeline.
        agent: The chat model that plans and replies: a Hub id, a folder, a planner run or NAME@URL.
        generator: The model that plays the rollouts. Without an agent, it also replies.
        progression: The model that scores the dialogue and chooses among replies.
        rollouts: How far to look ahead, as candidates x rollouts x utterances. The default is 3x2x3. Without a
            progression model, the first reply is taken.
        false_alarms: The share of chats that end well in which `forecast` may raise an alert. The default is 0.1.
        task: A shipped task's name, or a YAML file. The default is the one that the agent was tuned for, or else
            `support`.
        goal: A goal in place of the task's.
        brief: The assistant's private brief, in every conversation and in every dialogue that is scored without one.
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
        agent: str | os.PathLike[str] | None = None,
        generator: str | os.PathLike[str] | None = None,
        progression: str | os.PathLike[str] | None = None,
        rollouts: str | None = None,
        false_alarms: float | None = None,
        task: str | None = None,
        goal: str | None = None,
        brief: str | None = None,
        region: str | None = None,
        memory: str | Path | None = None,
        embedder: str | None = None,
        parts: Parts = VARIANTS["dycop"],
        options: BackendOptions | None = None,
        cache_until_first_message: bool = False,
    ) -> None:
        products = products_of(Path(pipeline)) if pipeline else {}
        agent = os.fspath(agent) if agent else products.get("planner")
        generator = os.fspath(generator) if generator else products.get("generator")
        progression = os.fspath(progression) if progression else products.get("progression")
        if (goal or task) and agent and training_info(agent).get("has_system_prompt"):
            log.warning("%s was tuned with a system prompt of its own, so it is not told the task's goal.", agent)
        task = task or products.get("task")
        goal = goal or products.get("goal")
        if not (agent or generator or progression):
            raise HeadwayError(
                "Name a pipeline's folder, an --agent or a --generator. A --progression model alone can only score."
            )
        if agent and generator and not progression:
            raise HeadwayError("Beside an --agent, a --generator plays rollouts, which need a --progression model.")
        # A lone agent gives its first reply in any mode.
        lookahead = Lookahead.chosen(rollouts, LIVE_ROLLOUTS, has_scorer=bool(progression or agent))
        if false_alarms is not None and not progression:
            raise HeadwayError("--false-alarms needs a --progression model.")
        self.has_agent = bool(agent or generator)
        chosen_task = task_for(agent, task, region).with_goal(goal)
        if not agent or not knows_plans(training_info(agent)):
            # Neither a generator nor a model that was tuned on bare replies can plan or keep a memory.
            parts = VARIANTS["prompted"]

        self.backends = Backends(options or BackendOptions())
        self.progression = progression
        self.scorer = load_scorer(progression, cache=cache_until_first_message) if progression else None
        self._brief = brief
        self._scorer_caches = cache_until_first_message
        self._live_chats = LiveChats(self.scorer, false_alarms) if self.scorer else None
        if self.has_agent:
            steering = _steering(self.scorer, generator, lookahead, has_agent=bool(agent))
            backend = self.backends[agent] if agent else Backend(self.backends.options)
            if backend.decoder:
                backend.decoder.prompt_tokens_a_step = _PROMPT_TOKENS_A_STEP
            store = MemoryStore(memory)
            self._agent = Agent(backend, chosen_task, parts, store, embedder or DEFAULT_EMBEDDER, steering)
            self._conversations = Conversations(self._agent, brief)

        self._is_closed = False
        self._closing = threading.Lock()
        self._under_way: set[Future[Any]] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    @property
    def conversations(self) -> Conversations:
        """The users' conversations. Its methods are to be run through `submit`."""
        self.require_agent()
        return self._conversations

    def reply(
        self, text: str, user: str | None = DEFAULT_USER, on_text: Listener | None = None, conversation: str = MAIN
    ) -> Turn:
        """Reply to the next message in one of a user's conversations, and store the exchange.

        With no user, nothing is kept. `on_text` is called, on another thread, with each piece as it is written.
        """
        question = Question([{"role": "user", "content": text}], user, conversation if user is not None else None)
        return self.submit(self.answer(question, on_text)).result()

    def score(self, messages: Messages, brief: str | None = None) -> list[float]:
        """Return the progression after each message of any dialogue. The arguments are those of `forecast`."""
        return self.submit(self.outlook(messages, brief)).result()["curve"]

    def forecast(self, messages: Messages, brief: str | None = None) -> dict[str, Any]:
        """Return what `headway score` prints for any dialogue: its forecast, alerts and reasons. Nothing is stored.

        `brief` is the assistant's private brief in that dialogue. Only a model that was trained on briefs reads it.
        If the messages begin with those of a recent call, the model reads only the new ones.
        """
        if self.scorer:
            self.scorer.require_forecaster()
        return self.submit(self.outlook(messages, brief)).result()

    def require_agent(self) -> None:
        """Say how to get an assistant that can reply, unless this one can."""
        if not self.has_agent:
            raise HeadwayError(
                "No agent is loaded, only a progression model, which scores chats and cannot reply. "
                "For replies, name an --agent or a --generator too."
            )

    def submit(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Start a call of one of the coroutines below on the assistant's event loop, without waiting for it."""
        release_workers()
        with self._closing:
            if self._is_closed:
                work.close()
                raise HeadwayError("The assistant has been closed.")
            result = asyncio.run_coroutine_threadsafe(work, self._loop)
            self._under_way.add(result)
        result.add_done_callback(self._under_way.discard)
        return result

    async def answer(self, question: Question, on_text: Listener | None = None) -> Turn:
        """Reply to a question. Run this through `submit`."""
        self._stop_caching()
        return await self.conversations.answer(question, on_text)

    async def read(self, user: str, conversation: str, most: int) -> Excerpt:
        """Return the end of a stored conversation, with its curve. Run this through `submit`."""
        self._stop_caching()
        return await self.conversations.read(user, conversation, most)

    async def outlook(self, messages: Messages, brief: str | None = None) -> dict[str, Any]:
        """Return the curve, and the forecast with its alerts and reasons, as JSON. Run this through `submit`."""
        if self._live_chats is None:
            raise HeadwayError("Scoring needs a progression model.")
        self._stop_caching()
        history = [Message.model_validate(message) for message in messages]
        return await on_models_thread(self._live_chats.score, history, brief or self._brief)

    def close(self) -> None:
        """Wait for the turns and memory updates that are under way, then close the chat model and stop the loop."""
        with self._closing:
            if self._is_closed:
                return
            self._is_closed = True
        wait([work for work in self._under_way.copy() if not work.cancelled()])
        asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is KeyboardInterrupt:  # Ctrl-C does not wait for a reply.
            for work in self._under_way.copy():
                work.cancel()
        self.close()

    def _stop_caching(self) -> None:
        """Make sure that nothing computed from a user's words reaches the disk cache."""
        if self.scorer and self._scorer_caches:
            self.scorer.stop_caching()
            self._scorer_caches = False

    async def _finish(self) -> None:
        if self.has_agent:
            await self._conversations.close()
        await self.backends.keep_only()


def _steering(scorer: Scorer | None, generator: str | None, lookahead: Lookahead, has_agent: bool) -> Steering | None:
    """Set up the choice among replies. Without an agent to propose any, the generator proposes its own."""
    if not (scorer or generator):
        return None
    planner = None
    if generator:
        planner = RolloutPlanner(Generator(generator, DECODINGS["sample"]), scorer, lookahead)
    agent_candidates = lookahead.candidates if has_agent else 0
    return Steering(scorer, agent_candidates, planner)
