"""The one interface through which agents, simulated users and judges ask a chat model."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError

from headway.agents.backends.listeners import Listener, relay
from headway.agents.backends.usage import open_counts
from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.tasks import Task
from headway.datamodules.text.prompts import AnyPrompt
from headway.models.loading.location import Notes, knows_plans
from headway.models.loading.trained_task import trained_task
from headway.models.settings import Sampling

if TYPE_CHECKING:
    from headway.datamodules.batching.tree import Example
    from headway.models.decoding.search import Search
    from headway.models.decoding.tree_decoder import TreeDecoder

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Watcher = Callable[[str], bool]
# Whatever a back end keeps between the requests of one dialogue. Only the back end that made it knows its type.
Cache: TypeAlias = Any


class StepFailure(HeadwayError):
    """One request got no usable answer. Other requests may still succeed, so a job goes on after this."""


class EndpointUnusable(HeadwayError):
    """Every request to an endpoint would fail as this one did, as with a wrong key. A job ends after this."""


class JsonForText(StepFailure):
    """A model was asked for a message, and wrote JSON."""


@dataclass(frozen=True)
class BackendOptions:
    """How chat models are asked.

    Attributes:
        temperature: The sampling temperature. At 0, the likeliest token is always taken.
        max_tokens: The limit on a local model's free text. A structured answer is bounded by its schema instead.
        concurrency: How many dialogues a job works on at once, and how many requests an endpoint gets at once.
        timeout: For how many seconds an endpoint may be silent.
        retries: How often a failed request to an endpoint is repeated.
        precision: The number format of a local model's weights.
        seed: The seed of a local model's sampling, and of any rollouts.
        tuned_planner: The run or export that the endpoints serve, if they do. They are then asked as it was trained.
    """

    temperature: float = 0.7
    max_tokens: int = 256
    concurrency: int = 16
    timeout: float = 120
    retries: int = 4
    precision: str = "auto"
    seed: int = 0
    tuned_planner: str | None = None

    def __post_init__(self) -> None:
        within_limits = 0 <= self.temperature <= 2 and 0 < self.timeout <= 86_400 and self.concurrency <= 1024
        if not within_limits:
            raise HeadwayError("The limits are: --temperature 0 to 2, --timeout up to 86400, --concurrency up to 1024.")

    @property
    def sampling(self) -> Sampling:
        """How a local model draws its replies. An export stores the default."""
        return Sampling(temperature=self.temperature, top_p=0.95, max_tokens=self.max_tokens)


@dataclass(frozen=True)
class Request:
    """One question to a chat model.

    Attributes:
        prompt: The messages to send.
        cache: The dialogue's cache from `Backend.new_cache`, or None.
        schema: The JSON schema that the answer must fit, or None for free text.
        watch: Is called with the whole answer so far, each time that it grows. It returns at once, and says
            whether any of the answer has been passed on.
    """

    prompt: AnyPrompt
    cache: Cache = None
    schema: dict[str, Any] | None = None
    watch: Watcher | None = None


def parse_json(shape: type[M], answer: str) -> M:
    """Return the JSON in an answer as an instance of `shape`, or raise `StepFailure`."""
    # A model that is not held to the schema often puts its JSON in a code fence, or between sentences.
    braced = answer[answer.find("{") : answer.rfind("}") + 1]
    try:
        return shape.model_validate_json(braced or answer)
    except ValidationError as error:
        raise StepFailure(f"the answer does not fit its schema ({first_problem(error)})") from None


class _TextReader:
    """Checks a free-text answer, and passes each new part of it on exactly once."""

    def __init__(self, on_text: Callable[[str], None] | None = None) -> None:
        self._on_text = on_text
        self._characters_sent = 0

    def _send(self, text: str) -> None:
        if self._on_text and len(text) > self._characters_sent:
            self._on_text(text[self._characters_sent :])
            self._characters_sent = len(text)

    def watch(self, text: str) -> bool:
        """Pass on what is new in an unfinished answer, unless it may turn out to be JSON. Say whether any has gone."""
        if not text.lstrip().startswith(("{", "`")):
            # A character may span several tokens, and decodes as U+FFFD until the last of them has come.
            self._send(text.rstrip("\ufffd").strip())
        return self._characters_sent > 0

    def parse(self, answer: str) -> str:
        """Return the finished answer, and pass on the rest of it."""
        text = answer.strip()
        if not text:
            raise StepFailure("the answer is empty")
        # After planning in JSON, a small model may go on in it.
        if re.match(r'\s*(```json|\{\s*")', answer):
            raise JsonForText("the answer is JSON, and not a message")
        self._send(text)
        return text


class Backend:
    """A chat model. Callers use `text`, `structured` and `likelihoods`, and a subclass need only write `complete`.

    Attributes:
        tokens: The "prompt" and "completion" tokens used so far. A subclass adds to them with `count_tokens`.
        decoder: What runs the model, if that is local.
        task: The task that Headway tuned the model for, if it did.
        plans_contents: Whether the model's plans say what each act is to convey. One that was tuned on the names of
            acts alone has not learned to.
        is_tuned_planner: Whether Headway tuned the model to plan. The agent then asks it just as it was trained.
        wording: The fields of a `Prompt` that follow from how the model was tuned.
    """

    decoder: "TreeDecoder | None" = None
    task: Task | None = None
    plans_contents = True
    is_tuned_planner = False
    wording: Mapping[str, Any] = {}

    def __init__(self, options: BackendOptions) -> None:
        self.options = options
        self.tokens: Counter[str] = Counter(prompt=0, completion=0)
        self._closed = False

    def follow_training(self, location: str, info: Notes) -> None:
        """Have the model asked as Headway tuned it. `info` is its notes, which are empty if Headway did not."""
        self.task = trained_task(location)
        self.plans_contents = info.get("plan_contents", True)
        self.is_tuned_planner = bool(info) and knows_plans(info)
        if self.task:
            stored_format = info.get("chat_format", {})  # Version 1 stores none, and had neither of these.
            self.wording = {name: stored_format.get(name, False) for name in ("own_prompt_alone", "shows_content")}

    def count_tokens(self, prompt: int, completion: int = 0) -> None:
        """Add what one answer used to `tokens`, and to the count of each `counting_tokens` block that asked for it."""
        for count in (self.tokens, *open_counts()):
            count.update(prompt=prompt, completion=completion)

    def require_open(self) -> None:
        """Refuse to go on once `close` has been called."""
        if self._closed:
            raise HeadwayError("The chat model has been closed.")

    def new_cache(self) -> Cache:
        """Return a cache to pass with every request of one dialogue, or None if this back end keeps nothing."""
        return None

    def for_turn(self, cache: Cache, seed: Sequence[int]) -> Cache:
        """Return a dialogue's cache for one turn, whose answers take their random numbers from `seed` if they can.

        With an empty seed, they follow from the options' seed and the prompt.
        """
        return cache

    def last_search(self, cache: Cache) -> "Search | None":
        """Return the search behind the last answer that was asked for with this cache, if the model is local."""
        return None

    def example(self, prompt: AnyPrompt, answer: str) -> "Example":
        """Return the tokens of a prompt, and those of an answer up to the limit on one. This needs a `decoder`."""
        raise NotImplementedError

    async def complete(self, request: Request, parse: Callable[[str], T]) -> T:
        """Get the model's answer, and return what `parse` makes of it.

        `parse` raises `StepFailure` for an unusable answer. The back end may then ask again, or let it through.
        """
        raise NotImplementedError

    async def likelihoods(self, prompts: Sequence[AnyPrompt], answers: Sequence[str]) -> list[list[float]] | None:
        """Return each whole answer's log-probability, as [prompt][answer], or None if the back end cannot tell."""
        return None

    async def check(self) -> None:
        """Raise `HeadwayError` if the model cannot be asked at all. It costs next to nothing."""

    async def close(self) -> None:
        """Release whatever the back end holds open. Any later request raises `HeadwayError`."""
        self._closed = True

    async def text(self, prompt: AnyPrompt, cache: Cache = None, on_text: Listener | None = None) -> str:
        """Ask for a message in free text.

        Args:
            on_text: Is given the message piece by piece, as it is written. A coroutine function is awaited, and any
                other is called on another thread. If it is slow or raises, only this request waits or fails.
        """
        self.require_open()
        if on_text is None:
            return await self.complete(Request(prompt, cache), _TextReader().parse)

        async def write(send: Callable[[str], None]) -> str:
            reader = _TextReader(send)
            return await self.complete(Request(prompt, cache, watch=reader.watch), reader.parse)

        return await relay(write, on_text)

    async def structured(self, prompt: AnyPrompt, shape: type[M], cache: Cache = None) -> M:
        """Ask for JSON that fits the pydantic class `shape`, and return it as an instance of that class."""
        self.require_open()
        return await self.complete(Request(prompt, cache, shape.model_json_schema()), partial(parse_json, shape))
