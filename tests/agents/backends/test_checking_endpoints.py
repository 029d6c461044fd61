"""A long job tries every endpoint before it asks any of them for work."""

import pytest
import yaml

from support.commands import headway, refusal
from support.providers import Gemini, running


def commands(good, other, cards, folder):
    """Return commands in which `other` would be asked only after `good` had worked."""
    task = folder / "task.yaml"
    task.write_text("extends: support\nsafety: false\nmetrics: {warmth: Rate its warmth.}")
    playing = ["--cards", cards, "--limit=1", "--turns=1", "--task", task]
    bare = ["--without", "memory", "retriever", "planner"]
    compare = ["compare", f"prompted:{good}", *playing, "--user", good, "--output", folder / "out"]
    trial = [
        "trial",
        good,
        "--env",
        cards,
        "--limit=2",
        "--env.turns=1",
        "--env.user",
        good,
        "--output",
        folder / "out",
    ]
    return {
        "agent": ["simulate", "--agent", other, "--user", good, *playing, *bare, "--out", folder / "out.jsonl"],
        "judge": [*compare, "--judge", other],
        "second system": [*compare[:2], f"prompted:{other}", *compare[2:], "--judge", good],
        "trial's judge": [*trial, "--env.judge", other],
    }


SLOWER = [pytest.param(part, marks=pytest.mark.slow) for part in ("judge", "second system", "trial's judge")]


@pytest.mark.parametrize("part", ["agent", *SLOWER])
def test_a_wrong_key_stops_a_job_at_once_and_a_finished_job_needs_no_server(part, endpoint, cards, tmp_path):
    provider = Gemini(key="another")
    with running(provider) as model:
        words = commands(endpoint.model, model, cards, tmp_path)[part]
        message = refusal(*words)
        assert "before the work began" in message and "HEADWAY_API_KEY" in message
        assert provider.greetings == 1 and not provider.requests and not endpoint.requests

        provider.key = "none"
        headway(*words)
        assert provider.requests

        provider.key = "another"
        greetings = provider.greetings
        headway(*words)
        assert provider.greetings == greetings


def test_a_pipeline_tries_its_judge_before_it_trains(cards, tmp_path):
    with running(Gemini(key="another")) as model:
        trial = {"env": {"path": str(cards), "judge": model}}
        stages = {"prepare": "sample", "generator": "generator/small", "trial": trial}
        (tmp_path / "pipeline.yaml").write_text(yaml.safe_dump(stages | {"output": str(tmp_path / "out")}))
        assert "HEADWAY_API_KEY" in refusal("pipeline", tmp_path / "pipeline.yaml")
    assert not (tmp_path / "out").exists()
