"""Reading a chat completion, whole or chunk by chunk. Any field may be missing, and those not named here are ignored.

That includes `reasoning` and `reasoning_content`, in which servers give a model's thoughts.
"""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Part(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    system_fingerprint: str | None = None


@dataclass
class Completion:
    """All that a server has sent in answer to one request.

    Attributes:
        text: The model's message, with any thoughts that the server left in it.
        refusal: What the model wrote in place of a message, if it declined.
        finish_reason: Why the answer ended. It is None if the server never said that it had.
        fingerprint: The server's mark, by which some can be recognised.
    """

    text: str = ""
    refusal: str = ""
    finish_reason: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    fingerprint: str | None = None

    def add(self, fields: Any) -> None:
        """Take in a whole response or a stream's next chunk, as JSON. Anything else raises `ValueError`."""
        part = _Part.model_validate(fields)
        self.fingerprint = part.system_fingerprint or self.fingerprint
        if part.usage:  # Gemini gives the running total with every chunk, so these are not summed.
            self.prompt_tokens = part.usage.prompt_tokens or 0
            self.completion_tokens = part.usage.completion_tokens or 0
        if not part.choices:
            return
        choice = part.choices[0]
        message = choice.message or choice.delta or _Message()
        self.text += message.content or ""
        self.refusal += message.refusal or ""
        if choice.finish_reason:
            self.finish_reason = choice.finish_reason
        elif choice.message:  # A whole message has ended, whether or not the server says why.
            self.finish_reason = "stop"

    @property
    def filtered(self) -> bool:
        """Whether the provider's filter stopped the answer. Gemini adds its reason after a colon."""
        return (self.finish_reason or "").startswith("content_filter")

    @property
    def broken_off(self) -> bool:
        """Whether the server gave up, or the connection was lost, before the model had finished."""
        return self.finish_reason in (None, "insufficient_system_resource", "abort", "aborted", "error")

    @property
    def cut_off(self) -> bool:
        """Whether the answer reached the end of the context, or the server's own limit on its length."""
        return self.finish_reason == "length"
