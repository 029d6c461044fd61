import csv
import json
import re
import runpy
from pathlib import Path

import pytest
import yaml

from headway.apps import demo
from support.commands import ROOT, headway, read_jsonl
from support.manual import blocks
from support.manual_results import assert_shows

HELPDESK = runpy.run_path(str(demo.ENVIRONMENT))


def stays(scenario, *replies):
    messages = list(scenario["messages"])
    for reply in replies:
        messages.append({"role": "assistant", "content": reply})
        if (answer := HELPDESK["respond"](scenario, messages)) is None:
            break
        messages.append({"role": "user", "content": answer})
    return HELPDESK["outcome"](scenario, messages)


def test_the_customer_stays_only_with_an_agent_who_responds_to_what_they_say():
    splits = [HELPDESK["scenarios"](split) for split in ("train", "validation", "test")]
    customers = [json.dumps([s["messages"], s["reason"], s["worry"]]) for split in splits for s in split]
    assert len(set(customers)) == len(customers)
    for scenario in splits[2]:
        remedy = HELPDESK["REASONS"][scenario["reason"][0]][1]
        answer = HELPDESK["WORRIES"][scenario["worry"][0]][1]
        assert stays(scenario, "Why?", remedy, answer) == stays(scenario, "Why?", "Hm.", remedy, answer) == 1
        assert stays(scenario, "Hm.", "Why?", "Hm.", remedy, answer) == 0
        assert stays(scenario, "Why?", "discount pause replace express", "today any time set it up", answer) == 0


def test_the_demo_tells_its_story_from_its_own_results_and_can_be_run_again(tiny, tmp_path, monkeypatch):
    plan = yaml.safe_load(demo.PIPELINE.read_text())
    plan["progression"] |= {"model.pretrained": str(tiny("roberta")), "blend.features": 16}
    plan["generator"] |= {"model.pretrained": "scratch:1x32", "trainer.max_steps": 2}
    plan["reinforce"] |= {"trainer.max_steps": 1, "data.max_eval_dialogues": 2, "data.batch_size": 1, "env.turns": 2}
    plan["trial"] = {"limit": 3, "rollouts": "best-of-2"}
    for stage in ("progression", "generator", "reinforce"):
        plan[stage]["trainer.logger"] = False
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "PIPELINE", Path("plan.yaml"))
    Path("plan.yaml").write_text(yaml.safe_dump(plan))
    Path("out").mkdir()
    Path("out/helpdesk.py").write_text(demo.ENVIRONMENT.read_text().replace("customers[300:]", "customers[300:360]"))

    text = headway("demo", "--output=out")
    with Path("out/chats.csv").open() as file:
        assert {row["stayed"] for row in csv.DictReader(file)} == {"0", "1"}
    first_lost = next(d for d in read_jsonl(Path("out/data/test.jsonl")) if not d["attributes"]["stayed"])
    assert re.findall(r"^ +\d+% +\w+: (.*)", text, re.MULTILINE) == [m["content"] for m in first_lost["messages"]]
    systems = json.loads(Path("out/trial/results.json").read_text())["systems"]
    assert [system["name"] for system in systems] == [
        "generator",
        "reinforce",
        "best-of-2:generator",
        "best-of-2:reinforce",
    ]
    assert [system["held_out"] for system in systems] == [True, False, True, False]
    assert all(part in text for part in ("scripted", "Before training", "After training", "headway chat out"))
    assert headway("demo", "--output=out") == text


@pytest.mark.slow
def test_online_training_keeps_more_of_the_demos_customers(tiny, tmp_path, monkeypatch):
    plan = yaml.safe_load(demo.PIPELINE.read_text())
    plan["progression"]["model.pretrained"] = str(tiny("roberta"))
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan))
    monkeypatch.setattr(demo, "PIPELINE", tmp_path / "plan.yaml")
    text = headway("demo", "--output", tmp_path / "out")
    assert "reinforce scores higher than generator" in text
    shown = next(block.text for block in blocks(ROOT / "README.md") if block.language == "output")
    # The trained agent's own words may differ on another processor, so the check ends before them.
    assert_shows(shown.partition("After training")[0], text)
