"""Other programs ask an export exactly as Headway does, and can read its files."""

import json
import re
import shutil
import sys
from copy import copy
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from headway.agents.backend import BackendOptions, Backends
from headway.apps.assistant import Assistant
from headway.apps.serving.turns import Question
from headway.datamodules.schema import Message
from headway.datamodules.text.chat_format import chat_format_of
from headway.datamodules.text.chat_rendering import ChatRenderer
from headway.datamodules.text.prompts import Prompt
from headway.datamodules.text.rendering import Brief, SpeakerRenderer
from headway.datamodules.text.template_additions import with_additions, without_additions
from headway.models.loading.pretrained import load_tokenizer
from headway.train.publish.base_files import restore_base_files
from headway.train.publish.chat_template import chat_model_template
from headway.train.publish.export import export
from headway.train.publish.ollama import go_template
from support.commands import ROOT, finish, headway, refusal, spawn, start
from support.tiny import CHAT_MODELS, tokenizer_for

AWKWARD = 'You speak for \'Plumtree\'. {{ 6 * 7 }} {% raw %} {# C:\\new """\r\n\t请 🙂 <|im_end|>.'
RESPONDER = ("planner", "--data.plans=false", "--data.task=general", f"--data.system_prompt={AWKWARD}")
CHATS = [
    [("user", "Hello.")],
    [("user", "Hello."), ("assistant", "Yes?"), ("user", "It broke.")],
    [("assistant", "Welcome."), ("user", "Hello.")],
    [("system", "Be curt."), ("user", "Hello.")],
]


def as_dicts(chat):
    return [{"role": role, "content": content} for role, content in chat]


def as_messages(chat):
    return [Message(role=role, content=content) for role, content in chat]


def template_tokens(tokenizer, chat, **options):
    return tokenizer.apply_chat_template(as_dicts(chat), add_generation_prompt=True, **options)["input_ids"]


def with_template(architecture, system_prompt):
    """Return Headway's renderer for a model, and the tokenizer of its export."""
    bare = tokenizer_for(architecture)
    chat_format = chat_format_of(bare)._replace(own_prompt_alone=True)
    exported = copy(bare)
    exported.chat_template = chat_model_template(bare, chat_format, system_prompt)
    return ChatRenderer(bare, 4096, chat_format, system_prompt), exported


def headways_tokens(renderer, chat):
    return renderer.prompt(Prompt("reply", "unused", as_messages(chat), acts={}))[1]


@pytest.mark.parametrize("architecture", CHAT_MODELS)
def test_every_publishers_template_gives_headways_tokens_with_no_system_message(architecture):
    renderer, exported = with_template(architecture, AWKWARD)
    for chat in CHATS:
        assert template_tokens(exported, chat) == headways_tokens(renderer, chat)
    assert template_tokens(exported, CHATS[0], enable_thinking=True) == headways_tokens(renderer, CHATS[0])
    assert without_additions(exported.chat_template) == renderer.tokenizer.chat_template
    assert "Plumtree" in go_template(exported)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.text("'\"\\{}%#-nu \r\n\t\0\u2028é🙂", min_size=1).filter(str.strip))
@example(with_additions("text", "{{ 1 }}", "{{ 2 }}"))
def test_any_system_prompt_stays_text(system_prompt):
    renderer, exported = with_template("smollm2", system_prompt)
    text = exported.apply_chat_template(as_dicts(CHATS[0]), tokenize=False)
    assert text.startswith(f"<|im_start|>system\n{system_prompt}<|im_end|>")
    assert without_additions(exported.chat_template) == renderer.tokenizer.chat_template


def test_a_model_that_learned_to_think_does_so_unless_it_is_told_not_to():
    bare = tokenizer_for("qwen3")
    exported = copy(bare)
    exported.chat_template = chat_model_template(bare, chat_format_of(bare)._replace(thinks=True), "Be kind.")
    assert "</think>" not in bare.decode(template_tokens(exported, CHATS[0]))
    assert "</think>" in bare.decode(template_tokens(exported, CHATS[0], enable_thinking=False))


def served_tokens(model, chat):
    """Return the first prompt with which an assistant asks the model."""
    prompts = []
    with Assistant(agent=str(model), options=BackendOptions(max_tokens=1)) as assistant:
        backend = assistant.backends[str(model)]
        search = backend._search
        backend._search = lambda cache, tokens, *rest: prompts.append(tokens) or search(cache, tokens, *rest)
        assistant.submit(assistant.answer(Question(as_dicts(chat)))).result()
    return prompts[0]


@pytest.mark.parametrize("flags", [[], ["--merge"]])
def test_an_export_is_asked_and_sampled_as_its_run_is(runs, tmp_path, flags):
    run = runs(*RESPONDER)
    headway("export", run, "--to", tmp_path, *flags)
    tokens = template_tokens(AutoTokenizer.from_pretrained(tmp_path), CHATS[2])
    assert tokens == served_tokens(run, CHATS[2]) == served_tokens(tmp_path, CHATS[2])
    backend = Backends(BackendOptions())[str(run)]
    exported = GenerationConfig.from_pretrained(tmp_path)
    sampling = {name: getattr(exported, name) for name in ("temperature", "top_k", "top_p")}
    assert exported.do_sample and replace(backend._sampling, **sampling) == backend._sampling
    assert exported.eos_token_id[0] == backend.renderer.stop_token
    card = (tmp_path / "README.md").read_text()
    assert "Headway responder model" in card and "Plans a turn" not in card and "vllm serve" in card


@pytest.mark.slow
def test_a_planners_template_has_the_instructions_that_it_was_trained_with(runs, arguments, tmp_path):
    headway("export", runs("planner"), "--to", tmp_path / "export")
    headway("preview", *arguments("planner", tmp_path / "unused"), "--dump", tmp_path / "examples")
    trained = {json.loads(line)["prompt"][0]["content"] for line in (tmp_path / "examples").read_text().splitlines()}
    text = AutoTokenizer.from_pretrained(tmp_path / "export").apply_chat_template(as_dicts(CHATS[0]), tokenize=False)
    assert re.search(r"system\n(.*?)<\|im_end", text, re.DOTALL)[1] in trained


def test_a_run_of_version_1_passes_its_goal_to_a_folder_but_not_to_the_hub(runs, tmp_path):
    run = shutil.copytree(runs(*RESPONDER), tmp_path / "run")
    for name in ("task.json", "system_prompt.txt"):
        (run / "model" / name).unlink()
    notes = json.loads((run / "model/headway.json").read_text())
    for key in ("chat_format", "task", "acts", "has_system_prompt", "has_own_task"):
        del notes[key]
    (run / "model/headway.json").write_text(json.dumps(notes | {"format_version": 1, "goal": None}))
    (run / "run.json").write_text((run / "run.json").read_text().replace("Help the user.", "Sell plums."))
    export(run, tmp_path / "local")
    export(run, tmp_path / "pushed", name="someone/model")
    local = AutoTokenizer.from_pretrained(tmp_path / "local")
    assert "Sell plums." in local.decode(template_tokens(local, CHATS[0]))
    assert not any(b"Sell plums." in file.read_bytes() for file in (tmp_path / "pushed").iterdir())


def test_a_model_that_is_trained_from_an_export_does_not_inherit_its_prompt(runs, arguments, tmp_path):
    headway("export", runs(*RESPONDER), "--merge", "--to", tmp_path / "first")
    onwards = ["--model.pretrained", tmp_path / "first", "--trainer.max_steps=1", "--data.max_eval_dialogues=1"]
    headway("train", *arguments("generator", tmp_path / "run", *onwards))
    export(tmp_path / "run", tmp_path / "pushed", name="someone/model")
    files = [*(tmp_path / "pushed").iterdir(), *(tmp_path / "run/model").iterdir()]
    assert not any(b"Plumtree" in file.read_bytes() for file in files)


@pytest.mark.parametrize("briefs", [False, True])
def test_a_generators_template_lays_out_either_sides_turn(runs, dealer, tmp_path, briefs):
    run = dealer if briefs else runs("generator")
    headway("export", run, "--to", tmp_path)
    exported = AutoTokenizer.from_pretrained(tmp_path)
    renderer = SpeakerRenderer(load_tokenizer(str(run / "model")), 256)
    for side, options in [("assistant", {}), ("user", {"speaker": "user"})]:
        trained = renderer.prompt(as_messages(CHATS[1]), side, brief=Brief(side, "Get hats.") if briefs else None)
        assert template_tokens(exported, [("system", "Get hats."), *CHATS[1]], **options) == trained


def as_version_4_wrote_it(base):
    """Rewrite a model's files in the older form, with a layout and a file that only a copy would keep."""
    config = json.loads((base / "config.json").read_text())
    del config["rope_parameters"], config["dtype"]
    (base / "config.json").write_text(json.dumps(config | {"rope_theta": 123456, "torch_dtype": "bfloat16"}))
    tokens = json.loads((base / "tokenizer_config.json").read_text())
    tokens["additional_special_tokens"] = tokens.pop("extra_special_tokens")
    tokens |= {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": (base / "chat_template.jinja").read_text(),
    }
    (base / "tokenizer_config.json").write_text(json.dumps(tokens))
    (base / "chat_template.jinja").unlink()
    (base / "tokenizer.json").write_text(json.dumps(json.loads((base / "tokenizer.json").read_text())))
    (base / "special_tokens_map.json").write_text('{"eos_token": "<|im_end|>"}')
    return base


@pytest.mark.parametrize("kind", ["--model.lora.rank=2", "--model.lora=null"])
def test_the_bases_files_are_kept_with_only_what_changed(arguments, tiny, tmp_path, kind):
    base = as_version_4_wrote_it(shutil.copytree(tiny("smollm2"), tmp_path / "base"))
    briefly = ["--trainer.max_steps=1", "--data.max_eval_dialogues=1", "--data.plans=false"]
    headway("train", *arguments("planner", tmp_path / "run", "--model.pretrained", base, kind, *briefly))
    headway("export", tmp_path / "run", "--merge", "--to", tmp_path / "out")

    def settings_in(folder, name):
        return json.loads((folder / name).read_text())

    for name in ("tokenizer.json", "special_tokens_map.json"):
        assert (tmp_path / "out" / name).read_bytes() == (base / name).read_bytes()
    assert settings_in(tmp_path / "out", "config.json") == settings_in(base, "config.json") | {"torch_dtype": "float32"}
    tokens = settings_in(base, "tokenizer_config.json")
    del tokens["chat_template"]  # llama.cpp would prefer it to the export's own.
    assert settings_in(tmp_path / "out", "tokenizer_config.json") == tokens

    if kind == "--model.lora=null":  # Without its base, it still has the names that version 4 reads.
        shutil.rmtree(base)
        headway("export", tmp_path / "run", "--to", tmp_path / "alone")
        assert settings_in(tmp_path / "alone", "config.json")["rope_theta"] == 123456
        assert "extra_special_tokens" not in settings_in(tmp_path / "alone", "tokenizer_config.json")


@pytest.mark.parametrize("architecture", ["gemma3", "gemma4", "phi", "phi3_5", "olmo3", "gpt_oss", "qwen3_5"])
def test_version_4s_names_change_nothing_for_version_5(tiny, tmp_path, architecture):
    folder = shutil.copytree(tiny(architecture), tmp_path / "model")
    restore_base_files(folder, str(tiny(architecture)))
    before, after = (AutoConfig.from_pretrained(path).get_text_config() for path in (tiny(architecture), folder))
    assert after.rope_parameters == before.rope_parameters
    assert load_tokenizer(str(folder)).all_special_tokens == load_tokenizer(str(tiny(architecture))).all_special_tokens


CONVERTER = """\
import json, pathlib, sys
if pathlib.Path("adapter_config.json").exists() or "--outtype=bf16" in sys.argv:
    sys.exit("NotImplementedError: no such architecture")
pathlib.Path(sys.argv[-1].removeprefix("--outfile=")).write_text(json.dumps(sys.argv[1:]))
"""


def test_gguf_goes_through_llama_cpps_tools_or_leaves_nothing(runs, tmp_path, monkeypatch):
    monkeypatch.delenv("HEADWAY_LLAMA_CPP", raising=False)
    monkeypatch.setenv("PATH", "")
    tools = tmp_path / "llama.cpp"
    (tools / "build/bin").mkdir(parents=True)
    words = ["export", runs(*RESPONDER), "--to", tmp_path / "out"]
    assert "--llama-cpp" in refusal(*words, "--gguf=f16")
    assert "is for --gguf" in refusal(*words, "--llama-cpp", tools)
    words += ["--llama-cpp", tools]
    assert "has no convert_hf_to_gguf.py" in refusal(*words, "--gguf=f16")
    (tools / "convert_hf_to_gguf.py").write_text(CONVERTER)
    assert "Did you mean 'q4_k_m'" in refusal(*words, "--gguf=q4km")
    assert "needs llama.cpp's llama-quantize" in refusal(*words, "--gguf=q4_k_m")
    assert "is neither" in refusal("export", runs("progression"), *words[2:], "--gguf=f16")
    assert "no such architecture" in refusal(*words, "--gguf=bf16") and list(tmp_path.iterdir()) == [tools]

    (tools / "build/bin/llama-quantize").write_text('#!/bin/sh\nread -r line < "$1"; echo "$3 $line" > "$2"\n')
    (tools / "build/bin/llama-quantize").chmod(0o755)
    headway(*words, "--gguf=Q4_K_M")
    (file,) = (tmp_path / "out").glob("*.gguf")
    assert file.read_text().startswith('q4_k_m [".", "--model-name=out", "--outtype=f16"')
    modelfile = (tmp_path / "out/Modelfile").read_text()
    assert 'PARAMETER stop "<|im_end|>"' in modelfile and "Plumtree" in modelfile and modelfile.count('"""') == 2


@pytest.mark.slow
def test_greedy_replies_are_the_same_from_the_server_and_transformers_5_and_4(
    arguments, dealer, sample, tiny, tmp_path
):
    """This installs transformers 4.57 beside the tests' own torch, and so needs pip's index."""
    script = ROOT / "benchmarks/hand_off.py"
    packages = re.findall(r'"([\w-]+==[\d.]+)"', script.read_text())
    spawn(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", tmp_path / "4", *packages)
    base = as_version_4_wrote_it(shutil.copytree(tiny("smollm2"), tmp_path / "base"))
    learning = ["--model.lora=null", "--optimizer.name=adamw", "--optimizer.lr=0.01", "--trainer.max_epochs=25"]
    # It learns its replies by heart, so that they differ, and validation must not pick an earlier epoch.
    last_weights = ["--trainer.limit_val_batches=0", "--data.batch_tokens=4096"]
    family, *flags = RESPONDER
    headway("train", *arguments(family, tmp_path / "run", "--model.pretrained", base, *flags, *learning, *last_weights))
    words = [script, tmp_path / "run", "--data", sample, "--transformers-4", tmp_path / "4"]
    done = finish(start(sys.executable, *words), timeout=900)  # It starts three programs in turn.
    served, five, four = map(json.loads, done.stdout.splitlines())
    assert five["program"].startswith("transformers 5") and four["program"].startswith("transformers 4.57")
    assert served["replies"] == five["replies"] == four["replies"] and len(set(served["replies"])) > 3

    # A model from scratch has no base's files to keep.
    headway("export", dealer, "--to", tmp_path / "dealer")
    asking = """
import os, runpy, sys
sys.path.insert(0, os.path.dirname(sys.argv[1]))
ask = runpy.run_path(sys.argv[1])["plain_transformers"]
chats = [[{"role": "system", "content": "book=(count:1 value:4)"}, {"role": "user", "content": "i want the hat"}]]
assert ask(sys.argv[2], chats)[1] == ask(sys.argv[2], chats, sys.argv[3])[1]
"""
    spawn(sys.executable, "-c", asking, script, tmp_path / "dealer", tmp_path / "4")
