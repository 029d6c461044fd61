import io
import json

import pandas as pd
import pytest

from support.commands import headway, read_jsonl, refusal, summary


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
    assert f"progression: mae {found['progression']['mae']:.2f}, training_mean" in headway("pipeline", "mine.yaml")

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
        ("goal: x", "prepare: Field required"),
    ],
)
def test_a_fault_in_the_file_is_named_before_any_stage_runs(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    assert cause in refusal("pipeline", tmp_path / "mine.yaml", "--output", tmp_path / "out")
    assert not (tmp_path / "out").exists()
