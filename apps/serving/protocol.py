"""The forms of OpenAI's chat API: what the server reads of a request, and how it writes an answer."""

import time
import uuid
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field
from pydantic_core import to_json
from starlette.responses import JSONResponse, Response

from headway.apps.serving.turns import Question, Turn
from headway.datamodules.dialects import standard_message
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Role, ToolCall

MAX_MESSAGES = 1000
MAX_NAME_CHARACTERS = 256
MODEL = "headway"  # Clients see the assistant under this name.
END_OF_STREAM = b"data: [DONE]\n\n"

Json = dict[str, Any]
_Name = Annotated[str | None, Field(max_length=MAX_NAME_CHARACTERS)]  # An empty one counts as none.


class _ChatMessage(BaseModel):
    """The fields of a message that a client may set. The last two tell tool use and thoughts from speech."""

    role: Role
    content: str = Field(max_length=MAX_MESSAGE_CHARACTERS)
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """The fields of a request that the server reads. `conversation` and `position` are Headway's own."""

    messages: list[Annotated[_ChatMessage, BeforeValidator(standard_message)]] = Field(
        min_length=1, max_length=MAX_MESSAGES
    )
    user: _Name = None
    safety_identifier: _Name = None
    conversation: _Name = None
    position: int | None = Field(None, ge=0)
    store: bool | None = None
    seed: int | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: int | None = Field(None, ge=1, le=1)

    def plain_messages(self) -> list[Json]:
        """Return the messages as JSON."""
        return [message.model_dump() for message in self.messages]

    def question(self, is_retry: bool) -> Question:
        """Return what is asked of the assistant."""
        user = None if self.store is False else self.user or self.safety_identifier or None
        return Question(self.plain_messages(), user, self.conversation or None, self.position, is_retry, self.seed)

    @property
    def wants_usage_chunk(self) -> bool:
        """Whether a stream is to end with a chunk that holds only the usage."""
        return bool(self.stream_options and self.stream_options.include_usage)


class ScoreRequest(ChatRequest):
    """A request for a chat's forecast. `brief` is the assistant's, in place of the server's own."""

    brief: str | None = Field(None, max_length=MAX_MESSAGE_CHARACTERS)


class JsonResponse(JSONResponse):
    """JSON written by pydantic, which takes a tenth of the standard library's time over a long curve."""

    def render(self, content: Any) -> bytes:
        """Return the body."""
        return to_json(content, inf_nan_mode="null")


def error_body(status: int, message: str) -> Json:
    """Word an error as OpenAI's API does."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": status}}


def error_response(status: int, message: str) -> Response:
    """Return an error, with a header for the two statuses that OpenAI's clients would otherwise retry wrongly."""
    headers = {429: {"Retry-After": "1"}, 409: {"X-Should-Retry": "false"}}.get(status)
    return JsonResponse(error_body(status, message), status, headers)


def event(data: Json) -> bytes:
    """Format one server-sent event."""
    return b"data: " + to_json(data, inf_nan_mode="null") + b"\n\n"


def _usage(turn: Turn) -> Json:
    prompt = turn.tokens["prompt"]
    completion = turn.tokens["completion"]
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}}


class Completion:
    """One answer, whole or in chunks, all of which have the same id."""

    def __init__(self) -> None:
        self._header = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}

    def whole(self, turn: Turn) -> Json:
        """Return the answer of a request that is not streamed."""
        choice = {"index": 0, "message": {"role": "assistant", "content": turn.reply}, "finish_reason": "stop"}
        return self._header | {"object": "chat.completion", "choices": [choice]} | _usage(turn) | turn.details()

    def piece(self, text: str, is_first: bool = False) -> Json:
        """Return the chunk for one piece of the reply."""
        delta = {"role": "assistant", "content": text} if is_first else {"content": text}
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])

    def ending(self, turn: Turn, with_usage: bool) -> list[Json]:
        """Return the chunk that ends the reply and says what lay behind it, and then any chunk with the usage."""
        chunks = [self._chunk([{"index": 0, "delta": {}, "finish_reason": "stop"}]) | turn.details()]
        if with_usage:
            chunks.append(self._chunk([]) | _usage(turn))
        return chunks

    def _chunk(self, choices: list[Json]) -> Json:
        return self._header | {"object": "chat.completion.chunk", "choices": choices}
