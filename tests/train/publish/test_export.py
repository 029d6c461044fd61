"""Exporting and publishing: what comes out loads without Headway, and holds nothing private."""

import json
import re
import shutil
import sys

import pytest
from safetensors.torch import load_file, save_file

from support.commands import BIN, FAMILIES, ROOT, headway, read_jsonl, refusal, spawn, summary, write_jsonl
from support.servers import Hub, serving

# Runs each card's snippet with Headway made unimportable. It prints the logits for the snippet's input, and the weights
# that transformers had to make up.
RUN_SNIPPETS = """
import contextlib, io, json, os, sys
sys.modules["headway"] = None
from transformers import PreTrainedModel
COPY = ".modules_to_save.default"
load = PreTrainedModel.from_pretrained.__func__
def load_and_note(cls, *arguments, **options):
    model, report = load(cls, *arguments, **options | {"output_loading_info": True})
    missing.extend([*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])])
    return model
PreTrainedModel.from_pretrained = classmethod(load_and_note)
for folder, snippet in json.loads(sys.argv[1]):
    os.chdir(folder)
    scope, missing = {}, []
    with contextlib.redirect_stdout(io.StringIO()):
        exec(snippet, scope)
    # An adapter brings the head that its base lacks.
    brought = [name.replace(COPY, "") for name in scope["model"].state_dict() if COPY in name]
    missing = [name for name in missing if not any(whole.endswith(name) for whole in brought)]
    print(json.dumps([scope["model"](**scope["inputs"]).logits.flatten()[-40:].tolist(), missing]))
"""


def snippet(card):
    return re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]


def run_cards(jobs, env=None):
    """Return each card's logits and missing weights."""
    snippets = json.dumps([(str(folder), snippet(card)) for folder, card in jobs])
    return [
        json.loads(line) for line in spawn(sys.executable, "-c", RUN_SNIPPETS, snippets, env=env).stdout.splitlines()
    ]


def outputs(jobs, env=None):
    logits, missing = zip(*run_cards(jobs, env), strict=True)
    assert not any(missing)
    return logits


def test_every_kind_of_export_runs_its_card_without_headway(runs, tmp_path):
    adapters = [
        runs("planner"),
        *(runs(family, "--model.lora.rank=4") for family in ("generator", "progression", "adapt")),
    ]
    exports = [(run, flags) for run in adapters for flags in ([], ["--merge"])] + [
        (runs(family), []) for family in FAMILIES if family != "planner"
    ]
    folders = [tmp_path / str(index) for index in range(len(exports))]
    for folder, (run, flags) in zip(folders, exports, strict=True):
        headway("export", run, "--to", folder, *flags)
        assert (folder / "adapter_config.json").exists() == (run in adapters and not flags)
        assert len({file.stat().st_mode for file in folder.iterdir()}) == 1
    # The last of these has lost a weight, which the check must notice among adapters that lack a head.
    damaged = shutil.copytree(folders[1], tmp_path / "damaged")
    kept = load_file(damaged / "model.safetensors")
    del kept["model.norm.weight"]
    save_file(kept, damaged / "model.safetensors", {"format": "pt"})
    *whole, (_, lost) = run_cards([(folder, (folder / "README.md").read_text()) for folder in [*folders, damaged]])
    logits, missing = zip(*whole, strict=True)
    assert not any(missing) and lost == ["model.norm.weight"]
    assert len(logits) == len(exports)
    for as_adapter, merged in zip(logits[0:8:2], logits[1:8:2], strict=True):
        assert merged == pytest.approx(as_adapter, abs=1e-5)
    assert "not empty" in refusal("export", runs("planner"), "--to", folders[0])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", ["--model.lora=null", "--model.lora.rank=4"])
def test_a_reloaded_export_scores_what_the_run_did(arguments, runs, tmp_path, family, kind):
    """Added tokens and new heads included: a run from the export starts at the original's validation loss."""
    run = runs(family, kind)
    headway("export", run, "--to", tmp_path / "model", "--merge")
    headway(
        "train", *arguments(family, tmp_path / "run", "--model.pretrained", tmp_path / "model", "--trainer.max_steps=1")
    )
    assert summary(tmp_path / "run")["untrained"]["loss"] == pytest.approx(summary(run)["validation"]["loss"], abs=1e-5)
    assert summary(run)["validation"]["loss"] != pytest.approx(summary(run)["untrained"]["loss"], abs=1e-4)


def test_an_unfinished_run_is_not_exported(runs, tmp_path):
    (shutil.copytree(runs("planner"), tmp_path / "run") / "summary.json").unlink()
    assert "has not finished" in refusal("export", tmp_path / "run", "--to", tmp_path / "out")


def test_a_model_of_an_unknown_family_is_not_exported(runs, tmp_path):
    notes = shutil.copytree(runs("generator"), tmp_path / "run") / "model/headway.json"
    notes.write_text(json.dumps(json.loads(notes.read_text()) | {"family": "oracle"}))
    assert "of the family 'oracle'" in refusal("export", tmp_path / "run", "--to", tmp_path / "out")


@pytest.mark.parametrize("flag", ["--public", "--allow-personal-details", "--include-system-prompt"])
def test_a_folder_refuses_the_flags_of_a_push(flag, tmp_path):
    assert f"{flag} is for --push" in refusal("export", "run", "--to", tmp_path / "out", flag)


@pytest.fixture
def hub(tmp_path):
    hub = Hub()
    with serving(hub) as url:
        # The stand-in speaks LFS, not Xet.
        hub.env = {
            "HF_ENDPOINT": url,
            "HF_TOKEN": Hub.TOKEN,
            "HF_HOME": tmp_path / "hf",
            "HF_HUB_OFFLINE": None,
            "HF_HUB_DISABLE_XET": 1,
        }
        yield hub


def in_one_process(hub, *commands):
    """Run commands against the stand-in Hub, whose address the client reads at import. Return how each ended."""
    script = """
import contextlib, io, json, sys
from headway.cli.main import main
for words in json.loads(sys.argv[1]):
    try:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            main(words)
        print(json.dumps(output.getvalue()))
    except SystemExit as stop:
        print(json.dumps(stop.code))
"""
    done = spawn(sys.executable, "-c", script, json.dumps([list(map(str, words)) for words in commands]), env=hub.env)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_push_download_and_load(hub, arguments, runs, tiny, corpus, tmp_path):
    hub.repos["someone/base"] = {file.name: file.read_bytes() for file in tiny("qwen2").iterdir()}
    hub.repos["someone/open"], hub.private["someone/base"], hub.private["someone/open"] = {}, True, False
    hub.refuse_commits = 1
    dialogues = write_jsonl(tmp_path / "dialogues.jsonl", read_jsonl(corpus / "test.jsonl"))
    from_hub = ["--model.pretrained=someone/base", "--hub.repo=planner"]
    own = runs("planner", "--data.plans=false", "--data.system_prompt=You speak for Plumtree.")
    cut, repeated, scored, public, local_base, *_ = in_one_process(
        hub,
        ["export", runs("progression"), "--push", "someone/scorer"],
        ["export", runs("progression"), "--push", "someone/scorer"],
        ["score", "someone/scorer", dialogues],
        ["export", runs("progression"), "--push", "someone/open"],
        ["export", runs("planner"), "--push", "someone/merged"],
        ["train", *arguments("planner", tmp_path / "run", *from_hub)],
        ["export", "someone/planner", "--push", "someone/merged"],
        ["export", "someone/planner", "--push", "someone/merged", "--merge"],
        ["export", runs("planner"), "--to", tmp_path / "local"],
        ["export", own, "--merge", "--push", "someone/told", "--include-system-prompt"],
        ["export", "someone/told", "--push", "someone/untold", "--include-system-prompt"],
        ["export", "someone/told", "--push", "someone/untold"],
    )
    told, untold = (
        {name for name, content in hub.repos[repo].items() if b"Plumtree" in content}
        for repo in ("someone/told", "someone/untold")
    )
    assert told == {"chat_template.jinja", "system_prompt.txt"} and not untold
    assert "vllm serve someone/told " in hub.repos["someone/told"]["README.md"].decode()
    assert "safe to repeat" in cut and repeated == "someone/scorer\n"
    assert scored == headway("score", runs("progression"), dialogues)
    assert "is public" in public and not hub.repos["someone/open"] and "--merge" in local_base
    assert "adapter_model.safetensors" in hub.repos["someone/planner"]
    assert "model.safetensors" in hub.repos["someone/merged"] and not any(
        "adapter" in name for name in hub.repos["someone/merged"]
    )

    secrets = [
        Hub.TOKEN,
        str(tmp_path.parent),
        str(ROOT),
        *(m["content"] for d in read_jsonl(corpus / "train.jsonl") for m in d["messages"]),
    ]
    for repo in ("someone/scorer", "someone/planner", "someone/merged"):
        assert hub.private[repo] and all(
            name.endswith((".json", ".safetensors", ".md", ".jinja")) for name in hub.repos[repo]
        )
        assert not [
            (name, secret)
            for name, content in hub.repos[repo].items()
            for secret in secrets
            if secret.encode() in content
        ]
    cards = [hub.repos[f"someone/{name}"]["README.md"].decode() for name in ("planner", "merged")]
    assert all(
        text in cards[0]
        for text in (
            "base_model: someone/base",
            "model-written",
            "Data licence: Apache-2.0",
            "most_frequent_act_f1",
            "rank: 16",
        )
    )
    # The pushed cards' code brings a system prompt, in place of the private goal.
    jobs = [(tmp_path, card) for card in [*cards, cards[0].replace("someone/planner", "local")]]
    adapter, merged, local = outputs(jobs, hub.env)
    assert adapter == pytest.approx(local, abs=1e-6) and merged == pytest.approx(local, abs=1e-5)


def test_credentials_are_checked_before_training(hub, arguments, tmp_path):
    words = arguments("generator", tmp_path / "run", "--hub.repo=someone/generator")
    assert "hf auth login" in refusal("train", *words)
    hub.role = "read"
    assert "may only read" in spawn(BIN / "headway", "train", *words, env=hub.env, check=False).stderr
    assert not (tmp_path / "run").exists()


def test_a_card_says_if_its_model_was_trained_from_scratch(dealer, runs):
    assert "- Base model: none; it was trained from scratch" in (dealer / "model/README.md").read_text()
    assert "- Base model: a local model" in (runs("generator") / "model/README.md").read_text()


def test_a_model_that_reads_through_no_encoder_may_be_pushed(deal, tmp_path, monkeypatch):
    monkeypatch.setattr("headway.train.publish.hub.get_token", lambda: None)  # This is the last of the checks.
    words = ["progression/deal", "--data.path", deal, "--output", tmp_path, "--hub.repo=points"]
    assert "needs a token" in refusal("train", *words)


def test_tuning_an_export_further_warns_that_its_system_prompt_is_not_passed_on(runs, arguments, tmp_path, capsys):
    prompt = "--data.system_prompt=You speak for Plumtree."
    headway("export", runs("planner", "--data.plans=false", prompt), "--merge", "--to", tmp_path / "merged")
    recipe, *overrides = arguments("planner", "unused", "--data.plans=false", "--model.pretrained", tmp_path / "merged")
    headway("preview", recipe, *overrides)
    assert "tuned with a system prompt, which the new model will not have" in capsys.readouterr().err
    headway("preview", recipe, *overrides, prompt)
    assert "system prompt" not in capsys.readouterr().err
