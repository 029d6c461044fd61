"""Logs with tool use, reasoning and a system prompt of their own, through the commands that take them."""

import asyncio
import json
import shutil

import pytest
import torch

from headway.agents.backend import BackendOptions, Backends
from headway.apps.assistant import Assistant
from headway.apps.serving.turns import Question
from headway.datamodules.schema import Message
from headway.datamodules.text.prompts import Prompt
from headway.models.families.base import DialogueModule
from headway.models.families.planner import PlannerModule
from headway.models.loading.trained_task import TASK_FILES, TASK_NOTES
from headway.models.scoring import load_scorer
from headway.train.publish.export import export
from support.chats import SYSTEM, TOOLS, answered, calling, result, said, tool_chat
from support.commands import headway, read_jsonl, summary, write_jsonl, write_splits

OWN_PROMPT = f"<|im_start|>system\n{SYSTEM['content']}<|im_end|>"


@pytest.fixture(scope="module")
def bare(arguments, tmp_path_factory):
    """Gives the arguments for tuning on bare replies, each of which has reasoning."""
    messages = tool_chat(1)
    for index in (4, 6):
        messages[index]["reasoning"] = "Be brief."
    data = write_splits(tmp_path_factory.mktemp("chats"), [{"messages": messages}] * 2, [{"messages": messages}])
    more = ["--data.path", data, "--data.plans=false", "--data.batch_size=1"]
    return lambda output, *rest: arguments("planner", output, *more, *rest, architecture="qwen3")


@pytest.fixture(scope="module")
def tuned(bare, tmp_path_factory):
    run = tmp_path_factory.mktemp("tuned") / "run"
    headway("train", *bare(run))
    return run


def asked(model, tiny, *messages):
    """The texts that the model is given to continue, in one turn of a served dialogue."""
    options = BackendOptions(temperature=0, max_tokens=2)
    prompts = []
    with Assistant(agent=model, embedder=str(tiny("roberta")), task="persuasion", options=options) as assistant:
        backend = assistant.backends[str(model)]
        search = backend._search
        backend._search = lambda cache, tokens, *rest: prompts.append(tokens) or search(cache, tokens, *rest)
        assistant.submit(assistant.answer(Question([*messages, said("Hello.")], None))).result()
    return [backend.renderer.decode(prompt) for prompt in prompts]


def test_a_tuned_model_is_asked_with_its_own_prompt_and_thinks_first(tuned, tiny, tmp_path):
    assert {"call_loss", "reply_loss"} <= summary(tuned)["validation"].keys()
    headway("export", tuned, "--to", tmp_path / "export")
    thinking, replying = asked(tmp_path / "export", tiny)
    assert thinking == f"{OWN_PROMPT}\n<|im_start|>user\nHello.<|im_end|>\n<|im_start|>assistant\n<think>\n"
    assert replying.startswith(thinking) and replying.endswith("\n</think>\n\n")
    other = asked(tuned, tiny, {"role": "system", "content": "Other."})[0]
    assert other.startswith("<|im_start|>system\nOther.<|im_end|>")


def test_a_thought_ends_at_its_closing_token_and_is_never_streamed(tuned):
    backend = Backends(BackendOptions(max_tokens=4))[str(tuned)]
    prompt = Prompt("reply", "Help.", [Message(role="user", content="Hello.")], acts={})

    async def answer():
        cache, pieces = backend.new_cache(), []
        reply = await backend.text(prompt, cache, pieces.append)
        assert "".join(pieces) == reply
        return cache.searches[0].tokens

    whole = asyncio.run(answer())
    backend._end_of_thought = whole[2]  # A random model would hardly close its thought by itself.
    assert len(whole) == 16 and asyncio.run(answer()) == whole[:3]


def test_what_is_pushed_does_not_hold_the_system_prompt(tuned, tmp_path):
    export(tuned, tmp_path / "pushed", name="someone/model")
    assert not any(b"Plumtree" in file.read_bytes() for file in (tmp_path / "pushed").iterdir())
    assert "replace SYSTEM_PROMPT" in (tmp_path / "pushed/README.md").read_text()


def test_a_model_of_version_1_still_has_its_goal_before_the_system_prompt(tuned, tiny, tmp_path):
    model = shutil.copytree(tuned / "model", tmp_path / "model", ignore=shutil.ignore_patterns(*TASK_FILES))
    notes = json.loads((model / "headway.json").read_text())
    notes = {key: value for key, value in notes.items() if key not in ("chat_format", *TASK_NOTES)}
    (model / "headway.json").write_text(json.dumps(notes | {"format_version": 1}))
    (prompt,) = asked(model, tiny, SYSTEM)
    assert prompt.startswith("<|im_start|>system\nYour goal") and f"language.\n\n{SYSTEM['content']}<" in prompt


def test_a_checkpoint_of_version_1_goes_on_with_the_prompts_that_it_began_with(bare, tuned, tmp_path, monkeypatch):
    def fail_at_the_second_step(module, *_):
        if module.global_step:
            raise torch.OutOfMemoryError

    words = bare(tmp_path, "--checkpoint.every_steps=1")
    with monkeypatch.context() as patch, pytest.raises((SystemExit, torch.OutOfMemoryError)):
        patch.setattr(PlannerModule, "on_save_checkpoint", DialogueModule.on_save_checkpoint)
        patch.setattr(PlannerModule, "on_before_backward", fail_at_the_second_step)
        headway("train", *words)
    headway("train", *words)
    notes = json.loads((tmp_path / "model/headway.json").read_text())
    assert not (notes["chat_format"]["own_prompt_alone"] or notes["has_system_prompt"])
    assert summary(tmp_path)["train_tokens"] > summary(tuned)["train_tokens"]


def test_preview_marks_the_call_and_its_dump_can_be_replaced(bare, tmp_path):
    for _ in range(2):
        shown = headway("preview", *bare("unused"), "--dump", tmp_path / "dump")
    assert OWN_PROMPT in shown and "[[<tool_call>" in shown and "Your goal" not in shown
    first, second, *_ = read_jsonl(tmp_path / "dump")
    assert first["completion"] == [calling(0)] and second["completion"][0]["reasoning_content"] == "Be brief."
    assert [record["chat_template_kwargs"]["enable_thinking"] for record in (first, second)] == [False, True]


@pytest.mark.parametrize("name", ["best", "unsupervised", "regressor"])
def test_tool_use_leaves_a_curve_as_it_was(frozen, runs, name):
    scorer = load_scorer(runs("progression") if name == "regressor" else frozen(name))
    messages = [calling(0), result(0), said("Where is it?"), calling(1), result(1), answered("Soon.")]
    history = [Message.model_validate(message) for message in messages]
    curve, spoken, unspoken = scorer.curves([history, history[2::3], history[:2]])
    assert curve == pytest.approx([*unspoken, *[spoken[0]] * 3, spoken[1]], abs=1e-5)
    assert scorer.final_values([history[:5]]) == pytest.approx(spoken[:1], abs=1e-5)


def test_annotating_cleaning_and_reviewing_keep_tool_use_and_never_show_it(endpoint, tiny, tmp_path):
    messages = tool_chat(2)
    messages[-3] |= {"reasoning": "SECRET", "weight": 0}
    logs = write_jsonl(tmp_path / "logs", [{"messages": messages, "tools": TOOLS}])
    headway("annotate", logs, "--agent", endpoint.model, "--embedder", tiny("roberta"), "--out", tmp_path / "planned")
    headway("clean", tmp_path / "planned", "--model", endpoint.model, "--out", tmp_path / "clean")
    (cleaned,) = read_jsonl(tmp_path / "clean")
    assert cleaned["tools"] == TOOLS and cleaned["messages"][:5] == messages[:5]
    assert cleaned["messages"][5].items() > messages[5].items()
    headway("review", tmp_path / "planned", "--sheet", tmp_path / "sheet.csv")
    headway("review", tmp_path / "planned", "--sheet", tmp_path / "sheet.csv", "--out", tmp_path / "reviewed")
    assert read_jsonl(tmp_path / "reviewed") == read_jsonl(tmp_path / "planned")
    shown = json.dumps(endpoint.requests) + (tmp_path / "sheet.csv").read_text()
    assert "In two days." in shown and not any(text in shown for text in ("eta_days", "item0", "SECRET"))
    spoken = write_jsonl(tmp_path / "spoken", [{"messages": messages[:2] + messages[5:]}])
    assert headway("stats", logs) == headway("stats", spoken)
