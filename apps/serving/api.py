"""The routes under /v1, which OpenAI's clients can use."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from headway.apps.assistant import Assistant
from headway.apps.serving.gate import Gate, Refusal, read_json, status_and_message
from headway.apps.serving.protocol import (
    END_OF_STREAM,
    MODEL,
    ChatRequest,
    Completion,
    JsonResponse,
    ScoreRequest,
    error_body,
    event,
)
from headway.apps.serving.turns import Question, Turn

_RETRY_HEADER = "x-stainless-retry-count"  # OpenAI's clients count their attempts at a request in this header.


class _RunningTurn:
    """A turn on the assistant's event loop, as the server's loop sees it. It never waits for its client.

    Attributes:
        pieces: The reply as it is written, if it is streamed, and then None.
    """

    def __init__(self, assistant: Assistant, question: Question, streamed: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._is_stored = question.user is not None
        self.pieces: asyncio.Queue[str | None] = asyncio.Queue()
        answering = assistant.answer(question, self._hand_over if streamed else None)
        self.result: asyncio.Future[Turn] = asyncio.wrap_future(assistant.submit(answering))
        self.result.add_done_callback(self._end)

    async def _hand_over(self, piece: str) -> None:
        self._loop.call_soon_threadsafe(self.pieces.put_nowait, piece)

    def _end(self, result: asyncio.Future[Turn]) -> None:
        if not result.cancelled():
            result.exception()  # Otherwise asyncio logs the failure of a turn whose client has gone.
        self.pieces.put_nowait(None)

    def abandon(self) -> None:
        """Stop a turn that nobody waits for. One that will be stored goes on, so that a retry finds it done."""
        if not self._is_stored:
            self.result.cancel()

    async def first_piece(self, request: Request) -> str | None:
        """Wait for the first piece, or for the turn's end. If the client leaves before that, abandon the turn."""
        piece = asyncio.create_task(self.pieces.get())
        leaving = asyncio.ensure_future(request.receive())  # After the body, the only message is a disconnection.
        waits: list[asyncio.Future[Any]] = [piece, leaving]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        leaving.cancel()
        if piece.cancel():
            self.abandon()
            raise Refusal(408, "The client has gone.")
        return piece.result()


async def _events(turn: _RunningTurn, first_piece: str, with_usage: bool) -> AsyncIterator[bytes]:
    """Yield an event for each piece of the reply, and then those that end it, or one with the turn's error."""
    completion = Completion()
    try:
        yield event(completion.piece(first_piece, is_first=True))
        while (piece := await turn.pieces.get()) is not None:
            yield event(completion.piece(piece))
    finally:
        turn.abandon()
    try:
        chunks = completion.ending(turn.result.result(), with_usage)
    except Exception as error:
        chunks = [error_body(*status_and_message(error))]
    yield b"".join([*map(event, chunks), END_OF_STREAM])


class Api:
    """The handlers of the routes. If the assistant has only a progression model, the chat route says so."""

    def __init__(self, assistant: Assistant, gate: Gate) -> None:
        self._assistant = assistant
        self._gate = gate

    def routes(self) -> list[Route]:
        """Return the routes, each behind the gate."""
        guard = self._gate.guard
        return [
            Route("/v1/chat/completions", guard(self._complete), methods=["POST"]),
            Route("/v1/score", guard(self._score), methods=["POST"]),
            Route("/v1/models", guard(self._models, queued=False)),
        ]

    async def _models(self, request: Request) -> Response:
        model = {"id": MODEL, "object": "model", "created": 0, "owned_by": MODEL}
        return JsonResponse({"object": "list", "data": [model] if self._assistant.has_agent else []})

    async def _score(self, request: Request) -> Response:
        asked = ScoreRequest.model_validate_json(await read_json(request))
        scoring = self._assistant.submit(self._assistant.outlook(asked.plain_messages(), asked.brief))
        return JsonResponse(await asyncio.wrap_future(scoring))

    async def _complete(self, request: Request) -> Response:
        asked = ChatRequest.model_validate_json(await read_json(request))
        question = asked.question(is_retry=request.headers.get(_RETRY_HEADER, "0") != "0")
        turn = _RunningTurn(self._assistant, question, bool(asked.stream))
        self._gate.hand_over(request, turn.result)
        first_piece = await turn.first_piece(request)
        if first_piece is None:  # A stream comes here only if it failed before its first word, and so gets a status.
            return JsonResponse(Completion().whole(turn.result.result()))
        return StreamingResponse(_events(turn, first_piece, asked.wants_usage_chunk), media_type="text/event-stream")
