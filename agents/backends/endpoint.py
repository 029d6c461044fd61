"""A chat model behind an OpenAI-compatible endpoint."""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import openai

from headway.agents.backends.base import Backend, BackendOptions, Request, StepFailure, T, Watcher
from headway.core.errors import HeadwayError
from headway.datamodules.text.sentences import whole_sentences

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletion

_OPENAI_HOST = "api.openai.com"
# A provider's key goes to that provider alone. Any other host gets Headway's own.
_KEY_VARIABLES = {_OPENAI_HOST: "OPENAI_API_KEY", "generativelanguage.googleapis.com": "GEMINI_API_KEY"}
_OWN_KEY_VARIABLE = "HEADWAY_API_KEY"
_QUOTED_CHARACTERS = 200  # An error message quotes this much of the server's answer.


def _without_thoughts(text: str) -> str:
    """Drop the thoughts that some servers leave before a reasoning model's answer, even if they are unfinished."""
    if "<think>".startswith(text.strip()):  # The opening tag may still be arriving.
        return ""
    return re.sub(r"(?s)^\s*<think>.*?(</think>|$)", "", text)


class _ClientForOthers(openai.AsyncOpenAI):
    """OpenAI's client, for any host but OpenAI's.

    The stock client adds headers from the environment, which name the user's account with OpenAI and may hold its
    secrets. This one lists what it sends, so that no such variable reaches another host.
    """

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": self.user_agent,
            "Authorization": f"Bearer {self.api_key}",
        }


class Endpoint(Backend):
    """Asks the model called `name` at the address `url`, with a key from the environment."""

    def __init__(self, name: str, url: str, options: BackendOptions) -> None:
        super().__init__(options)
        self.name = name
        self.url = url
        host = urlsplit(url).hostname or ""
        self._key_variable = _KEY_VARIABLES.get(host, _OWN_KEY_VARIABLE)
        self._key = os.environ.get(self._key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise HeadwayError(f"{self._key_variable} holds characters that no key has.")
        client_class = openai.AsyncOpenAI if host == _OPENAI_HOST else _ClientForOthers
        self._client = client_class(
            base_url=url, api_key=self._key or "none", timeout=options.timeout, max_retries=options.retries
        )
        self._request_slots = asyncio.Semaphore(options.concurrency)

    async def complete(self, request: Request, parse: Callable[[str], T]) -> T:
        """Ask until `parse` accepts an answer, at most `retries` more times."""
        # No seed or token limit is sent: Gemini refuses the first, and spends the second on thinking.
        fields: dict[str, Any] = {"messages": request.prompt.chat(), "temperature": self.options.temperature}
        if request.schema:
            json_schema = {"name": "answer", "schema": request.schema, "strict": True}
            fields["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        for _ in range(self.options.retries):
            answer = await self._ask(fields, request.watch)
            with suppress(StepFailure):
                return parse(answer)
        last_answer = await self._ask(fields, request.watch)
        return parse(last_answer)

    async def close(self) -> None:
        """Close the client's connections."""
        await super().close()
        await self._client.close()

    async def _ask(self, fields: dict[str, Any], watch: Watcher | None) -> str:
        """Return one answer. The client itself waits and repeats after a 429, a 5xx, a lost connection and silence."""
        try:
            async with self._request_slots:
                if watch:
                    return await self._stream(fields, watch)
                response = await self._client.chat.completions.create(model=self.name, **fields)
        except openai.APIError as error:
            raise self._explain(error) from None
        except ValueError:  # The body was cut off. An empty answer is asked for again.
            return ""
        return self._read(response)

    async def _stream(self, fields: dict[str, Any], watch: Watcher) -> str:
        text = ""
        finished = False
        usage = None
        with suppress(ValueError):  # A chunk was cut off.
            chunks = await self._client.chat.completions.create(
                model=self.name, stream=True, stream_options={"include_usage": True}, **fields
            )
            async with chunks:
                async for chunk in chunks:
                    usage = chunk.usage or usage
                    for choice in chunk.choices or ():
                        if choice.delta and choice.delta.content:
                            text += choice.delta.content
                        if choice.finish_reason:
                            finished = True
                        watch(_without_thoughts(text))
        if usage:
            self.count_tokens(usage.prompt_tokens or 0, usage.completion_tokens or 0)
        answer = _without_thoughts(text)
        if answer.strip() and not finished:  # Part of it has been shown, so it is too late to ask again.
            raise StepFailure(f"{self.url} broke its answer off")
        return answer

    def _read(self, response: "ChatCompletion") -> str:
        """Count a response's tokens, and return its text. The client checks nothing, so any field may be missing."""
        usage = getattr(response, "usage", None)
        if usage:
            self.count_tokens(usage.prompt_tokens or 0, usage.completion_tokens or 0)
        choices = getattr(response, "choices", None)
        if not choices:
            return ""
        choice = choices[0]
        content = choice.message.content if choice.message else None
        text = _without_thoughts(content or "")
        return whole_sentences(text) if choice.finish_reason == "length" else text

    def _explain(self, error: openai.APIError) -> HeadwayError:
        """Word the client's error. A wrong key or name would fail every request, so those are no `StepFailure`."""
        match error:
            case openai.AuthenticationError() | openai.PermissionDeniedError():
                return HeadwayError(f"{self._quote(error)}\nThe key is read from {self._key_variable}.")
            case openai.NotFoundError():
                return HeadwayError(f"{self._quote(error)}\nCheck the model's name, and that the address ends in /v1.")
            case openai.APIStatusError():
                return StepFailure(self._quote(error))
            case openai.APITimeoutError():
                return StepFailure(f"{self.url} was silent for {self.options.timeout:g} s")
            case openai.APIConnectionError():
                return StepFailure(f"{self.url} cannot be reached")
            case _:
                return StepFailure(f"{self.url} reported an error in its stream")

    def _quote(self, error: openai.APIStatusError) -> str:
        """Quote the server's answer on one line, without the key, which some servers repeat."""
        body = error.response.text
        if self._key:
            body = body.replace(self._key, "[key]")
        one_line = " ".join(body.split())
        return f"{self.url} answered {error.status_code}: {one_line[:_QUOTED_CHARACTERS]}"
