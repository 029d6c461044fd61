"""Each architecture, under its publisher's own chat template: prompts, an agent's turn, training and export."""

import asyncio
import json
import shutil

import peft
import pytest
import torch
import transformers

from headway.agents.backend import BackendOptions, Backends
from headway.apps.assistant import Assistant
from headway.datamodules.text.chat_rendering import ChatRenderer
from headway.datamodules.text.prompts import PlainPrompt
from support.commands import headway, refusal, summary
from support.tiny import CHAT_MODELS, tokenizer_for

PROMPT = PlainPrompt("Be kind.", request="Hello.")
# What the publisher's model reads just before its answer, and the token that ends the answer.
ENDINGS = {
    "gemma": ("<start_of_turn>user\nBe kind.\n\nHello.<end_of_turn>\n<start_of_turn>model\n", "<end_of_turn>"),
    "gemma4": ("<|turn>model\n<|channel>thought\n<channel|>", "<turn|>"),
    "glm": ("<|assistant|>\n<think></think>\n", "<|user|>"),
    "gpt_oss": ("<|start|>assistant<|channel|>final<|message|>", "<|return|>"),
    "phi3": ("<|assistant|>\n", "<|end|>"),
    "qwen2_base": ("<|im_start|>assistant\n", "<|im_end|>"),
    "qwen3": ("assistant\n<think>\n\n</think>\n\n", "<|im_end|>"),
    "qwen3_moe": ("assistant\n<think>\n\n</think>\n\n", "<|im_end|>"),
    "r1": ("<｜Assistant｜><think>\n\n</think>\n\n", "<｜end▁of▁sentence｜>"),
    "sliding": ("Hello. [/INST]", "</s>"),
}


@pytest.mark.parametrize("architecture", CHAT_MODELS)
def test_the_model_sees_its_instructions_and_answers_outside_any_thought(architecture):
    renderer = ChatRenderer(tokenizer_for(architecture), 2048)
    text = renderer.decode(renderer.prompt(PROMPT)[1])
    assert "Be kind." in text and text.count("<think>") == text.count("</think>")
    ending, stop = ENDINGS.get(architecture, ("", renderer.decode([renderer.stop_token])))
    assert text.endswith(ending) and renderer.decode([renderer.stop_token]) == stop


@pytest.mark.parametrize("architecture", CHAT_MODELS)
def test_a_greedy_reply_equals_generates(tiny, architecture):
    backend = Backends(BackendOptions(temperature=0, max_tokens=8))[str(tiny(architecture))]
    text = asyncio.run(backend.text(PROMPT, on_text=len))
    stock = transformers.AutoModelForCausalLM.from_pretrained(tiny(architecture), attn_implementation="eager")
    vocabulary, (_, prompt) = backend.decoder.vocabulary, backend.renderer.prompt(PROMPT)
    output = stock.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        do_sample=False,
        max_new_tokens=8,
        eos_token_id=vocabulary.stop,
        suppress_tokens=vocabulary.never.tolist(),
        begin_suppress_tokens=vocabulary.not_first.tolist(),
    )
    tokens = [token for token in output[0, len(prompt) :].tolist() if token != vocabulary.stop]
    assert text == backend.renderer.decode(tokens).strip()


def tokens_read_in_a_turn(tiny, architecture):
    """A turn after two others, through all the agent's steps. Guesses are off, since they would inflate Llama's."""
    model, read = str(tiny(architecture)), []
    options = BackendOptions(temperature=0, max_tokens=16)
    with Assistant(agent=model, embedder=str(tiny("roberta")), options=options) as assistant:
        decoder = assistant.backends[model].decoder
        decoder.reader.takes_guesses = False
        assistant.reply("I lost my job today, and I do not know how to tell my family.")
        assistant.reply("They depend on me.")
        with decoder.network.get_input_embeddings().register_forward_hook(lambda _m, x, _y: read.append(x[0].numel())):
            assistant.reply("What would you do?")
    return sum(read)


@pytest.mark.slow
def test_an_agents_turn_reads_at_most_twice_the_tokens_that_llama_does(tiny):
    read = {name: tokens_read_in_a_turn(tiny, name) for name in ("llama", "phi3", "gemma3", "olmo2", "qwen3_5")}
    print(read)
    assert max(read.values()) <= 2 * read["llama"]


@pytest.mark.parametrize("architecture", ["gemma", "gemma3", "gemma4", "qwen3_5", "qwen3_moe", "gpt_oss", "qwen2_base"])
def test_it_previews_trains_and_exports_a_model_that_stops(arguments, tmp_path, architecture):
    words = arguments(
        "planner", tmp_path / "run", "--data.max_dialogues=2", "--data.max_eval_dialogues=1", architecture=architecture
    )
    assert "Memory per device" in headway("preview", *words)
    headway("train", *words)
    assert summary(tmp_path / "run")["validation"]["loss"] < summary(tmp_path / "run")["untrained"]["loss"]
    headway("export", tmp_path / "run", "--merge", "--to", tmp_path / "merged")
    backend = Backends(BackendOptions(max_tokens=2))[str(tmp_path / "merged")]
    found_by_trial = ChatRenderer(tokenizer_for(architecture), 0).format
    assert backend.renderer.format == found_by_trial._replace(own_prompt_alone=True, shows_content=False)
    stops = transformers.GenerationConfig.from_pretrained(tmp_path / "merged").eos_token_id
    assert backend.renderer.stop_token in torch.tensor(stops) and asyncio.run(backend.text(PROMPT))


def test_a_wholly_tuned_model_stops_and_keeps_its_vision_tower(runs, tiny):
    folder = runs("planner", "--model.lora=null", "--data.max_dialogues=2", architecture="gemma3") / "model"
    tuned, base = (transformers.AutoModelForCausalLM.from_pretrained(path) for path in (folder, tiny("gemma3")))
    torch.testing.assert_close(tuned.model.vision_tower.state_dict(), base.model.vision_tower.state_dict())
    assert tokenizer_for("gemma3").convert_tokens_to_ids("<end_of_turn>") in tuned.generation_config.eos_token_id


def test_a_model_of_version_1_is_asked_inside_the_open_thought_that_it_was_trained_in(runs, tmp_path):
    shutil.copytree(runs("planner", "--data.max_dialogues=2", architecture="r1") / "model", tmp_path / "model")
    notes = json.loads((tmp_path / "model/headway.json").read_text())
    del notes["chat_format"]
    (tmp_path / "model/headway.json").write_text(json.dumps(notes | {"format_version": 1}))
    renderer = Backends(BackendOptions())[str(tmp_path / "model")].renderer
    assert renderer.decode(renderer.prompt(PROMPT)[1]).endswith("<｜Assistant｜><think>\n")


@pytest.mark.parametrize("task", ["CAUSAL_LM", None])
def test_another_tools_adapter_is_merged_as_train_advises_and_then_trained_on(arguments, tiny, tmp_path, task):
    config = peft.LoraConfig(task_type=task, target_modules="all-linear", init_lora_weights=False)
    theirs = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(tiny("qwen2")), config)
    theirs.save_pretrained(tmp_path / "adapter")
    words = arguments("planner", tmp_path / "run", "--data.max_dialogues=2")
    assert "headway export --merge" in refusal("train", *words, "--model.pretrained", tmp_path / "adapter")
    assert "needs --merge" in refusal("export", tmp_path / "adapter", "--to", tmp_path / "merged")
    headway("export", tmp_path / "adapter", "--merge", "--to", tmp_path / "merged")
    merged, tokens = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged"), torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(merged(tokens).logits, theirs(tokens).logits, atol=1e-4, rtol=1e-4)
    headway("train", *words, "--model.pretrained", tmp_path / "merged")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "cannot be merged"),
        (peft.LoraConfig(task_type="FEATURE_EXTRACTION"), "Merge it with peft"),
    ],
)
def test_an_adapter_of_another_kind_is_refused(tiny, tmp_path, config, cause):
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny("qwen2"))
    peft.get_peft_model(base, config).save_pretrained(tmp_path / "adapter")
    assert cause in refusal("export", tmp_path / "adapter", "--merge", "--to", tmp_path / "merged")


def test_an_adapter_on_a_base_with_only_bin_weights_replies_and_merges(arguments, frozen, sample, tiny, tmp_path):
    base = shutil.copytree(tiny("gpt2"), tmp_path / "base", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2")).state_dict(), base / "pytorch_model.bin")
    headway("train", *arguments("generator", tmp_path / "run", "--model.lora.rank=2", "--model.pretrained", base))
    headway("export", tmp_path / "run", "--merge", "--to", tmp_path / "merged")
    words = ["reply", sample / "test.jsonl", "--progression", frozen("best"), "--rollouts=none", "--max-new-tokens=3"]
    adapter, merged = (
        [json.loads(line)["reply"] for line in headway(*words, "--generator", tmp_path / name).splitlines()]
        for name in ("run", "merged")
    )
    assert adapter == merged != []
