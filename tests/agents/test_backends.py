import asyncio
import json
import signal
import sys
import threading
import time

import pytest
import torch
import transformers

from headway.agents.answers import Update, plan_shape
from headway.agents.backends.base import Request
from headway.datamodules.text.prompts import ACT_MEANINGS, as_json
from support.asking import PROMPTS, ask
from support.commands import chat, headway, read_jsonl, refusal, start, write_jsonl


@pytest.mark.parametrize("architecture", ["smollm2", "qwen2", "llama"])
def test_a_random_model_gives_valid_answers_spelled_as_in_training(tiny, architecture):
    async def work(backend):
        shapes = [plan_shape(tuple(ACT_MEANINGS)), plan_shape(("greet",)), Update]
        asks = (
            backend.complete(Request(p, None, s.model_json_schema()), str) for p, s in zip(PROMPTS, shapes, strict=True)
        )
        return zip(shapes, await asyncio.gather(*asks), strict=True)

    for shape, text in ask(tiny(architecture), work):
        assert as_json(shape.model_validate_json(text).model_dump()) == text


def test_requests_share_passes_and_equal_generate_one_by_one(tiny, monkeypatch):
    monkeypatch.setattr("headway.models.decoding.tree_decoder._FREE_ROWS", 0)  # a right guess would save a pass
    passes = []

    async def work(backend):
        backend.decoder.network.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
        return await asyncio.gather(*(backend.text(prompt) for prompt in PROMPTS)), backend

    texts, backend = ask(tiny("qwen2"), work, temperature=0, max_tokens=8)
    stock, tokenizer = transformers.AutoModelForCausalLM.from_pretrained(tiny("qwen2")), backend.renderer.tokenizer
    vocabulary = backend.decoder.vocabulary
    banned = {"suppress_tokens": vocabulary.never.tolist(), "begin_suppress_tokens": vocabulary.not_first.tolist()}
    for prompt, text in zip(PROMPTS, texts, strict=True):
        inputs = tokenizer.apply_chat_template(prompt.chat(), add_generation_prompt=True, return_tensors="pt")
        output = stock.generate(**inputs, do_sample=False, max_new_tokens=8, **banned)[
            0, inputs["input_ids"].shape[1] :
        ]
        assert text and tokenizer.decode(output).strip().startswith(text)
    assert len(passes) == 8 and backend.tokens["completion"] == 24


def test_a_streamed_text_comes_in_pieces_and_is_the_same_text(tiny):
    pieces = []

    async def work(backend):
        return await backend.text(PROMPTS[2]), await backend.text(PROMPTS[2], on_text=pieces.append)

    whole, streamed = ask(tiny("qwen2"), work, max_tokens=40)
    assert len(pieces) > 10 and "".join(pieces) == streamed and streamed.startswith(whole)


def test_a_dataset_is_not_added_to_once_its_input_has_lost_a_dialogue(endpoint, tiny, tmp_path):
    words = ["annotate", tmp_path / "in.jsonl", "--agent", endpoint.model, "--embedder", tiny("roberta")]
    words += ["--out", tmp_path / "out.jsonl"]
    write_jsonl(tmp_path / "in.jsonl", [chat("Hello.", "Hi."), chat("A secret.", "I see.")])
    headway(*words)
    write_jsonl(tmp_path / "in.jsonl", [chat("Hello.", "Hi."), chat("Nothing.", "I see.")])
    assert "does not ask for" in refusal(*words) and len(read_jsonl(tmp_path / "out.jsonl")) == 2


def test_likelihoods_equal_a_plain_pass_over_each_whole_answer(tiny):
    answers = ["1", "10", "7"]
    found = ask(tiny("qwen2"), lambda backend: backend.likelihoods(PROMPTS, answers))
    stock = transformers.AutoModelForCausalLM.from_pretrained(tiny("qwen2"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("qwen2"))
    for prompt, row in zip(PROMPTS, found, strict=True):
        given = tokenizer.apply_chat_template(prompt.chat(), add_generation_prompt=True)["input_ids"]
        for answer, value in zip(answers, row, strict=True):
            target = tokenizer.encode(answer + tokenizer.eos_token)
            steps = stock(torch.tensor([given + target])).logits[0, len(given) - 1 : -1].log_softmax(-1)
            assert value == pytest.approx(steps[range(len(target)), target].sum().item(), abs=1e-4)


def test_an_endpoint_gets_a_bounded_number_of_requests_at_once(endpoint):
    gate, open_now, most = threading.Barrier(3, timeout=30), [], []

    def script(*_):
        open_now.append(1)
        gate.wait()
        most.append(len(open_now))
        time.sleep(0.05)
        open_now.pop()

    endpoint.script = script
    ask(endpoint.model, lambda backend: asyncio.gather(*(backend.text(PROMPTS[0]) for _ in range(12))), concurrency=3)
    assert max(most) == 3


def simulation(endpoint, cards, out):
    task = out.with_name("task.yaml")
    task.write_text("extends: support\nsafety: false")
    models = ["--agent", endpoint.model, "--user", endpoint.model, "--without", "retriever", "--task", task]
    return ["simulate", *models, "--cards", cards, "--out", out, "--turns=2", "--retries=0"]


def test_a_key_goes_to_its_own_endpoint_and_into_no_message_or_file(endpoint, cards, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    monkeypatch.setenv("HEADWAY_API_KEY", "sk-secret")
    headway(*simulation(endpoint, cards, tmp_path / "a.jsonl"))
    endpoint.script = lambda *_: (401, {"error": "bad key sk-secret"})
    message = refusal(*simulation(endpoint, cards, tmp_path / "b.jsonl"))
    written = "".join(file.read_text() for file in tmp_path.iterdir()) + message + capsys.readouterr().err
    assert endpoint.keys == {"Bearer sk-secret"} and "HEADWAY_API_KEY" in message and "sk-secret" not in written
    assert "no password" in refusal(*simulation(endpoint, cards, tmp_path / "c"), "--user=m@http://me:pw@127.0.0.1/v1")


def test_a_killed_job_resumes_with_no_dialogue_lost_or_doubled(endpoint, cards, tmp_path):
    headway(*simulation(endpoint, cards, tmp_path / "whole.jsonl"))
    words, reached = [*simulation(endpoint, cards, tmp_path / "out.jsonl"), "--concurrency=1"], threading.Event()
    endpoint.script = lambda request, _: (reached.set() or time.sleep(2)) if "\\u6700" in request["text"] else None
    process = start(sys.executable, "-m", "headway.cli", *words)
    assert reached.wait(120)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    with (tmp_path / "out.jsonl").open("a") as file:
        file.write('{"id": "12", "messa')
    endpoint.script = lambda request, _: (500, b"") if "My cat" in request["text"] else None
    assert "1 failed" in refusal(*words) and len(read_jsonl(tmp_path / "out.jsonl")) == 3
    endpoint.script = lambda *_: None
    found = json.loads(headway(*words))
    assert (found["dialogues"], found["new"], found["prompt_tokens"]) == (4, 1, 10 * 2 * 5)
    assert read_jsonl(tmp_path / "out.jsonl") == sorted(read_jsonl(tmp_path / "whole.jsonl"), key=lambda d: d["id"])
    assert "turns: was 2, now 3" in refusal(*words, "--turns=3")
    assert "did not write it" in refusal(*words, "--out", tmp_path / "task.yaml")
