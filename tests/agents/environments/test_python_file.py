"""A user's own environment, and the ways in which it can go wrong."""

import asyncio
import re

import pytest

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.environments.loop import Speaker, Start, Turn
from headway.agents.environments.opening import open_environment
from headway.agents.settings import EnvironmentSettings
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message

SOURCE = """\
import os, random, re, sys
def scenarios(split):
    pass  # scenarios
    return [{"id": n, "assistant": "Sell.", "user": "Buy.", "hidden": {"turns": {n}}} for n in range(4)]
def respond(scenario, messages):
    turns = scenario["hidden"]["turns"].pop()
    if turns == 3:
        pass  # respond
    said = len(messages)
    messages[0]["content"] = "changed"
    print("noise")
    return None if said > 2 * turns else f"{random.random()}"
def outcome(scenario, messages):
    if scenario["id"] == 3:
        pass  # outcome
    return len(messages)
"""


class Seller(Speaker):
    async def speak(self, view):
        assert "hidden" not in repr(view) and "Buy." not in repr(view)
        await asyncio.sleep(0)
        return Turn(view.side, Message(role=view.side, content="For sale."))


def play(tmp_path, source, on_end=None, at_once=None, seed=0, **options):
    file = tmp_path / "shöp.py"
    file.write_text(source)
    with open_environment(EnvironmentSettings(path=str(file), **options), Backends(BackendOptions())) as environment:
        starts = [Start(scenario, (seed,)) for scenario in environment.scenarios("test")]
        return asyncio.run(environment.play(Seller(), starts, on_end=on_end, at_once=at_once))


def test_a_file_plays_the_user_with_seeded_chance_and_cannot_change_what_it_is_given(tmp_path, capfd):
    dialogues = play(tmp_path, SOURCE, turns=3)
    assert [(dialogue.outcome.value, dialogue.ended) for dialogue in dialogues] == [
        (1, True),
        (3, True),
        (5, True),
        (6, False),
    ]
    assert {dialogue.messages[0].content for dialogue in dialogues} == {"For sale."}
    assert len({message.content for message in dialogues[3].messages}) == 4
    assert dialogues == play(tmp_path, SOURCE, turns=3, at_once=1)
    assert dialogues[3].messages != play(tmp_path, SOURCE, turns=3, seed=1)[3].messages
    assert not capfd.readouterr().out


@pytest.mark.parametrize(
    ("function", "code", "cause"),
    [
        ("respond", "1 / 0", "line 8: respond, in scenario 3, raised ZeroDivisionError"),
        ("respond", "sys.exit()", "line 8: respond, in scenario 3, raised SystemExit"),
        ("respond", "return 5", "line 8: respond, in scenario 3, returned a value of type int"),
        ("respond", "return 'x' * 100_001", "line 8: respond returned a text that is no message"),
        (
            "respond",
            "re.match('(a+)+b', 'a' * 99)",
            "line 8: respond, in scenario 3, was stuck here at its time limit of 1 s",
        ),
        ("respond", "os.abort()", "line 8: respond, in scenario 3, ended the file's process"),
        ("outcome", "return float('nan')", "line 15: outcome, in scenario 3, returned NaN"),
        ("outcome", "return '1'", "line 15: outcome, in scenario 3, returned a value of type str"),
    ],
)
def test_a_fault_names_its_line_and_the_finished_dialogues_still_arrive(tmp_path, function, code, cause):
    finished = []
    with pytest.raises(HeadwayError, match=re.escape(f"shöp.py, {cause}")):
        source = SOURCE.replace(f"pass  # {function}", code)
        play(tmp_path, source, finished.append, at_once=1, timeout=1 if "stuck" in cause else 60)
    assert [dialogue.outcome.value for dialogue in finished] == [1, 3, 5]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import os", "import no_such_module, os", "line 1: importing the file raised ModuleNotFoundError"),
        ("pass  # outcome", "pass pass", "line 15: importing the file raised SyntaxError"),
        ("def outcome", "def result", "lacks the function outcome(scenario, messages)"),
        ("def respond", "def answer", "needs --env.user"),
        ("respond(scenario, messages)", "respond(scenario)", "line 5: respond, in scenario 0, raised TypeError"),
        ("pass  # scenarios", "return {}", "line 3: scenarios('test') returned a value of type dict"),
        (
            "pass  # scenarios",
            "return [{'messages': [{}]}]",
            "line 3: in item 0 of scenarios('test'), messages[0].role",
        ),
        ('"id": n', '"id": 1', "line 4: two items of scenarios('test') have the id 1"),
    ],
)
def test_a_file_that_is_no_environment_is_refused(tmp_path, old, new, cause):
    with pytest.raises(HeadwayError, match=re.escape(cause)):
        play(tmp_path, SOURCE.replace(old, new))


def test_dialogues_that_wait_for_their_batch_of_outcomes_arrive_after_a_fault(tmp_path, monkeypatch):
    monkeypatch.setattr("headway.agents.environments.python_file.FileEnvironment.outcomes_at_once", 64)
    finished = []
    with pytest.raises(HeadwayError, match="line 8"):
        play(tmp_path, SOURCE.replace("pass  # respond", "assert len(messages) < 7"), finished.append)
    assert [dialogue.outcome.value for dialogue in finished] == [1, 3, 5]


def test_a_file_that_opens_itself_is_refused(tmp_path):
    """Its depth is counted in a file, so that the test ends even if nothing stops the chain."""
    driver = """
import pathlib
from headway.agents.environments.python_file import _RunningFile
depth = pathlib.Path(__file__).with_suffix(".depth")
with depth.open("a") as file:
    file.write("x")
if len(depth.read_text()) < 3:
    _RunningFile(pathlib.Path(__file__), "shöp.py", 60).call("load", [], 0, "loading")
"""
    with pytest.raises(HeadwayError, match=r"line \d+: .* opens itself"):
        play(tmp_path, SOURCE + driver)
    assert (tmp_path / "shöp.depth").read_text() == "x"
