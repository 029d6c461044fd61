import json
import re
import shutil
import sys

import pytest
import torch
import transformers

from support.commands import FAMILIES, chat, headway, read_jsonl, refusal, spawn, summary, write_jsonl, write_splits


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--help"], "prepare"),
        (["train", "--help"], "planner/qwen2.5-7b-lora"),
        (["train", "planner/small", "--help"], "--model.lora.rank 16"),
        (["train", "planner/small", "--data.batchsize", "2"], "Did you mean 'data.batch_size'"),
        (["train", "planner/small", "--data", "mine"], "Did you mean 'data.path'"),
        (["train", "planer/small"], "Did you mean 'planner/small'"),
        (["preview", "planner/small", "--data.path", "nowhere"], "no such folder"),
        (["score", "no/such/run", "file"], "is not a run"),
        (["evaluate", "no/such/run", "--data", "x"], "is not a run"),
        (["reply", "f", "--generator=g", "--progression=p", "--rollouts=3x3"], "is no way to look ahead"),
        (["selfplay", "--data=nowhere", "--generator=g", "--progression=p", "--top-p=2"], "--top-p must be"),
        (["export", "no/such/run", "--to", "x"], "is not a run"),
    ],
)
def test_help_and_argument_errors_import_nothing_heavy(words, expected):
    done = spawn(sys.executable, "-X", "importtime", "-m", "headway.cli", *words, check=False)
    assert expected in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert not re.search(r"\| +(torch|transformers|pytorch_lightning|pandas)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("command", "unused"),
    [
        ("prepare sample --out {folder}/data", "torch|transformers|sklearn|pandas"),
        ("stats {corpus}", "torch|transformers|sklearn|pandas|scipy"),
        ("judge {corpus}/test.jsonl --judge {endpoint} --limit 1 --out {folder}/s", "torch|transformers|sklearn"),
        ("score {run} {corpus}/test.jsonl", "pytorch_lightning|torchmetrics|wandb|peft|openai|umap|deepspeed"),
    ],
    ids=lambda value: value.split()[0],
)
def test_a_command_imports_only_what_it_uses(command, unused, corpus, runs, endpoint, tmp_path):
    words = command.format(folder=tmp_path, corpus=corpus, endpoint=endpoint.model, run=runs("progression")).split()
    imported = spawn(sys.executable, "-X", "importtime", "-m", "headway.cli", *words).stderr
    assert "headway." in imported and not re.search(rf"\| +({unused})$", imported, re.MULTILINE)


def test_curves_equal_a_plain_transformers_loop_over_the_prefixes(runs, corpus, tmp_path):
    run = runs("progression", "--optimizer.name=adamw", "--optimizer.lr=0.01")
    dialogues = [*read_jsonl(corpus / "test.jsonl"), chat("One message.")]
    printed = [
        json.loads(line) for line in headway("score", run, write_jsonl(tmp_path / "d.jsonl", dialogues)).splitlines()
    ]
    assert [line["id"] for line in printed] == [dialogue.get("id", "4") for dialogue in dialogues]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(run / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
    for line, dialogue in zip(printed, dialogues, strict=True):
        said = [f"{message['role'].title()}: {message['content']}" for message in dialogue["messages"]]
        prefixes = (tokenizer("\n".join(said[: i + 1]), truncation=True, return_tensors="pt") for i in range(len(said)))
        with torch.no_grad():
            assert line["curve"] == pytest.approx([model(**prefix).logits.item() for prefix in prefixes], abs=1e-6)
    assert max(printed[0]["curve"]) - min(printed[0]["curve"]) > 1e-4
    errors = [
        abs(line["curve"][-1] - dialogue["acceptability"])
        for line, dialogue in zip(printed[:3], dialogues, strict=False)
    ]
    assert sum(errors) / 3 == pytest.approx(summary(run)["test"]["mae"], abs=1e-5)


def test_score_refuses_other_models_pickles_and_bad_lines(runs, corpus, tmp_path):
    assert "is of the generator family" in refusal("score", runs("generator"), corpus / "test.jsonl")
    assert "line 2" in refusal("score", runs("progression"), write_jsonl(tmp_path / "d.jsonl", [chat("a"), {}]))
    assert "holds no dialogue" in refusal("score", runs("progression"), write_jsonl(tmp_path / "d.jsonl", []))
    assert "No such file" in refusal("score", runs("progression"), tmp_path / "absent.jsonl")
    model = shutil.copytree(runs("progression") / "model", tmp_path / "model")
    torch.save(
        transformers.AutoModelForSequenceClassification.from_pretrained(model).state_dict(), model / "pytorch_model.bin"
    )
    (model / "model.safetensors").unlink()
    assert "model.safetensors" in refusal("score", model, corpus / "test.jsonl")


@pytest.mark.parametrize("family", FAMILIES)
def test_preview_counts_what_training_does_without_loading_weights(arguments, runs, tmp_path, family):
    words = arguments(family, tmp_path / "run")
    bare = shutil.copytree(words[2], tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    text, result = headway("preview", *words, "--model.pretrained", bare), summary(runs(family))
    assert re.search(rf"train +13 +0 +{result['train_tokens']:,} ", text) and f"Steps: {result['steps']} in all" in text
    assert (
        len(re.findall(r"Example \d", text)) == 2
        and re.search(r"\[\[(?!brackets)", text)
        and not (tmp_path / "run").exists()
    )


def test_preview_shows_markup_and_escape_codes_as_text(arguments, tmp_path):
    data = write_splits(tmp_path, [chat("[bold]a[/bold] \x1b[2J", "ok")])
    text = headway("preview", *arguments("generator", "unused", "--data.path", data))
    assert "[bold]a[/bold] \\x1b[2J" in text and "\x1b" not in text


def test_preview_estimates_a_7b_model_for_each_launch(arguments, tiny, tmp_path):
    model = shutil.copytree(tiny("qwen2"), tmp_path / "7b", ignore=shutil.ignore_patterns("*.safetensors"))
    shape = {
        "hidden_size": 3584,
        "intermediate_size": 18944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
    }
    transformers.Qwen2Config(vocab_size=152064, **shape).save_pretrained(model)

    def estimate(launch, *more):
        words = arguments(
            "planner",
            "unused",
            "--model.pretrained",
            model,
            "--optimizer.name=adamw",
            "--trainer.accelerator=auto",
            *more,
        )
        text = headway("preview", *words, "--launch", launch)
        return {name: float(size) for name, size in re.findall(r"(weights|gradients|optimiser) (\d+\.\d)", text)}

    assert estimate("multi-gpu")["weights"] == pytest.approx(7.62e9 * 2 / 2**30, abs=0.3)
    assert estimate("multi-gpu", "--model.quantize=true")["weights"] < 6 and estimate("zero3")["weights"] < 6
    assert estimate("zero2", "--model.lora=null")["optimiser"] == pytest.approx(7.62e9 * 12 / 8 / 2**30, abs=0.1)


def test_dump_writes_trl_examples(arguments, tmp_path):
    from trl.data_utils import is_conversational

    headway("preview", *arguments("planner", "unused"), "--dump", tmp_path / "trl.jsonl")
    records = read_jsonl(tmp_path / "trl.jsonl")
    assert len(records) > 13 * 4 and all(set(r) == {"prompt", "completion"} and is_conversational(r) for r in records)
    assert "needs a planner" in refusal("preview", *arguments("adapt", "unused"), "--dump", tmp_path / "trl.jsonl")
    headway("preview", *arguments("planner", "unused"), "--dump", tmp_path / "trl.jsonl", "--examples=0")
    own = write_jsonl(tmp_path / "own.jsonl", [chat("mine")])
    assert "would overwrite" in refusal("preview", *arguments("planner", "unused"), "--dump", own)


@pytest.mark.parametrize(("damage", "cause"), [("tokenizer", "tokenizer"), ("weights", "deserializing")])
def test_a_partly_copied_model_is_refused(runs, arguments, corpus, tmp_path, damage, cause):
    model = shutil.copytree(runs("progression") / "model", tmp_path / "model")
    if damage == "weights":
        (model / "model.safetensors").write_bytes((model / "model.safetensors").read_bytes()[:20_000])
    for file in model.glob("tokenizer*") if damage == "tokenizer" else ():
        file.unlink()
    training = arguments("progression", tmp_path / "run", "--model.pretrained", model)
    for words in (
        ["score", model, corpus / "test.jsonl"],
        ["export", model, "--to", tmp_path / "out"],
        ["train", *training],
    ):
        assert cause in refusal(*words).removeprefix(f"error: Cannot load the model {model}")
