"""Stopping Ollama from cutting a prompt in silence.

On OpenAI's route it drops the oldest messages, and then the start of the instructions, and answers as if nothing were
missing. Only its own route can be told to refuse instead, so a prompt that may not fit is first tried there.
"""

import logging
from typing import Self

from pydantic import BaseModel

from headway.agents.backends.providers.connection import Connection
from headway.agents.backends.providers.failures import PromptTooLong
from headway.agents.backends.providers.history import size_of
from headway.core.errors import HeadwayError
from headway.datamodules.text.prompts import Chat

log = logging.getLogger(__name__)

FINGERPRINT = "fp_ollama"
_ANSWER_TOKENS = 256  # Room is kept for these. Ollama forgets the prompt's start when an answer fills the context.


class _LoadedModel(BaseModel):
    name: str
    context_length: int


class _Loaded(BaseModel):
    models: list[_LoadedModel]


class OllamaContext:
    """The context of one model that Ollama has loaded, which holds `tokens` tokens."""

    def __init__(self, connection: Connection, model: str, tokens: int) -> None:
        self._connection = connection
        self._model = model
        self._tokens = tokens

    @classmethod
    async def of(cls, connection: Connection, model: str) -> Self | None:
        """Ask for the context of a model that has just answered. If Ollama does not say, warn and return None."""
        names = (model.lower(), f"{model.lower()}:latest")
        try:
            with connection.explaining_errors():
                answer = await connection.client.get(_own_route(connection, "ps"), cast_to=object)
            loaded = _Loaded.model_validate(answer).models
        except (HeadwayError, ValueError):  # An old version lacks the field, and a proxy may lack the route.
            loaded = []
        for candidate in loaded:
            if candidate.name.lower() in names:
                return cls(connection, model, candidate.context_length)
        log.warning("Ollama does not say how long %s's context is, so it may cut a long prompt unnoticed.", model)
        return None

    async def require_fit(self, chat: Chat) -> None:
        """Raise `PromptTooLong` unless the messages leave room for an answer."""
        room = self._tokens - min(_ANSWER_TOKENS, self._tokens // 4)
        if size_of(chat) <= room:  # A token takes at least a byte.
            return
        body = {"model": self._model, "messages": chat, "stream": False, "truncate": False}
        body["options"] = {"num_predict": 1}
        with self._connection.explaining_errors():
            answer = await self._connection.client.post(_own_route(self._connection, "chat"), body=body, cast_to=object)
        used = answer.get("prompt_eval_count", 0) if isinstance(answer, dict) else 0
        if used > room:
            raise PromptTooLong(f"the prompt takes {used} of the {self._tokens} tokens that Ollama gives {self._model}")


def _own_route(connection: Connection, name: str) -> str:
    return f"{connection.url.rstrip('/').removesuffix('/v1')}/api/{name}"
