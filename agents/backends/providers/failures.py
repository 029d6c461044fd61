"""What a server's error calls for: a wait, a changed request, giving one step up, or ending the whole job.

Servers agree on little but the status, and not always on that, so their words are read too.
"""

import re
from collections.abc import Mapping
from contextlib import suppress

from headway.agents.backends.base import EndpointUnusable, StepFailure
from headway.core.errors import HeadwayError

_LONGEST_WAIT = 120  # This is in seconds. A server that asks for more ends the job, which can be resumed.

_BAD_KEY = re.compile("pass a valid API key|API key expired", re.IGNORECASE)  # Gemini says so with a 400.
_NO_SUCH_MODEL = re.compile("Model Not Exist")  # DeepSeek says so with a 400.
_QUOTA_USED_UP = re.compile(r'"insufficient_quota"|"quotaId":\s*"\w*PerDay')  # OpenAI and Gemini say so with a 429.
_DELAY_IN_BODY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')  # Gemini sends no header.
_TOO_LONG = re.compile(
    "context_length_exceeded"  # OpenAI
    "|Request too large"  # OpenAI, when one request is over the tokens allowed in a minute
    "|maximum context length"  # OpenAI, DeepSeek and vLLM
    "|exceeds the maximum number of tokens"  # Gemini
    "|exceeds the available context size"  # llama.cpp
    "|exceeds the context length"  # Ollama
)


class Transient(StepFailure):
    """The same request may succeed later. `wait` is the number of seconds that the server asked for, if it did."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class RateLimited(Transient):
    """The server wants fewer requests."""


class PromptTooLong(StepFailure):
    """The prompt does not fit the model's context."""


class Rejected(StepFailure):
    """The same request would be turned down again. `complaint` is the server's whole error, if it gave one."""

    def __init__(self, message: str, complaint: str = "") -> None:
        super().__init__(message)
        self.complaint = complaint


def failure_of(summary: str, status: int, body: str, headers: Mapping[str, str], key_variable: str) -> HeadwayError:
    """Return the error to raise for a server's answer.

    Args:
        summary: The start of the error's message.
        key_variable: The environment variable that the key was read from.
    """
    if status in (401, 403) or _BAD_KEY.search(body):
        return EndpointUnusable(f"{summary}\nThe key is read from {key_variable}.")
    if status == 404 or _NO_SUCH_MODEL.search(body):
        return EndpointUnusable(f"{summary}\nCheck the model's name, and the address. Most end in /v1.")
    if status == 402 or _QUOTA_USED_UP.search(body):
        return EndpointUnusable(f"{summary}\nThe account's credit or daily quota is used up.")
    if status == 413 or _TOO_LONG.search(body):
        return PromptTooLong(summary)
    if status not in (408, 409, 429) and status < 500:
        return Rejected(summary, body)
    wait = _wait_asked_for(body, headers)
    if wait and wait > _LONGEST_WAIT:
        return EndpointUnusable(f"{summary}\nIt asks for a wait of {wait:.0f} s, and the limit is {_LONGEST_WAIT}.")
    return RateLimited(summary, wait) if status == 429 else Transient(summary, wait)


def _wait_asked_for(body: str, headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) / per_second)
    in_body = _DELAY_IN_BODY.search(body)
    return float(in_body[1]) if in_body else None
