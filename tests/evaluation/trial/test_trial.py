"""Trials in a Python file, whose systems are served by a stand-in for an endpoint."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from headway.cli.main import main
from support.browser import opened
from support.commands import headway, read_jsonl, refusal

SOURCE = """\
import os, random
def scenarios(split):
    return [{"id": n, "messages": [{"role": "user", "content": f"{split} {n}: <b>say</b> yes"}]} for n in range(12)]
def respond(scenario, messages):
    return f"Luck {random.random()}" if len(messages) < 3 else None
def outcome(scenario, messages):
    if scenario["id"] == 5 and os.path.exists("broken"):
        raise ValueError("no")
    return float("yes" in messages[1]["content"] or scenario["id"] < 3)
"""


@pytest.fixture
def served(endpoint, tmp_path, monkeypatch):
    """Return a function that names a model which always says its own name."""
    monkeypatch.chdir(tmp_path)
    Path("shop.py").write_text(SOURCE)
    endpoint.script = lambda request, title: request["model"] if title == "text" else None
    return lambda name: endpoint.model.replace("mock@", f"{name}@")


def trial(*words):
    return json.loads(headway("trial", *words, "--env", "shop.py", "--json"))


def test_systems_meet_the_same_chance_and_are_tested_against_the_first(served):
    systems = [served("no"), served("yes:8b"), served("never")]
    results = trial(*systems)
    first, better, same = results["systems"]
    assert [system["outcome"]["mean"] for system in results["systems"]] == [0.25, 1, 0.25]
    test = better["against_first"]
    assert (test["better"], test["worse"], test["p"], test["p_corrected"]) == (9, 0, 2 / 2**9, 4 / 2**9)
    assert first["against_first"] is None and same["against_first"]["p"] == 1
    assert (first["variety"], first["replies_a_dialogue"], first["held_out"]) == (1 / 24, 2, None)

    luck = [{d["id"]: d["messages"][2]["content"] for d in read_jsonl(Path(s["file"]))} for s in (first, better)]
    assert luck[0] == luck[1] and len(set(luck[0].values())) == 12
    text = " ".join(headway("trial", *systems, "--env", "shop.py").split())
    assert f"{systems[1]} scores higher than" in text and f"{systems[2]} has the same outcome as" in text
    assert "is not shown to differ" in trial(*systems[:2], "--limit=5")["verdict"][1]


def test_nothing_is_played_twice_and_a_change_is_noticed(served, endpoint, capsys):
    def new_dialogues(*words):
        endpoint.requests.clear()
        trial(*words)
        return len(endpoint.requests) / 2

    assert new_dialogues(served("no"), "--limit=4") == 4
    assert new_dialogues(served("yes"), served("no"), "--limit=6") == 6 + 2
    assert new_dialogues(served("no"), "--limit=6", "--seeds=2") == 6
    assert new_dialogues(served("no"), "--limit=2", "--split=validation") == 2
    assert new_dialogues(served("no"), "--limit=2", "--temperature=0") == 2
    Path("shop.py").write_text(SOURCE.replace("< 3)", "< 0)"))
    capsys.readouterr()
    assert trial(served("no"), "--limit=2")["systems"][0]["outcome"]["mean"] == 0
    assert "plays anew" in capsys.readouterr().err


def test_a_failing_environment_or_endpoint_loses_nothing(served, endpoint):
    words = ["trial", served("yes"), "--env=shop.py", "--json", "--concurrency=1", "--retries=0"]
    Path("broken").touch()
    assert "shop.py, line 8" in refusal(*words)
    (journal,) = Path("checkpoints/trials").rglob("*.jsonl")
    assert len(read_jsonl(journal)) == 5

    Path("broken").unlink()
    with journal.open("a") as file:
        file.write('{"id": "cut off by a ki')
    endpoint.script = lambda request, title: (500, {}) if "test 7:" in request["text"] else "yes"
    with redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit, match="1 failed"):
        main(words)
    results = json.loads(output.getvalue())
    assert (results["scenarios"], results["failed_scenarios"]) == (11, 1) and "left out" in results["verdict"][-1]

    endpoint.script = lambda request, title: "yes"
    endpoint.requests.clear()
    assert json.loads(headway(*words))["scenarios"] == 12 and len(endpoint.requests) == 2
    journal.write_text(journal.read_text().replace('"format_version":1', '"format_version":2'))
    assert "line 1: a later release" in refusal(*words)


def test_the_agent_and_its_ablations_take_their_own_steps(served, endpoint, tiny):
    def steps(variant):
        endpoint.requests.clear()
        trial(f"{variant}:{served('yes')}", "--limit=1", "--embedder", tiny("roberta"))
        assert all("Help the user." in request["text"] for request in endpoint.requests if request["title"] == "text")
        return {request["title"] for request in endpoint.requests}

    assert steps("prompted") == {"text"} < steps("no-planner") < steps("dycop")


def test_the_report_shows_text_as_text_side_by_side_on_a_phone(served, endpoint, tmp_path):
    endpoint.script = lambda request, title: "<img src=x onerror=alert(1)> " + "long" * 80
    headway("trial", served("one"), served("two"), "--env=shop.py", "--limit=2", "--report=trial.html")
    with opened((tmp_path / "trial.html").as_uri()) as page:
        page.set_viewport_size({"width": 375, "height": 700})
        left, right = (section.bounding_box() for section in page.locator("details section").all()[:2])
        assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"] <= 375 - right["width"]
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert "<img src=x" in page.inner_text("details") and not page.locator("img, b").count()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("dycob:some/model", "Did you mean 'dycop'?"),
        ("dycop:", "lacks its model"),
        ("2x2x3:CHAT", "rollouts need a generator"),
        ("dycop:G", "needs a chat model"),
        ("2x2:G", "no way to look ahead"),
        ("2x2x3:G", "need --guide"),
        ("G --guide=G", "--guide is for a system with rollouts"),
        ("G --halves=here", "--halves is for a corpus"),
        ("G --logs-only", "--logs-only is for `deal`"),
        ("G --temperature=1", "Did you mean --env.temperature?"),
        ("G --env.turns=0", "--env.turns: "),
        ("G --env.judge=CHAT", "--env.judge is not for a Python file"),
        ("G --report=shop.py", "would overwrite"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_played(served, runs, words, cause):
    words = [word.replace("G", str(runs("generator"))).replace("CHAT", served("yes")) for word in words.split()]
    assert cause in refusal("trial", *words, "--env=shop.py")
    assert not Path("checkpoints").exists()
