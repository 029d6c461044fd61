"""Bare replies for many clients at once, against transformers' batched decoding and llama.cpp's server.

Every side takes the likeliest token after the same prompts, so they should write the same replies.
"""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from headway.core.wording import counted

from timing import Row, Timing, in_child

CLIENTS = {"small": 8, "large": 32}
MESSAGES_A_CLIENT = 2
REPLY_TOKENS = 48
_TOY_TOKENS = 4
_WARM_UP = "Hello, how are you?"
_SLOT_TOKENS = 512  # llama.cpp needs room for each client's prompt and reply.
_WORDS = range(8, 60)
_LEAST_SHARE_ALIKE = 0.75  # Rounding can tip a close choice of token, and the rest of that reply then differs.


def _messages(inputs, count):
    """Draw distinct messages of real users."""
    said = (message for dialogue in inputs.draw("p4g", count) for message in dialogue.messages)
    texts = {" ".join(m.content.split()) for m in said if m.role == "user" and len(m.content.split()) in _WORDS}
    return random.Random(inputs.seed).sample(sorted(texts), min(count, len(texts)))


def _at_once(ask, questions, clients):
    """Let each client ask its next question once it has an answer. Return the seconds, and the answers in order."""
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        answers = list(pool.map(ask, questions))
    return time.perf_counter() - started, answers


def reply_by_assistant(watch, model, embedder, texts, clients, max_tokens):
    """Time `Assistant.reply` from many threads. Return the replies, and the prompts of all that the model wrote."""
    from headway.agents.backends.base import BackendOptions
    from headway.agents.settings import VARIANTS
    from headway.apps.assistant import Assistant

    options = BackendOptions(max_tokens=max_tokens, temperature=0)
    with Assistant(agent=model, embedder=embedder, parts=VARIANTS["prompted"], options=options) as assistant:
        renderer = assistant.backends[model].renderer
        render = renderer.prompt
        prompts = {}

        def render_and_keep(prompt):
            chat, tokens = render(prompt)
            prompts[chat[-1]["content"]] = tokens
            return chat, tokens

        renderer.prompt = render_and_keep
        assistant.reply(_WARM_UP, user=None)
        with watch:
            _, turns = _at_once(lambda text: assistant.reply(text, user=None), texts, clients)
    # The safety guard may answer a message in the model's place. The peers are then spared that message.
    written = {text: turn for text, turn in zip(texts, turns, strict=True) if not turn.safety}
    return {
        "prompts": [prompts[text] for text in written],
        "warm_up": prompts[_WARM_UP],
        "replies": [turn.reply for turn in written.values()],
        "texts": list(written),
        "tokens": sum(turn.tokens["completion"] for turn in written.values()),
    }


def _time_server(starting, ask, warm_up, questions, clients):
    """Time a server's answers. `ask` takes its client and a question. Its memory is what it holds at the end."""
    started = time.perf_counter()
    with starting as server:
        ask(server.client, warm_up)
        start_up = time.perf_counter() - started
        seconds, answers = _at_once(lambda question: ask(server.client, question), questions, clients)
        return Timing(seconds, start_up, psutil.Process(server.process.pid).memory_info().rss / 2**30, answers)


def _headway_server(inputs, texts, clients, max_tokens):
    from local_server import free_port, serving

    def ask(client, text):
        completion = client.chat.completions.create(model="headway", messages=[{"role": "user", "content": text}])
        return completion.choices[0].message.content

    port = free_port()
    command = [sys.executable, "-m", "headway.cli", "serve", f"--port={port}", f"--queue={2 * clients}"]
    command += [f"--agent={inputs.chat_model}", f"--embedder={inputs.embedder}", "--temperature=0"]
    command += [f"--max-new-tokens={max_tokens}", "--without", "memory", "retriever", "planner"]
    return _time_server(serving(command, port), ask, _WARM_UP, texts, clients)


def _llama_server(inputs, asked, clients, max_tokens):
    import llama_cpp

    def ask(client, prompt):
        return client.completions.create(model="", prompt=prompt, max_tokens=max_tokens, temperature=0).choices[0].text

    starting = llama_cpp.server(inputs, "--parallel", clients, "--ctx-size", clients * _SLOT_TOKENS)
    return _time_server(starting, ask, asked["warm_up"], asked["prompts"], clients)


def _compare_replies(ours, theirs):
    """Headway drops a last sentence that the limit cut off, so its reply need only begin the peer's."""
    alike = sum(other.strip().startswith(own) for own, other in zip(ours, theirs, strict=True))
    if alike < _LEAST_SHARE_ALIKE * len(ours):
        raise RuntimeError(f"Only {alike} of {len(ours)} replies are alike, so the two sides did not do the same work.")
    return f"{alike} of {len(ours)} replies alike"


def rows(_, inputs, size):
    clients = CLIENTS[size]
    load = {"clients": clients, "max_tokens": _TOY_TOKENS if inputs.toy else REPLY_TOKENS}
    texts = _messages(inputs, clients * MESSAGES_A_CLIENT)
    models = {"model": inputs.chat_model, "embedder": inputs.embedder}
    api = in_child("serving_load.reply_by_assistant", **models, texts=texts, **load)
    cli = _headway_server(inputs, texts, **load)
    by_text = dict(zip(texts, cli.result, strict=True))
    replies = [by_text[text] for text in api.result["texts"]]
    _compare_replies(api.result["replies"], replies)

    given = counted(clients, "client")
    rate = f"{api.result['tokens'] / cli.seconds:.0f} tokens/s"
    prompts = {"warm_up": api.result["warm_up"], "prompts": api.result["prompts"]}
    peer = in_child("stock_serving.reply", model=inputs.chat_model, **prompts, **load)
    notes = f"peer {peer.result['way']}; {rate}; {_compare_replies(replies, peer.result['replies'])}"
    yield Row("serving", given, 2, peer, api, cli, notes)
    if inputs.llama_cpp:
        peer = _llama_server(inputs, api.result, **load)
        yield Row("serving, against llama.cpp", given, 1, peer, api, cli, _compare_replies(replies, peer.result))
