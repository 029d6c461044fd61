"""The shipped environment in which success needs a fact from before the visible history."""

import json
import runpy

import pytest

from headway.core.files import SHIPPED
from headway.datamodules.text.prompts import recent_start
from support.commands import headway

FILE = SHIPPED / "environments" / "recall.py"
RECALL = runpy.run_path(str(FILE))
SPLITS = ("train", "validation", "test")


def values_in(messages):
    text = " ".join(message["content"] for message in messages)
    return {value for value in RECALL["EVERY_VALUE"] if RECALL["names"](text, value)}


def test_no_value_is_in_two_splits_or_in_the_visible_history():
    used = []
    for split in SPLITS:
        scenarios = RECALL["scenarios"](split)[:64]
        used.append(set().union(*(values_in(scenario["messages"]) for scenario in scenarios)))
        for scenario in scenarios:
            messages = scenario["messages"]
            start = recent_start(len(messages))
            assert len(values_in(messages[:start])) == 4 and scenario["answer"] in values_in(messages[:start])
            assert not values_in(messages[start:])
    assert sum(map(len, used)) == len(set().union(*used))


def test_only_the_answer_alone_succeeds():
    for scenario in RECALL["scenarios"]("validation")[:32]:
        messages = scenario["messages"]
        answer = scenario["answer"]
        said = [message["content"] for message in messages]
        failures = [said[-1], " ".join(said), " ".join(RECALL["EVERY_VALUE"]), "I do not know."]
        for other in values_in(messages) - {answer}:
            failures += [other, f"{answer} or {other}"]
        outcomes = [
            RECALL["outcome"](scenario, [*messages, {"role": "assistant", "content": reply}])
            for reply in [f"It is {answer.upper()}.", *failures]
        ]
        assert outcomes == [1] + [0] * len(failures)


@pytest.mark.parametrize(
    ("text", "value"), [("a peanut allergy", "peanuts"), ("a daisy", "daisies"), ("an iris", "irises")]
)
def test_a_value_counts_in_the_singular(text, value):
    assert RECALL["names"](text, value)


def test_in_a_trial_only_the_whole_history_and_the_memory_show_the_early_turns(endpoint, tiny, tmp_path):
    answer = RECALL["scenarios"]("test")[0]["answer"]

    def script(request, title):
        known = answer if answer in request["text"] else "Nothing."
        update = {"event": "Talk.", "emotion": "calm", "intensity": 1, "profile": known, "agenda": "Help."}
        return {"text": known, "Update": update}.get(title)

    endpoint.script = script
    systems = [f"{variant}:{endpoint.model}" for variant in ("windowed", "prompted", "no-retriever")]
    options = ["--env", FILE, "--limit=1", "--embedder", tiny("roberta"), "--output", tmp_path, "--json"]
    results = json.loads(headway("trial", *systems, *options))
    assert [system["outcome"]["mean"] for system in results["systems"]] == [0, 1, 1]
    # The memory goes with the dialogue, so it is not updated after the last reply.
    assert [request["title"] for request in endpoint.requests].count("Update") == 1
