import io
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

from headway.apps.demo import ENVIRONMENT
from headway.apps.stages.products import products_of
from headway.evaluation.trial.presenting import tables
from support.commands import chat, headway, read_jsonl, refusal, summary, write_jsonl
from support.weights import retrain


def test_a_spreadsheet_goes_to_a_chat_and_only_changed_stages_run_again(tiny, sample, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    dialogues = read_jsonl(sample / "train.jsonl")[:16]
    rows = [
        (d["id"], m["role"], m["content"], d["attributes"]["outcome"]) for d in dialogues for m in d["messages"][:4]
    ]
    table = pd.DataFrame(rows, columns=["Chat", "Speaker", "Text", "Score"])
    table.to_csv("chats.csv", index=False)
    models = {"adapt": "roberta", "generator": "gpt2", "planner": "qwen2"}
    stages = "".join(
        f"{stage}: {{model.pretrained: {tiny(kind)}, trainer.max_steps: 1}}\n" for stage, kind in models.items()
    )
    text = f"goal: Sell.\nprepare:\n  source: chats.csv\n  outcome: Score\n{stages}"
    text += "evaluation: {report: no}\nprogression:\n"

    def run(steps):
        (tmp_path / "mine.yaml").write_text(f"{text}  trainer.max_steps: {steps}\n")
        found = json.loads(headway("pipeline", "mine.yaml", "--json"))
        return found, {line.split(":")[0] for line in capsys.readouterr().err.splitlines() if "unchanged" in line}

    found, unchanged = run(1)
    assert not unchanged and found["evaluation"]["mae"] == pytest.approx(found["progression"]["mae"], abs=1e-5)
    assert (
        "stages/adapt-"
        in json.loads((tmp_path / "checkpoints/mine/progression/run.json").read_text())["recipe"]["model"]["pretrained"]
    )
    assert (
        run(2)[1] == {"data", "adapt", "generator", "planner"}
        and summary(tmp_path / "checkpoints/mine/progression")["steps"] == 2
    )
    assert run(1) == (found, {"data", "adapt", "progression", "generator", "planner", "evaluation"})
    text_summary = headway("pipeline", "mine.yaml")
    assert f"progression: mae {found['progression']['mae']:.2f}, training_mean" in text_summary
    p = found["evaluation"]["baselines"]["training_mean"]["mae_p"]
    assert f"The difference is {'not ' * (p >= 0.05)}significant (p {p:.2g})" in text_summary
    assert "unigram" not in text_summary
    against = found["generator"]["against_untuned"]
    assert against["tuned"]["loss"] == pytest.approx(found["generator"]["loss"], abs=1e-5) != against["untuned"]["loss"]
    assert f"generator: {against['verdict'][1]}" in text_summary and " its base: " in against["verdict"][1]
    assert "\n  ".join(found["evaluation"]["verdict"]) in text_summary and "cannot be told apart" in text_summary
    scores_file = tmp_path / "checkpoints/mine/evaluation/scores.json"
    scores_file.write_text(json.dumps({"mae": found["evaluation"]["mae"]}))  # Headway 0.1.0 stored no verdict.
    assert "training_mean" in (old_summary := headway("pipeline", "mine.yaml")) and "told apart" not in old_summary

    monkeypatch.setattr("sys.stdin", io.StringIO("Hello.\n\nHow much?\n"))
    options = ["--embedder", tiny("roberta"), "--max-new-tokens=4", "--rollouts=2x1x1", "--memory=memory.db"]
    assert headway("chat", "checkpoints/mine", *options).count("agent: ") == 2
    assert "progression: " in capsys.readouterr().err and json.loads(headway("memory", "memory.db")) == {"user": 4}
    table[1:].to_csv("chats.csv", index=False)
    assert not run(1)[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prepare: sample\ngenerater: generator/small", "line 2: a pipeline has no key 'generater'. Did you mean"),
        ("prepare: sample\nplanner:\n  data.batchsize: 1", "line 3: a planner recipe has no key"),
        ("prepare: sample\ngenerator: planner/small", "line 2: planner/small is no recipe for the generator"),
        ("prepare:\n  sauce: x.csv", "line 2: prepare.sauce"),
        ("prepare: sample\noutput: {a: b}", "line 2: 'output' takes one value"),
        ("prepare: sample\nevaluation: no\nevaluation.report: no", "line 3: 'evaluation' is set twice"),
        ("prepare: sample\nreinforce:", "line 2: `reinforce` needs a `generator`"),
        ("prepare: sample\ntrial:", "line 2: `trial` needs a `generator`"),
        ("prepare: sample\ngenerator:\ntrial:\n  rollouts: 2x2", "line 4: trial.rollouts: '2x2' is no way"),
        ("prepare: sample\ngenerator:\ntrial:\n  env.turn: 2", "line 4: trial.env.turn"),
        ("prepare: sample\ngenerator:\nreinforce: {env.path: shop.py}", "there is no environment shop.py"),
        ("goal: x", "prepare: Field required"),
    ],
)
def test_a_fault_in_the_file_is_named_before_any_stage_runs(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    assert cause in refusal("pipeline", tmp_path / "mine.yaml", "--output", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("speaker", "result", "advice"),
    [("ann", "1", "`prepare.assistant`"), ("agent", "meh", "as in `prepare.values: good=1,bad=0`.")],
)
def test_an_error_names_the_files_keys_and_not_a_commands_flags(tmp_path, monkeypatch, speaker, result, advice):
    monkeypatch.chdir(tmp_path)
    speakers = ("bob" if speaker == "ann" else "customer", speaker)
    rows = [f"{number},{name},Hello {number}.,{result}" for number in range(10) for name in speakers]
    Path("chats.csv").write_text("\n".join(["chat,speaker,text,result", *rows]))
    Path("mine.yaml").write_text("prepare: {source: chats.csv, outcome: result}")
    message = refusal("pipeline", "mine.yaml")
    assert advice in message and "--" not in message


@pytest.fixture
def customers(tmp_path, monkeypatch):
    """Return a function that writes a pipeline over these customers' dialogues, and gives the command that runs it."""
    monkeypatch.chdir(tmp_path)

    def write(numbers, stages=""):
        write_jsonl(Path("chats.jsonl"), [chat(f"I am guest-{number}-x.", "Welcome.") for number in numbers])
        Path("mine.yaml").write_text(f"output: out\nprepare: {{corpus: dialogues, source: chats.jsonl}}\n{stages}")
        return ["pipeline", "mine.yaml"]

    return write


@pytest.mark.parametrize("has_checksums", [True, False], ids=["today's stage", "a stage of 0.1.0"])
def test_edits_to_the_prepared_data_are_not_left_behind_when_the_source_grows(customers, has_checksums):
    headway(*customers(range(10)))
    train = Path("out/data/train.jsonl")
    train.write_text(train.read_text().replace("guest", "[name]"))
    if not has_checksums:
        Path("out/data/.checksums.json").unlink()
        os.utime("out/data/manifest.json", (0, 0))
        for split in ("validation", "test"):
            os.utime(f"out/data/{split}.jsonl", (0, 0))
    headway(*customers(range(10)))
    assert "out/data/train.jsonl was edited" in refusal(*customers(range(11)))
    assert "guest" not in train.read_text()
    Path("out/data").unlink()
    headway(*customers(range(11)))
    assert "guest" in train.read_text()


def test_pruning_drops_old_stages_and_nothing_else(customers, tiny, capsys):
    def files_with(text):
        return [file for file in Path("out").rglob("*") if file.is_file() and text in file.read_bytes()]

    headway(*customers(range(10), f"generator: {{model.pretrained: {tiny('gpt2')}, trainer.max_steps: 1}}"))
    Path("out/stages/my-notes").mkdir()
    words = customers(range(1, 10))
    headway(*words)
    assert "2 old stages" in capsys.readouterr().err and files_with(b"guest-0-x")
    with FileLock("out/.lock"):
        assert "Another pipeline is running" in refusal(*words, "--prune")
    headway(*words, "--prune")
    assert not files_with(b"guest-0-x") and files_with(b"guest-1-x") and not Path("out/generator").is_symlink()
    assert sorted(os.listdir("out/stages")) == [Path("out/data").resolve().name, "my-notes"]


def test_a_stage_is_trained_again_on_a_changed_base_and_pruning_spares_a_base(customers, tiny):
    base = shutil.copytree(tiny("gpt2"), "base")
    words = customers(range(10), "generator: {model.pretrained: base, trainer.max_steps: 1}")
    headway(*words)
    first = Path("out/generator").resolve()
    retrain(base)
    headway(*words)
    second = Path("out/generator").resolve()
    assert second != first
    headway(*customers(range(10), f"generator: {{model.pretrained: {second}, trainer.max_steps: 1}}"), "--prune")
    assert second.exists() and not first.exists()


@pytest.fixture
def online(tiny, sample, tmp_path, monkeypatch):
    """Return a function that runs a pipeline with these further stages, and gives its results."""
    monkeypatch.chdir(tmp_path)
    dialogues = read_jsonl(sample / "train.jsonl")[:24]
    write_jsonl(Path("chats.jsonl"), [dialogue | {"messages": dialogue["messages"][:4]} for dialogue in dialogues])
    text = f"""\
output: out
prepare: {{corpus: dialogues, source: chats.jsonl, outcome: outcome}}
progression: {{recipe: progression/best, model: {{pretrained: {tiny("roberta")}, sentiment: null}}, blend.features: 16}}
generator: {{model.pretrained: "scratch:1x32", trainer.max_steps: 1}}
evaluation: {{report: no}}
"""

    def run(stages=""):
        Path("mine.yaml").write_text(text + stages)
        return json.loads(headway("pipeline", "mine.yaml", "--json"))

    return run


def test_commands_take_a_pipelines_folder_for_the_model_that_they_need(online):
    results = online()
    assert headway("score", "out", "chats.jsonl") == headway("score", "out/progression", "chats.jsonl")
    found = json.loads(headway("evaluate", "out", "--data", "out/data", "--folds=0", "--json"))
    assert found["mae"] == results["evaluation"]["mae"]
    headway("export", "out", "--to", "export")
    assert json.loads(Path("export/headway.json").read_text())["family"] == "generator"
    message = refusal("reply", "chats.jsonl", "--generator=out", "--progression=out/progression")
    assert "Name one of its models: out/generator, out/progression." in message


def test_logs_end_in_an_improved_agent_and_a_cross_fitted_trial(online, tiny, monkeypatch, capsys):
    brief = "trainer.max_steps: 1, data: {batch_size: 1, max_eval_dialogues: 2}, method.max_new_tokens: 3"
    stages = f"reinforce: {{{brief}, env.turns: 1}}\ntrial:\n"
    results = online(stages)
    before, after = results["trial"]["systems"]
    assert (before["name"], after["name"], after["held_out"]) == ("generator", "reinforce", True)
    assert Path(results["trial"]["user"]).samefile("out/halves/second/user")
    assert Path(after["own_outcome_model"]["model"]).samefile("out/halves/first/outcome")
    assert after["replies_a_dialogue"] == 1 and Path("out/trial/report.html").exists()
    assert summary(Path("out/reinforce"))["held_out_partner"]
    captions = " ".join(caption for caption, _ in tables(results["trial"]))
    assert " of out/data, " in captions and " in out/data/test.jsonl." in captions and "stages" not in captions

    capsys.readouterr()
    assert online(stages) == results
    assert {"halves: unchanged.", "reinforce: unchanged.", "trial: unchanged."} < set(
        capsys.readouterr().err.split("\n")
    )
    assert Path(products_of(Path("out"))["generator"]).samefile("out/reinforce")
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello.\n"))
    assert "agent: " in headway("chat", "out", "--embedder", tiny("roberta"), "--rollouts=none")


@pytest.mark.slow
def test_a_progression_stage_without_a_forecast_is_made_again_only_for_a_stage_that_needs_one(online):
    online()
    stored = Path("out/progression").resolve()
    notes = json.loads((stored / "model/headway.json").read_text())
    del notes["forecast"]
    (stored / "model/headway.json").write_text(json.dumps(notes))
    trial = f"trial: {{env: {{path: {ENVIRONMENT}, turns: 1}}, limit: 1"
    online(trial + "}")
    assert Path("out/progression").resolve() == stored
    guide = online(trial + ", rollouts: [best-of-2]}")["trial"]["guide"]
    assert Path("out/progression").resolve() == Path(guide).resolve() != stored
