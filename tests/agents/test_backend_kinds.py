"""The table that chooses a back end by a model's name."""

import json
import os
import shutil
import sys

import pytest

from headway.agents.backend import backend_identity, kind_of, short_name, training_info
from headway.core.errors import HeadwayError
from support.commands import ROOT, read_jsonl, spawn
from support.manual import contributing_examples

NEW_FILE, NEW_LINE = contributing_examples("Adding a back end")


def test_a_back_end_is_one_new_file_and_one_line(cards, tmp_path):
    agents = tmp_path / "source/headway/agents"
    shutil.copytree(ROOT / "agents", agents)
    (agents / "backends/fixed.py").write_text(NEW_FILE)
    table = agents / "backend.py"
    table.write_text(table.read_text().replace("KINDS = [\n", "KINDS = [\n" + NEW_LINE))
    for other in ("endpoint.py", "local.py"):
        (agents / "backends" / other).write_text("raise SystemExit('a back end was imported without need')")
    path = os.pathsep.join(filter(None, [str(tmp_path / "source"), os.environ.get("PYTHONPATH")]))

    (tmp_path / "task.yaml").write_text("extends: support\nsafety: false")
    models = ["--agent", "fixed:Tell me more.", "--user", "fixed:I am tired."]
    prompted = ["--without", "memory", "retriever", "planner", "--task", "task.yaml"]
    job = ["--cards", cards, "--limit=1", "--turns=1", "--out", "out.jsonl"]
    spawn(
        sys.executable,
        "-m",
        "headway.cli",
        "simulate",
        *models,
        *prompted,
        *job,
        cwd=tmp_path,
        env={"PYTHONPATH": path},
    )

    (dialogue,) = read_jsonl(tmp_path / "out.jsonl")
    assert [message["content"] for message in dialogue["messages"]] == ["I am tired.", "Tell me more."]
    assert json.loads((tmp_path / ".out.jsonl.job").read_text())["settings"]["model"] == "fixed:Tell me more."


def test_an_endpoints_model_is_known_by_its_name_wherever_it_is_served():
    model = "team@llama@http://127.0.0.1:1/v1"
    assert backend_identity(model) == "team@llama at an endpoint"
    assert short_name(model) == "team@llama"
    assert training_info(model) == {}
    assert not kind_of(model).local
    with pytest.raises(HeadwayError, match="Name the endpoint's model too"):
        kind_of("http://127.0.0.1:1/v1")


def test_any_other_name_is_a_local_model(tmp_path):
    model = str(tmp_path)
    assert kind_of(model).local
    assert short_name(model) == model
    assert backend_identity(model) == str(tmp_path.resolve())
    (tmp_path / "headway.json").write_text('{"format_version": 1, "corpora": ["esconv"]}')
    assert training_info(model)["corpora"] == ["esconv"]
