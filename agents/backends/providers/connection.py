"""Making one request to an endpoint, with its key. Nothing is repeated here."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import openai

from headway.agents.backends.providers.completions import Completion
from headway.agents.backends.providers.failures import Transient, failure_of
from headway.core.errors import HeadwayError

_OPENAI_HOST = "api.openai.com"
# A provider's key goes to that provider alone. Any other host gets Headway's own.
_KEY_VARIABLES = {_OPENAI_HOST: "OPENAI_API_KEY", "generativelanguage.googleapis.com": "GEMINI_API_KEY"}
_OWN_KEY_VARIABLE = "HEADWAY_API_KEY"
_QUOTED_CHARACTERS = 200  # An error message quotes this much of what the server wrote.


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


class Connection:
    """The server at `url`, which may be silent for `timeout` seconds. Every error is raised as a `HeadwayError`."""

    def __init__(self, url: str, timeout: float) -> None:
        self.url = url
        self._timeout = timeout
        host = urlsplit(url).hostname or ""
        self._key_variable = _KEY_VARIABLES.get(host, _OWN_KEY_VARIABLE)
        self._key = os.environ.get(self._key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise HeadwayError(f"{self._key_variable} holds characters that no key has.")
        client_class = openai.AsyncOpenAI if host == _OPENAI_HOST else _ClientForOthers
        self.client = client_class(base_url=url, api_key=self._key or "none", timeout=timeout, max_retries=0)

    async def complete(self, body: dict[str, Any], on_growth: Callable[[str], None]) -> Completion:
        """Ask for a chat completion. If it is streamed, `on_growth` is given the text so far after each chunk."""
        completion = Completion()
        # A body that was cut off, or is no completion, raises ValueError. It is then left as one that never ended.
        with self.explaining_errors(), suppress(ValueError):
            if not body.get("stream"):
                completion.add(await self.client.post("/chat/completions", body=body, cast_to=object))
                return completion
            chunks = await self.client.post(
                "/chat/completions", body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
            )
            async with chunks:
                async for chunk in chunks:
                    completion.add(chunk)
                    on_growth(completion.text)
        return completion

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn the client's errors into Headway's."""
        try:
            yield
        except openai.APIStatusError as error:
            body = error.response.text
            summary = f"{self.url} answered {error.status_code}: {self.quote(body)}"
            raise failure_of(summary, error.status_code, body, error.response.headers, self._key_variable) from None
        except openai.APITimeoutError:
            raise Transient(f"{self.url} was silent for {self._timeout:g} s") from None
        except openai.APIConnectionError:
            raise Transient(f"{self.url} cannot be reached") from None
        except openai.APIError as error:  # This is an event in a stream that began well.
            body = json.dumps(error.body)
            summary = f"{self.url} reported an error in its stream: {self.quote(body)}"
            raise failure_of(summary, 500, body, {}, self._key_variable) from None

    def quote(self, text: str) -> str:
        """Return the start of what the server wrote on one line, without the key, which some servers repeat."""
        if self._key:
            text = text.replace(self._key, "[key]")
        return " ".join(text.split())[:_QUOTED_CHARACTERS]
