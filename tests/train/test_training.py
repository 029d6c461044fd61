"""Training on one process, through the CLI."""

import json
import math
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

from headway.datamodules.families.base import DialogueData
from headway.models.families.base import DialogueModule
from headway.train.assembly import assemble, weight_options
from headway.train.config.recipe import load_recipe
from headway.train.distributed.launch import Launch
from support.commands import (
    FAMILIES,
    assert_same_run,
    chat,
    distance,
    headway,
    read_jsonl,
    refusal,
    summary,
    weights,
    write_splits,
)


@pytest.mark.parametrize("family", FAMILIES)
def test_training_lowers_the_loss_and_reports_baselines(arguments, tmp_path, corpus, family, capsys):
    records = read_jsonl(corpus / "train.jsonl")
    learnable = ["--data.path", write_splits(tmp_path / "data", records, records, records[:2])]
    longer = [
        "--optimizer.name=adamw",
        "--optimizer.lr=3e-3",
        "--trainer.max_epochs=3",
        "--trainer.check_val_every_n_epoch=3",
    ]
    printed = json.loads(headway("train", *arguments(family, tmp_path / "run", *learnable, *longer)))
    assert printed == summary(tmp_path / "run") and printed["steps"] == 12 and printed["train_seconds"] > 0
    assert printed["validation"]["loss"] < printed["untrained"]["loss"]
    assert printed["baselines"]["test"] and all(map(math.isfinite, printed["baselines"]["test"].values()))
    assert "12/12 [" in capsys.readouterr().err


def test_the_planner_reports_each_task_and_its_plans(runs):
    result = summary(runs("planner"))
    assert {"plan_loss", "reply_loss", "valid_plans", "act_f1", "act_f1_exact"} <= result["validation"].keys()
    low, high = sorted(result["validation"][f"{task}_loss"] for task in ("plan", "reply"))
    assert 0 < low <= result["validation"]["loss"] <= high
    assert result["baselines"]["validation"]["most_frequent_act_f1"] > 0


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "equivalent", [["--data.batch_tokens=100000"], ["--data.batch_size=2", "--trainer.accumulate_grad_batches=2"]]
)
def test_how_a_step_is_cut_up_does_not_change_the_result(runs, family, equivalent):
    assert distance(weights(runs(family, *equivalent)), weights(runs(family))) < 1e-5
    assert (
        distance(weights(runs(family, "--optimizer.lr=0.05")), weights(runs(family))) > 1e-3
    )  # a wrong scale would show


def test_one_step_is_plain_gradient_descent_on_the_mean_over_labelled_tokens(arguments, tiny, tmp_path):
    words = arguments("planner", tmp_path, "--model.lora=null", "--data.batch_size=3", "--data.max_dialogues=3")
    headway("train", *words)
    _, data = assemble(load_recipe(words[0], words[1:]))
    examples = [example for dialogue in data.dialogues["train"] for example in data.render(dialogue)]
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("qwen2"))
    for example in examples:
        logits = model(torch.tensor([[*example.prompt, *example.target]])).logits[0, len(example.prompt) - 1 : -1]
        torch.nn.functional.cross_entropy(logits, torch.tensor(example.target), reduction="sum").backward()
    labels = sum(len(example.target) for example in examples)
    expected = {name: weight - 0.1 * weight.grad / labels for name, weight in model.named_parameters()}
    assert distance(weights(tmp_path), expected) < 1e-6


@pytest.mark.parametrize("family", FAMILIES)
def test_dropout_is_on_in_training_and_off_in_evaluation(runs, family):
    with_dropout, without = runs(family, "--model.dropout=0.3"), runs(family)
    assert distance(weights(with_dropout), weights(without)) > 1e-4
    assert summary(with_dropout)["untrained"] == pytest.approx(summary(without)["untrained"])


def test_a_bf16_checkpoint_trains_in_fp32_on_a_cpu(arguments, tiny, tmp_path):
    shutil.copytree(tiny("gpt2"), tmp_path / "half")
    transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"), dtype=torch.bfloat16).save_pretrained(
        tmp_path / "half"
    )
    headway(
        "train",
        *arguments("generator", tmp_path / "run", "--model.pretrained", tmp_path / "half", "--trainer.accelerator=cpu"),
    )
    assert {weight.dtype for weight in weights(tmp_path / "run").values()} == {torch.float32}


@pytest.mark.parametrize("family", FAMILIES)
def test_bf16_is_close_to_fp32_and_not_the_same(runs, family):
    shipped = ("--optimizer.name=adamw", "--optimizer.lr=1e-3", "--trainer.gradient_clip_val=1")
    half, full = (
        summary(runs(family, *shipped, f"--trainer.precision={p}"))["validation"]["loss"] for p in ("bf16", "32")
    )
    assert half == pytest.approx(full, rel=0.05) and half != full


def test_a_frozen_base_or_a_sharded_model_is_not_loaded_in_fp32():
    def dtype(strategy, *more):
        recipe = load_recipe("planner/qwen2.5-7b-lora", ["--trainer.precision=bf16-mixed", *more])
        return weight_options(recipe, Launch(strategy), torch.device("cpu"))["dtype"]

    assert {dtype(strategy) for strategy in ("single", "ddp", "deepspeed", "fsdp")} == {torch.bfloat16}
    assert [dtype(strategy, "--model.lora=null") for strategy in ("deepspeed", "fsdp")] == [torch.bfloat16, "auto"]


def test_qlora_learns_like_lora(runs):
    quantized, full = summary(runs("planner", "--model.quantize=true")), summary(runs("planner"))
    assert quantized["validation"]["loss"] < quantized["untrained"]["loss"] != full["untrained"]["loss"]
    assert quantized["validation"]["loss"] == pytest.approx(full["validation"]["loss"], rel=0.05)


@pytest.mark.slow
def test_compiled_layers_give_the_same_run(runs):
    assert_same_run(runs("planner", "--model.compile=true"), runs("planner"))


def test_early_stopping_keeps_the_best_weights_not_the_last(arguments, tmp_path, capsys):
    def dialogues(sign):
        return [chat(word, acceptability=sign * value) for word, value in (("yes", 1), ("yes please", 2))]

    data = write_splits(tmp_path / "data", dialogues(1), dialogues(-1), dialogues(-1))  # validation can only get worse
    words = ["--data.path", data, "--optimizer.lr=0.01", "--optimizer.schedule=constant", "--early_stopping.patience=2"]
    headway("train", *arguments("progression", tmp_path / "long", *words, "--trainer.max_epochs=9"))
    headway("train", *arguments("progression", tmp_path / "short", *words))
    result = summary(tmp_path / "long")
    assert (result["steps"], result["best_step"], result["test"]) == (3, 1, result["validation"])
    assert capsys.readouterr().err.count("The weights of step 1 are kept") == 1
    assert distance(weights(tmp_path / "long"), weights(tmp_path / "short")) == 0
    assert result["baselines"]["test"] == {"training_mean_mae": 3}


def test_an_adapted_encoder_starts_a_progression_run(runs):
    adapted = runs("adapt")
    started = weights(runs("progression", "--model.pretrained", adapted, "--optimizer.lr=1e-9"))
    name = "roberta.encoder.layer.0.output.dense.weight"
    original = load_file(
        f"{json.loads((adapted / 'run.json').read_text())['recipe']['model']['pretrained']}/model.safetensors"
    )
    assert torch.allclose(started[name], weights(adapted)[name], atol=1e-6) and not torch.allclose(
        started[name], original[name], atol=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_three_hand_made_files_are_enough(arguments, tmp_path, family):
    records = [chat(f"hello {i}", "why", attributes={"sold": i}) for i in range(3)]
    headway("train", *arguments(family, tmp_path / "run", "--data.path", write_splits(tmp_path / "data", records)))
    assert summary(tmp_path / "run")["dialogues"] == {"train": 3, "validation": 0, "test": 0}


@pytest.mark.parametrize(
    ("family", "needs"), [("progression", "an acceptability"), ("planner", "an assistant turn with a plan")]
)
def test_a_corpus_without_labels_is_an_error(arguments, tmp_path, family, needs):
    data = write_splits(tmp_path / "data", [chat("hello")])
    assert f"train.jsonl: no dialogue has {needs}" in refusal(
        "train", *arguments(family, tmp_path / "run", "--data.path", data)
    )


def test_a_turn_too_long_for_the_model_is_named_not_cut(arguments, tmp_path):
    data = write_splits(tmp_path / "data", [chat("hello"), chat("hi", "word " * 300)])
    assert "train.jsonl, line 2: a turn of" in refusal(
        "train", *arguments("generator", tmp_path / "run", "--data.path", data)
    )


@pytest.mark.parametrize(
    ("family", "architecture", "message"),
    [
        ("planner", "gpt2", "no chat template"),
        ("progression", "gpt2", "needs an encoder"),
        ("generator", "roberta", "needs a causal"),
    ],
)
def test_a_model_of_the_wrong_kind_is_refused(arguments, tmp_path, family, architecture, message):
    assert message in refusal("train", *arguments(family, tmp_path, architecture=architecture))


def test_tokenising_is_cached_until_the_data_changes(arguments, tmp_path, monkeypatch):
    encoded, encode = [], DialogueData._encode_split
    monkeypatch.setattr(DialogueData, "_encode_split", lambda self, split: encoded.append(split) or encode(self, split))
    for text, expected in (("a", 3), ("a", 3), ("a b c", 6)):
        name, *words = arguments(
            "generator", "unused", "--data.path", write_splits(tmp_path, [chat(tmp_path.name, text)])
        )
        _, data = assemble(load_recipe(name, words))
        assert len(encoded) == expected and data.tokenizer.decode(
            data.all_segments("train")[0].arrays["tokens"]
        ).endswith(text)


def test_running_out_of_memory_names_the_settings_to_change(arguments, tmp_path, monkeypatch):
    monkeypatch.setattr(
        DialogueModule, "training_step", lambda self, step, index: torch.empty(2**60, dtype=torch.uint8)
    )
    message = refusal("train", *arguments("planner", tmp_path))
    assert "Out of memory" in message and "--data.batch_tokens (now 300)" in message
