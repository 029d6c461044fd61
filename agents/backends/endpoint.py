"""A chat model behind an OpenAI-compatible endpoint."""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import openai

from headway.agents.backends.base import Backend, BackendOptions, Listener, Request, StepFailure, T
from headway.core.errors import HeadwayError
from headway.datamodules.text.sentences import whole_sentences

# A provider's key goes to that provider alone.
_KEYS = {"api.openai.com": "OPENAI_API_KEY", "generativelanguage.googleapis.com": "GEMINI_API_KEY"}


def _spoken(text: str) -> str:
    """Without the thoughts that some servers leave before a reasoning model's answer."""
    return "" if "<think>".startswith(text.strip()) else re.sub(r"(?s)^\s*<think>.*?(</think>|$)", "", text)


class Endpoint(Backend):
    def __init__(self, name: str, url: str, options: BackendOptions) -> None:
        super().__init__(options)
        self.name, self.url, self._variable = name, url, _KEYS.get(urlsplit(url).hostname or "", "HEADWAY_API_KEY")
        self._key = os.environ.get(self._variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise HeadwayError(f"{self._variable} holds characters that no key has.")
        self._client = openai.AsyncOpenAI(
            base_url=url, api_key=self._key or "none", timeout=options.timeout, max_retries=options.retries
        )
        self._slots = asyncio.Semaphore(options.concurrency)

    async def close(self) -> None:
        await self._client.close()

    def _said(self, error: openai.APIStatusError) -> str:
        text = error.response.text.replace(self._key, "[key]") if self._key else error.response.text
        return f"{self.url} answered {error.status_code}: {' '.join(text.split())[:200]}"

    async def _stream(self, watch: Listener, **fields: Any) -> str:
        text, ended = "", False
        with suppress(ValueError):  # a chunk is cut off
            async with await self._client.chat.completions.create(model=self.name, stream=True, **fields) as chunks:
                async for chunk in chunks:
                    for choice in chunk.choices or ():
                        text += (choice.delta and choice.delta.content) or ""
                        ended = ended or bool(choice.finish_reason)
                        watch(_spoken(text))
        if _spoken(text).strip() and not ended:  # too late to try again
            raise StepFailure(f"{self.url} broke its answer off")
        return _spoken(text)

    async def _request(self, watch: Listener | None, **fields: Any) -> str:
        """The client itself waits and repeats after a 429, a 5xx, a lost connection and silence."""
        try:
            async with self._slots:
                if watch:
                    return await self._stream(watch, **fields)
                response = await self._client.chat.completions.create(model=self.name, **fields)
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise HeadwayError(f"{self._said(error)}\nThe key is read from {self._variable}.") from None
        except openai.NotFoundError as error:
            raise HeadwayError(
                f"{self._said(error)}\nCheck the model's name, and that the address ends in /v1."
            ) from None
        except openai.APIStatusError as error:
            raise StepFailure(self._said(error)) from None
        except openai.APITimeoutError:
            raise StepFailure(f"{self.url} was silent for {self.options.timeout:g} s") from None
        except openai.APIConnectionError:
            raise StepFailure(f"{self.url} cannot be reached") from None
        except openai.APIError:
            raise StepFailure(f"{self.url} reported an error in its stream") from None
        except ValueError:  # the body is cut off
            return ""
        if usage := getattr(response, "usage", None):
            self.tokens.update(prompt=usage.prompt_tokens or 0, completion=usage.completion_tokens or 0)
        choices = getattr(response, "choices", None)
        text = _spoken((choices and choices[0].message and choices[0].message.content) or "")
        return whole_sentences(text) if choices and choices[0].finish_reason == "length" else text

    async def complete(self, request: Request, parse: Callable[[str], T]) -> T:
        # No seed or token limit: Gemini refuses the first, and spends the second on thinking.
        fields: dict[str, Any] = {"messages": request.prompt.chat(), "temperature": self.options.temperature}
        if request.schema:
            shape = {"name": "answer", "schema": request.schema, "strict": True}
            fields["response_format"] = {"type": "json_schema", "json_schema": shape}
        for _ in range(self.options.retries):
            answer = await self._request(request.watch, **fields)
            try:
                return parse(answer)
            except StepFailure:
                continue
        return parse(await self._request(request.watch, **fields))
