"""Requests that share a back end get their own text, errors and token counts."""

import asyncio
import threading

import pytest

from headway.agents.answers import Score
from headway.agents.backends.usage import counting_tokens
from headway.core.errors import HeadwayError
from support.asking import PROMPTS, ask

SHORT = {"max_tokens": 12, "temperature": 0}


@pytest.fixture(params=["local", "endpoint"])
def model(request, tiny, endpoint):
    return tiny("qwen2") if request.param == "local" else endpoint.model


def test_a_failing_listener_fails_its_own_request_alone(model):
    def hang_up(_):
        raise BrokenPipeError

    async def work(backend):
        alone = await backend.text(PROMPTS[1])
        both = backend.text(PROMPTS[0], on_text=hang_up), backend.text(PROMPTS[1])
        return alone, await asyncio.gather(*both, return_exceptions=True)

    alone, (failure, text) = ask(model, work, **SHORT)
    assert isinstance(failure, BrokenPipeError) and text == alone


def test_other_requests_end_while_many_listeners_are_stuck(model):
    stuck = threading.Semaphore(0)
    release = threading.Event()
    heard = [[] for _ in range(40)]  # This is more than an event loop's own pool has threads.

    def listener_for(pieces):
        def listen(piece):
            stuck.release()
            assert release.wait(60)
            pieces.append(piece)

        return listen

    async def work(backend):
        slow = asyncio.gather(*(backend.text(PROMPTS[0], on_text=listener_for(pieces)) for pieces in heard))
        for _ in heard:
            assert await asyncio.to_thread(stuck.acquire, timeout=60)
        pieces = []
        assert await backend.text(PROMPTS[1], on_text=pieces.append) == "".join(pieces)
        assert not any(heard)
        release.set()
        return await slow

    assert ask(model, work, **SHORT) == ["".join(pieces) for pieces in heard]


def test_a_listener_may_be_a_coroutine_function(model):
    async def work(backend):
        queue = asyncio.Queue()
        text = await backend.text(PROMPTS[0], on_text=queue.put)
        return text, [queue.get_nowait() for _ in range(queue.qsize())]

    text, pieces = ask(model, work, **SHORT)
    assert len(pieces) > 1 and "".join(pieces) == text


def test_a_request_that_breaks_a_pass_fails_alone(tiny):
    async def work(backend):
        alone = await backend.text(PROMPTS[0])
        cache = backend.new_cache()
        reader = backend.decoder.reader
        read = reader.logits

        def out_of_memory(leaves):
            logits = read(leaves)
            if any(tree is cache.tree for tree, _ in leaves):
                raise MemoryError
            return logits

        reader.logits = out_of_memory
        both = backend.text(PROMPTS[1], cache), backend.text(PROMPTS[0])
        return alone, await asyncio.gather(*both, return_exceptions=True)

    alone, (failure, text) = ask(tiny("qwen2"), work, **SHORT)
    assert isinstance(failure, MemoryError) and text == alone


def test_a_closed_model_refuses_requests(model):
    async def work(backend):
        await backend.close()
        for request in (backend.text(PROMPTS[0]), backend.structured(PROMPTS[0], Score)):
            with pytest.raises(HeadwayError, match="has been closed"):
                await request

    ask(model, work)


def test_concurrent_turns_each_count_the_tokens_that_they_use_alone(model):
    async def work(backend):
        async def turn(steps):
            with counting_tokens() as tokens:
                await asyncio.gather(*(backend.structured(prompt, Score) for prompt in PROMPTS[:steps]))
                before_the_reply = tokens.copy()
                await backend.text(PROMPTS[steps], on_text=len)
            assert all(tokens[kind] > before_the_reply[kind] for kind in ("prompt", "completion"))
            return tokens

        with counting_tokens() as total:
            together = await asyncio.gather(turn(1), turn(2))
        assert total == together[0] + together[1] == backend.tokens
        assert together == [await turn(1), await turn(2)] and together[0] != together[1]

    ask(model, work, **SHORT)
