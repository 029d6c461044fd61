"""A chat model behind an OpenAI-compatible endpoint. What its server can do is learned from its answers."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, field

from pydantic import BaseModel

from headway.agents.backends.base import Backend, BackendOptions, JsonForText, Request, StepFailure, T, parse_json
from headway.agents.backends.providers import ollama, thoughts
from headway.agents.backends.providers.bodies import FEATURES, Body, body_of, refused_feature, with_schema_shown
from headway.agents.backends.providers.completions import Completion
from headway.agents.backends.providers.connection import Connection
from headway.agents.backends.providers.failures import PromptTooLong, RateLimited, Rejected, Transient
from headway.agents.backends.providers.history import HistoryWindow
from headway.agents.backends.providers.thoughts import Start
from headway.datamodules.text.prompts import Chat, PlainPrompt
from headway.datamodules.text.sentences import whole_sentences

log = logging.getLogger(__name__)

GREETING = PlainPrompt("Answer in one short sentence.", request="Say hello.")
# These are in seconds. The wait doubles with each failure, unless the server names one.
_BACKOFF_UNIT = 0.5
_LONGEST_BACKOFF = 8


class Reply(BaseModel, extra="forbid"):
    """Your next message to the user, in plain sentences."""

    message: str


@dataclass
class _Asking:
    """One request, over all its attempts.

    Attributes:
        answers_seen: How many answers the endpoint had given when this request last failed, or else began.
        without: The features that the server has refused this request.
        failures: How many retries it has used.
        shown: Whether a listener has been given part of an answer, after which it is too late to ask again.
    """

    request: Request
    window: HistoryWindow
    answers_seen: int
    without: set[str] = field(default_factory=set)
    failures: int = 0
    shown: bool = False


class Endpoint(Backend):
    """Asks the model called `name` at the address `url`, with a key from the environment."""

    def __init__(self, name: str, url: str, options: BackendOptions) -> None:
        super().__init__(options)
        self.name = name
        self.url = url
        self._connection = Connection(url, options.timeout)
        self._request_slots = asyncio.Semaphore(options.concurrency)
        self._paused_until = 0.0
        self._answers = 0
        self._greeting: asyncio.Task[None] | None = None

        # These are learned from the server's answers.
        self._start = Start.UNKNOWN
        self._refused: set[str] = set()
        self._ignored_schemas: set[str | None] = set()  # It holds their titles.
        self._ollama: ollama.OllamaContext | None = None
        self._warned_of_context = False

    def new_cache(self) -> HistoryWindow:
        """Return what remembers how much of a dialogue's history fits the context."""
        return HistoryWindow()

    async def check(self) -> None:
        """Ask for a greeting, unless one has come already. Its answer shows how the server treats thoughts."""
        greeting = self._greeting
        if greeting is None or (greeting.done() and (greeting.cancelled() or greeting.exception())):
            # Its own context keeps its tokens out of the count of whichever turn came first.
            greeting = self._greeting = asyncio.create_task(self._greet(), context=Context())
        await asyncio.shield(greeting)

    async def complete(self, request: Request, parse: Callable[[str], T]) -> T:
        """Ask until `parse` accepts an answer, with at most `retries` more attempts."""
        await self.check()
        asking = _Asking(request, request.cache or self.new_cache(), self._answers)

        def read(completion: Completion) -> T:
            schema = asking.request.schema
            answer = self._answer_in(completion, asking)
            try:
                if schema and not request.schema:
                    answer = thoughts.without_thoughts(parse_json(Reply, answer).message)
                return parse(answer)
            except JsonForText:
                # A small model that has just planned in JSON may never leave it, so its message is asked for in JSON.
                asking.request = Request(request.prompt, request.cache, Reply.model_json_schema())
                raise
            except StepFailure:
                if schema and answer.strip() and not completion.cut_off:
                    self._ignored_schemas.add(schema.get("title"))
                raise

        return await self._insist(asking, read)

    async def close(self) -> None:
        """Close the client's connections."""
        await super().close()
        await self._connection.client.close()

    async def _greet(self) -> None:
        asking = _Asking(Request(GREETING), self.new_cache(), self._answers)
        completion = await self._insist(asking, lambda completion: completion)
        if thoughts.began_in_thought(completion.text):
            log.warning("%s leaves thoughts in its messages, so its replies are shown only once they end.", self.url)
            self._start = Start.IN_A_THOUGHT
        elif not completion.cut_off:
            self._start = Start.IN_THE_OPEN
        if completion.fingerprint == ollama.FINGERPRINT:
            self._ollama = await ollama.OllamaContext.of(self._connection, self.name)

    async def _insist(self, asking: _Asking, read: Callable[[Completion], T]) -> T:
        """Return what `read` makes of an answer. An attempt that changes the request uses up no retry."""
        prompt = asking.request.prompt
        while True:
            chat = asking.window.chat(prompt)
            body = self._body(asking, chat)
            try:
                completion = await self._attempt(asking, body)
                filled_context = completion.cut_off and completion.prompt_tokens > completion.completion_tokens
                if filled_context and self._shorten(asking, chat) and not asking.shown:
                    continue
                return read(completion)
            except PromptTooLong as failure:
                if asking.shown or not self._shorten(asking, chat):
                    raise StepFailure(f"the prompt is too long for the model's context ({failure})") from None
            except Rejected as failure:
                feature = refused_feature(failure.complaint, body)
                if feature is None:
                    raise
                asking.without.add(feature)
            except StepFailure as failure:
                if asking.shown or not await self._wait_to_retry(asking, failure):
                    raise

    def _body(self, asking: _Asking, chat: Chat) -> Body:
        schema = asking.request.schema
        without = self._refused | asking.without
        if schema and ("json_schema" in without or schema.get("title") in self._ignored_schemas):
            chat = with_schema_shown(chat, schema)
        stream = asking.request.watch is not None
        return body_of(self.name, chat, self.options.temperature, schema, stream, without)

    async def _attempt(self, asking: _Asking, body: Body) -> Completion:
        """Send one request, and return its answer, unless the model declined or the server broke it off."""

        def show(text: str) -> None:
            watch = asking.request.watch
            if watch and self._start is Start.IN_THE_OPEN:
                asking.shown = watch(thoughts.safe_to_show(text))

        async with self._request_slots:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            self.require_open()
            if self._ollama:
                await self._ollama.require_fit(body["messages"])
            completion = await self._connection.complete(body, show)
        self._answers += 1
        self.count_tokens(completion.prompt_tokens, completion.completion_tokens)

        # An error may only have quoted the user, so a feature counts as refused once doing without it has worked.
        for name in asking.without - self._refused:
            log.warning("%s refuses `%s`, so %s.", self.name, name, FEATURES[name].loss)
            self._refused.add(name)
        if completion.refusal:
            raise Rejected(f"{self.name} refused: {self._connection.quote(completion.refusal)}")
        if completion.filtered:
            raise Rejected(f"the content filter at {self.url} stopped the answer")
        if completion.broken_off:
            raise Transient(f"{self.url} broke its answer off, or sent no chat completion")
        return completion

    def _answer_in(self, completion: Completion, asking: _Asking) -> str:
        """Return a completion's text without thoughts. If it might be all thought, raise `StepFailure`."""
        text = completion.text
        if asking.request.schema:
            is_bare_json = text.lstrip().startswith("{")  # Any mark in that is a quotation, perhaps of the user.
            return text if is_bare_json else thoughts.without_thoughts(text)
        if thoughts.began_in_thought(text) and self._start is Start.IN_THE_OPEN:
            log.warning("%s began a message inside a thought, so its replies are now shown once they end.", self.url)
            self._start = Start.UNKNOWN
        if thoughts.has_closed_thought(text):
            may_be_thought = asking.shown
        else:
            may_be_thought = self._start is Start.IN_A_THOUGHT or (self._start is Start.UNKNOWN and completion.cut_off)
        if may_be_thought:
            raise StepFailure("the answer cannot be told from the model's thoughts")
        answer = thoughts.without_thoughts(text)
        return whole_sentences(answer) if completion.cut_off and not asking.shown else answer

    def _shorten(self, asking: _Asking, too_long: Chat) -> bool:
        """Leave more of the dialogue's oldest turns out from now on. Return False if there are none to leave out."""
        shortened = asking.window.shorten(asking.request.prompt, too_long)
        if shortened and not self._warned_of_context:
            log.warning("%s's context is too short for a whole dialogue, so the oldest turns are left out.", self.name)
            self._warned_of_context = True
        return shortened

    async def _wait_to_retry(self, asking: _Asking, failure: StepFailure) -> bool:
        """Wait for as long as a failure calls for, and return True, unless the request has no retry left."""
        # While other requests get through a rate limit, this one only has to wait for its turn.
        in_line = isinstance(failure, RateLimited) and self._answers > asking.answers_seen
        asking.answers_seen = self._answers
        if not in_line:
            asking.failures += 1
        if asking.failures > self.options.retries:
            return False
        if not isinstance(failure, Transient):
            return True
        wait = failure.wait
        if wait is None:
            backoff = min(_BACKOFF_UNIT * 2 ** min(asking.failures, 10), _LONGEST_BACKOFF)
            wait = backoff * random.uniform(0.5, 1)
        if isinstance(failure, RateLimited):  # The limit is the account's, so every request keeps to the wait.
            self._paused_until = max(self._paused_until, time.monotonic() + wait)
        else:
            await asyncio.sleep(wait)
        return True
