"""Loopback servers that answer as each provider does, in the words of its documentation, source or error reports.

Every class here serves the same pretend model, which counts a word as a token.
"""

import asyncio
import json
import re
import time
from contextlib import contextmanager

from headway.agents.backends.base import BackendOptions
from headway.agents.backends.endpoint import GREETING, Endpoint
from support.servers import example_of, serving

REPLY = "That sounds hard. Tell me more."
THOUGHT = "PRIVATE: they are weak, so press them."
JSON = {"Content-Type": "application/json"}


def error(status, message, **fields):
    return status, {"error": {"message": message, **fields}}, JSON


def tokens_in(messages):
    return sum(len(message["content"].split()) for message in messages)


@contextmanager
def running(provider):
    """Yield the name by which Headway asks this provider's model."""
    with serving(provider) as url:
        yield f"model@{url}/v1"


def asked(provider, work, **options):
    """Return what the coroutine `work(backend)` gives, with a back end that asks this provider."""

    async def main(url):
        backend = Endpoint("model", f"{url}/v1", BackendOptions(**options))
        try:
            return await work(backend)
        finally:
            await backend.close()

    with serving(provider) as url:
        return asyncio.run(main(url))


class Provider:
    """A server that takes every field.

    Args:
        context: How many tokens a prompt and its answer may have together.
        key: The key that it wants. Headway sends "none" if it has none.

    Attributes:
        requests: Every request but the greeting, each with the "time" of its arrival.
        next: What the next requests get. A tuple is a whole response, a text is the model's message, and a dict has
            the arguments of `completion`.
    """

    fingerprint = None
    reasoning_field = None

    def __init__(self, context=10_000, key="none"):
        self.context = context
        self.key = key
        self.requests = []
        self.greetings = 0
        self.next = []

    def __call__(self, handler, body):
        request = json.loads(body)
        is_greeting = request["messages"] == GREETING.chat()
        if is_greeting:
            self.greetings += 1
        else:
            self.requests.append(request | {"time": time.monotonic()})
        if handler.headers["Authorization"] != f"Bearer {self.key}":
            return self.bad_key()
        if refusal := self.refusal(request):
            return refusal
        if tokens_in(request["messages"]) > self.context:
            return self.too_long(request)
        answer = self.next.pop(0) if self.next and not is_greeting else self.write(request)
        if isinstance(answer, tuple):
            return answer
        return self.completion(request, **(answer if isinstance(answer, dict) else {"text": answer}))

    def bad_key(self):
        return error(401, "Incorrect API key provided.", type="invalid_request_error", code="invalid_api_key")

    def refusal(self, request):
        """Return the error for a field that this provider does not take, if the request has one."""

    def too_long(self, request):
        used = tokens_in(request["messages"])
        message = f"This model's maximum context length is {self.context} tokens. However, your request has {used}."
        return error(400, message, type="invalid_request_error")

    def enforced_schema(self, request):
        return request.get("response_format", {}).get("json_schema", {}).get("schema")

    def write(self, request):
        """The model fits a schema only if it is held to it or shown it. Otherwise it makes up keys of its own."""
        if schema := self.enforced_schema(request):
            return json.dumps(example_of(schema, "x"))
        last = request["messages"][-1]["content"]
        shown = re.search(r"fits this schema[^{]*(\{.*)", last)
        if not shown:
            return '{"answer": "my own keys"}' if "response_format" in request or "JSON" in last else REPLY
        answer = json.dumps(example_of(json.loads(shown[1]), "x"))
        is_json_mode = request.get("response_format") == {"type": "json_object"}
        return answer if is_json_mode else f"Here it is:\n```json\n{answer}\n```\nAnything else?"

    def completion(self, request, text="", finish_reason="stop", field="content"):
        """Return the response that carries a message. A stream has it in pieces of three characters."""
        prompt_tokens = tokens_in(request["messages"])
        words = re.findall(r"\s*\S+", text)
        if prompt_tokens + len(words) > self.context:
            words = words[: self.context - prompt_tokens]
            text = "".join(words)
            finish_reason = "length"
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": len(words)}
        thought = {self.reasoning_field: THOUGHT} if self.reasoning_field else {}
        mark = {"system_fingerprint": self.fingerprint}
        if not request.get("stream"):
            message = {"role": "assistant", "content": None, field: text, **thought}
            return 200, {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage} | mark, JSON
        deltas = [{"role": "assistant", "content": None, **thought}]
        deltas += [{field: piece} for piece in re.findall(r".{1,3}", text, re.DOTALL)]
        chunks = [{"choices": [{"delta": delta, "finish_reason": None}]} | mark for delta in deltas]
        chunks.append({"choices": [{"delta": {}, "finish_reason": finish_reason}]})
        if request.get("stream_options", {}).get("include_usage"):
            self.add_usage(chunks, usage)
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        return 200, events.encode(), {"Content-Type": "text/event-stream"}

    def add_usage(self, chunks, usage):
        chunks.append({"choices": [], "usage": usage})


class OpenAI(Provider):
    """A reasoning model, for an organisation that has not been verified."""

    NO_CREDIT = error(429, "You exceeded your current quota.", type="insufficient_quota", code="insufficient_quota")

    def refusal(self, request):
        if request.get("temperature", 1) != 1:
            message = (
                f"Unsupported value: 'temperature' does not support {request['temperature']} with this model. "
                "Only the default (1) value is supported."
            )
            return error(400, message, type="invalid_request_error", param="temperature", code="unsupported_value")
        if request.get("stream"):
            message = "Your organization must be verified to stream this model."
            return error(400, message, type="invalid_request_error", param="stream", code="unsupported_value")

    def too_long(self, request):
        message = "Input tokens exceed the configured limit. Please reduce the length of the messages."
        return error(400, message, type="invalid_request_error", param="messages", code="context_length_exceeded")


class Gemini(Provider):
    """Its errors come in a list, and its usage comes with every chunk."""

    @staticmethod
    def error(status, name, message, *details):
        return status, [{"error": {"code": status, "message": message, "status": name, "details": details}}], JSON

    @classmethod
    def over_quota(cls, period, delay):
        quota = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
        failure = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [quota]}
        retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
        return cls.error(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", failure, retry)

    def bad_key(self):
        return self.error(400, "INVALID_ARGUMENT", "Please pass a valid API key")

    def too_long(self, request):
        message = f"The input token count exceeds the maximum number of tokens allowed ({self.context})."
        return self.error(400, "INVALID_ARGUMENT", message)

    def add_usage(self, chunks, usage):
        for chunk in chunks:
            chunk["usage"] = usage


class DeepSeek(Provider):
    """It has a JSON mode but no schemas, and keeps a connection alive with blank lines or comments."""

    reasoning_field = "reasoning_content"
    NO_CREDIT = error(402, "Insufficient Balance")

    def refusal(self, request):
        kind = request.get("response_format", {}).get("type")
        if kind == "json_schema":
            return error(400, "This response_format type is unavailable now", type="invalid_request_error")
        if kind == "json_object" and "json" not in json.dumps(request["messages"]).lower():
            message = "Prompt must contain the word 'json' in some form to use 'response_format' of type 'json_object'."
            return error(400, message, type="invalid_request_error")

    def completion(self, request, **answer):
        status, body, headers = super().completion(request, **answer)
        kept_alive = b": keep-alive\n\n" + body if request.get("stream") else b"\n\n" + json.dumps(body).encode()
        return status, kept_alive, headers


class VLLM(Provider):
    """It was started with no reasoning parser, for a model that writes `thinking` before free text."""

    def __init__(self, thinking=f"{THOUGHT}\n</think>\n\n", **options):
        super().__init__(**options)
        self.thinking = thinking

    def write(self, request):
        return ("" if self.enforced_schema(request) else self.thinking) + super().write(request)


class LlamaCpp(Provider):
    reasoning_field = "reasoning_content"

    def too_long(self, request):
        used = tokens_in(request["messages"])
        message = f"request ({used} tokens) exceeds the available context size ({self.context} tokens)"
        return error(400, message, type="exceed_context_size_error", n_prompt_tokens=used, n_ctx=self.context)


class Ollama(Provider):
    """On OpenAI's route it answers a prompt that is too long, from its end. `cut_prompts` counts those."""

    fingerprint = "fp_ollama"
    reasoning_field = "reasoning"
    cut_prompts = 0

    def __call__(self, handler, body):
        if handler.path == "/api/ps":
            return 200, {"models": [{"name": "model:latest", "context_length": self.context}]}, JSON
        if handler.path != "/api/chat":
            return super().__call__(handler, body)
        request = json.loads(body)
        used = tokens_in(request["messages"])
        if used > self.context and request.get("truncate") is False:
            return 400, {"error": "the input length exceeds the context length"}, JSON
        return 200, {"done": True, "prompt_eval_count": min(used, self.context)}, JSON

    def too_long(self, request):
        self.cut_prompts += 1
        return self.completion(request | {"messages": []}, text=self.write(request))


class Ignoring(Provider):
    """A server that takes `response_format` and does nothing with it."""

    def enforced_schema(self, request):
        return None


class Strict(Provider):
    """A server that refuses the fields that it does not know."""

    def refusal(self, request):
        for name in ("response_format", "stream_options"):
            if name in request:
                return 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", name]}]}, JSON


PROVIDERS = [OpenAI, Gemini, DeepSeek, VLLM, Ollama, LlamaCpp, Ignoring, Strict]
