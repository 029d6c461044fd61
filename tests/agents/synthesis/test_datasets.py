"""Simulating, annotating, cleaning and reviewing, through the CLI."""

import json

import pytest
from openpyxl import load_workbook

from headway.datamodules.reading.cards import is_chinese, read_cards
from support.commands import chat, headway, read_jsonl, refusal, summary, write_jsonl, write_splits


@pytest.fixture
def simulated(endpoint, cards, tiny, tmp_path):
    models = ["--agent", endpoint.model, "--user", endpoint.model, "--embedder", tiny("roberta")]
    headway("simulate", *models, "--cards", cards, "--turns=3", "--concurrency=1", "--out", tmp_path / "made.jsonl")
    return tmp_path / "made.jsonl"


def test_a_simulation_trains_a_planner_on_every_step_and_that_drives_the_agent(
    simulated, endpoint, arguments, cards, tiny, tmp_path
):
    dialogues = read_jsonl(simulated)
    assert [d["id"] for d in dialogues] == ["10", "11", "12", "13"] and dialogues[0]["messages"][0]["role"] == "user"
    assert {"profile", "states", "agenda", "recalled"} <= dialogues[0]["messages"][-1]["memory"].keys()
    assert sum("in Chinese" in request["text"] for request in endpoint.requests) == 3
    data = write_splits(tmp_path / "data", dialogues[:2], dialogues[2:3])
    headway("train", *arguments("planner", tmp_path / "run", "--data.path", data, "--data.batch_tokens=4000"))
    steps = ("queries", "recall", "analysis", "plan", "reply", "memory")
    assert {f"{step}_loss" for step in steps} <= summary(tmp_path / "run")["validation"].keys()
    models = ["--agent", tmp_path / "run", "--user", tiny("smollm2"), "--embedder", tiny("roberta")]
    brief = ["--limit=2", "--turns=1", "--max-new-tokens=5", "--without", "memory"]
    found = json.loads(headway("simulate", *models, *brief, "--cards", cards, "--out", tmp_path / "tuned.jsonl"))
    assert found["completion_tokens"] > 20 and all(
        d["messages"][1]["plan"] for d in read_jsonl(tmp_path / "tuned.jsonl")
    )


def test_annotating_keeps_peoples_labels_and_lets_only_the_plan_see_the_reply(endpoint, tiny, tmp_path):
    labelled = {"acts": [{"act": "providing_information", "source_label": "Information"}]}
    roles = ["assistant", "user", "user", "assistant", "assistant", "user", "assistant", "user"]

    def annotated(name, last):
        messages = [{"role": role, "content": f"Text {i}{'!' * (i >= last)}"} for i, role in enumerate(roles)]
        messages[3]["plan"] = labelled
        file = write_jsonl(tmp_path / f"{name}.jsonl", [{"messages": messages, "mine": 1}])
        headway("annotate", file, "--agent", endpoint.model, "--embedder", tiny("roberta"), "--out", tmp_path / name)
        (dialogue,) = read_jsonl(tmp_path / name)
        assert [m["content"] for m in dialogue["messages"]] == [m["content"] for m in messages] and dialogue["mine"]
        return dialogue["messages"]

    first, second = annotated("a", 99), annotated("b", 3)  # the mock's answers are a hash of what it is shown
    assert (
        first[:3] == second[:3] and first[3]["plan"] != second[3]["plan"] and first[6]["memory"] != second[6]["memory"]
    )
    assert all(first[3][key] == second[3][key] for key in ("memory", "analysis", "local_goal"))
    (act,) = first[3]["plan"]["acts"]
    assert act.pop("parameters") and act == labelled["acts"][0] and first[4]["plan"]


def test_cleaning_validates_prunes_and_proofreads(simulated, endpoint, tmp_path):
    dialogues = read_jsonl(simulated)
    del dialogues[1]["messages"][1]["plan"]
    words = ["clean", write_jsonl(tmp_path / "in", dialogues), "--model", endpoint.model, "--out", tmp_path / "out"]
    found = json.loads(headway(*words))
    assert (found["dialogues"], found["left_out"], found["messages_pruned"]) == (3, {"a reply without a plan": 1}, 6)
    cleaned, before = min(read_jsonl(tmp_path / "out"), key=lambda d: d["id"]), dialogues[0]["messages"]
    assert [m["content"] for m in cleaned["messages"]] == [m["content"] for m in before[:4]]
    assert cleaned["messages"][3]["analysis"] != before[3]["analysis"] and len(cleaned["memory"]["states"]) == 2
    assert (
        cleaned["memory"]["states"][0]
        == cleaned["messages"][3]["memory"]["states"][0]
        != before[3]["memory"]["states"][0]
    )
    assert json.loads(headway(*words))["new"] == 0


def test_a_review_sheet_goes_out_and_comes_back(simulated, tmp_path):
    dialogues = read_jsonl(simulated)
    dialogues[3]["messages"][1]["content"] = "=SUM(A1)\n- two\x07 lines"
    words = ["review", write_jsonl(tmp_path / "in", dialogues), "--sheet"]
    for name in ("s.csv", "s.xlsx"):
        headway(*words, tmp_path / name)
        assert json.loads(headway(*words, tmp_path / name, "--out", tmp_path / f"{name}.out"))["cells_changed"] == 0
        assert read_jsonl(tmp_path / f"{name}.out") == dialogues
    book = load_workbook(tmp_path / "s.xlsx")
    for cell, text in {
        "E2": "Providing Information: a fact",
        "I3": "exam -> fear (4)",
        "K3": "End",
        "K5": "drop",
    }.items():
        book.active[cell] = text
    book.save(tmp_path / "s.xlsx")
    counts = json.loads(headway(*words, tmp_path / "s.xlsx", "--out", tmp_path / "out"))
    first = read_jsonl(tmp_path / "out")[0]["messages"]
    assert counts == {"dialogues": 3, "dropped": 1, "cut": 1, "cells_changed": 2, "replies_not_in_sheet": 0}
    assert len(first) == 4
    assert first[1]["plan"] == {"acts": [{"act": "providing_information", "parameters": {"content": "a fact"}}]}
    assert first[3]["memory"]["states"] == [{"event": "exam", "emotion": "fear", "intensity": 4}]
    book.active.delete_rows(6, 2)
    book.save(tmp_path / "s.xlsx")
    assert json.loads(headway(*words, tmp_path / "s.xlsx", "--out", tmp_path / "less"))["replies_not_in_sheet"] == 2
    assert read_jsonl(tmp_path / "less") == read_jsonl(tmp_path / "out")
    book.active["E4"] = "joking"
    book.save(tmp_path / "s.xlsx")
    assert "row 4, column plan" in refusal(*words, tmp_path / "s.xlsx", "--out", tmp_path / "other")


def test_statistics(tmp_path):
    found = json.loads(
        headway("stats", write_jsonl(tmp_path / "d", [chat("ab", "cde", "f", "g"), chat("x")]), "--json")
    )
    assert list(found["dialogues"].values())[:5] == [2, 2, 1, 4, None]
    assert found["plans"] == {"plans": 2, "acts": 2, "acts a plan": 1, "questioning_and_clarification": 2}


def test_the_baselines_corpora_are_read_and_train_bare_replies(arguments, tmp_path):
    scenes = [
        {"scene": "x", "content": [{"User": f"Hi {i}"}, {"AI Strategy": "Others", "AI": "Hello"}]} for i in range(5)
    ]
    (tmp_path / "extes.json").write_text(json.dumps(scenes))
    write_jsonl(tmp_path / "augesc.json", [[["usr", f"Hi {i}"], ["sys", "Hello"]] for i in range(5)])
    for name in ("extes", "augesc"):
        assert json.loads(headway("prepare", name, "--source", tmp_path / f"{name}.json", "--out", tmp_path / name))[
            "corpora"
        ] == [name]
        words = arguments("planner", "unused", "--data.path", tmp_path / name, "--data.plans=false")
        headway("preview", *words, "--dump", tmp_path / f"{name}.dump")
        (system, user), completion = read_jsonl(tmp_path / f"{name}.dump")[0].values()
        assert "JSON" not in system["content"] and user["content"][:-1] == "Hi " and completion[0]["content"] == "Hello"
    assert "line 1" in refusal("prepare", "augesc", "--source", tmp_path / "extes.json", "--out", tmp_path / "x")


def test_the_real_role_cards(real_corpora):
    english, chinese = (real_corpora / f"role_cards/card_high_{language}.json" for language in ("en", "zh"))
    assert [len(read_cards(english, left)) for left in ([], ["esconv"], ["esconv", "extes"])] == [331, 173, 103]
    assert [{is_chinese(card.base) for card in read_cards(file)} for file in (english, chinese)] == [{False}, {True}]


def test_an_edited_last_line_without_its_newline_is_kept(simulated, endpoint, cards, tiny):
    edited = simulated.read_text().replace("Said ", "Edited ").rstrip()
    simulated.write_text(edited)
    models = ["--agent", endpoint.model, "--user", endpoint.model, "--embedder", tiny("roberta")]
    assert json.loads(headway("simulate", *models, "--cards", cards, "--turns=3", "--out", simulated))["new"] == 0
    assert simulated.read_text() == edited + "\n"


@pytest.mark.parametrize("job", ["clean", "annotate"])
def test_a_result_is_not_kept_after_its_inputs_plan_was_corrected(job, endpoint, tiny, tmp_path):
    dialogues = [chat("Hello.", "What now?", id="a"), chat("Hi.", "What else?", id="b")]
    source, out = write_jsonl(tmp_path / "in.jsonl", dialogues), tmp_path / "out.jsonl"
    model = ["--model"] if job == "clean" else ["--embedder", tiny("roberta"), "--agent"]
    words = [job, source, *model, endpoint.model, "--concurrency=1", "--out", out]
    headway(*words)
    first, second = read_jsonl(out)
    dialogues[1]["messages"][1]["plan"] = {"acts": [{"act": "providing_information", "source_label": "Fact"}]}
    write_jsonl(source, dialogues)
    assert "an earlier version of b" in (message := refusal(*words)) and "out.jsonl, line 2" in message
    del first["input_hash"]  # Release 0.1.0 stored none.
    write_jsonl(out, [first])
    assert json.loads(headway(*words))["new"] == 1
    assert read_jsonl(out)[1]["messages"][1]["plan"]["acts"][0]["source_label"] == "Fact" not in str(second)
