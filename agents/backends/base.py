"""The one interface through which agents, simulated users and judges ask a chat model."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.text.prompts import AnyPrompt

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Listener = Callable[[str], None]


class StepFailure(HeadwayError):
    """One request got no usable answer. Others may."""


@dataclass(frozen=True)
class BackendOptions:
    temperature: float = 0.7
    max_tokens: int = 256  # of a local model's free text; a schema bounds the rest
    concurrency: int = 16
    timeout: float = 120
    retries: int = 4
    precision: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 <= self.temperature <= 2 and 0 < self.timeout <= 86_400 and self.concurrency <= 1024):
            raise HeadwayError("The limits are: --temperature 0 to 2, --timeout up to 86400, --concurrency up to 1024.")


@dataclass(frozen=True)
class Request:
    prompt: AnyPrompt
    cache: Any = None  # whatever the back end keeps between the requests of one dialogue
    schema: dict[str, Any] | None = None
    watch: Listener | None = None  # is given the answer so far, as it grows


class Backend:
    def __init__(self, options: BackendOptions) -> None:
        self.options = options
        self.tokens: Counter[str] = Counter(prompt=0, completion=0)

    def new_cache(self) -> Any:
        return None

    async def complete(self, request: Request, parse: Callable[[str], T]) -> T:
        raise NotImplementedError

    async def likelihoods(self, prompts: Sequence[AnyPrompt], answers: Sequence[str]) -> list[list[float]] | None:
        """[prompt][answer]: the log-probability of each whole answer, or None if the back end cannot tell."""
        return None

    async def close(self) -> None:
        pass

    async def text(self, prompt: AnyPrompt, cache: Any = None, on_text: Listener | None = None) -> str:
        """`on_text` is given the answer piece by piece."""
        sent = 0

        def send(text: str) -> None:
            nonlocal sent
            if on_text and len(text) > sent:
                on_text(text[sent:])
                sent = len(text)

        def watch(text: str) -> None:
            if not text.lstrip().startswith(("{", "`")):  # that may turn out to be JSON
                send(text.rstrip("\ufffd").strip())  # a character may span tokens

        def parse(answer: str) -> str:
            if not answer.strip():
                raise StepFailure("the answer is empty")
            if re.match(r'\s*(```json|\{\s*")', answer):  # after planning in JSON, a small model may go on in it
                raise StepFailure("the answer is JSON, and not a message")
            send(answer.strip())
            return answer.strip()

        return await self.complete(Request(prompt, cache, watch=watch if on_text else None), parse)

    async def structured(self, prompt: AnyPrompt, shape: type[M], cache: Any = None) -> M:
        def parse(answer: str) -> M:
            try:  # a server that ignores the schema often wraps its JSON in a code fence
                return shape.model_validate_json(re.sub(r"^```\w*|```$", "", answer.strip()))
            except ValidationError as error:
                raise StepFailure(f"the answer does not fit its schema ({first_problem(error)})") from None

        return await self.complete(Request(prompt, cache, shape.model_json_schema()), parse)
