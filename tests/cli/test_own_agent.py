"""A chat model with the user's own system prompt, goal and acts, from training to the prompts that it is asked."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from headway.agents.answers import plan_shape
from headway.agents.backend import BackendOptions, Backends
from headway.agents.environments.opening import open_environment
from headway.agents.settings import EnvironmentSettings, Parts
from headway.apps.assistant import Assistant
from headway.datamodules.schema import Dialogue, Message
from headway.datamodules.tasks import default_task_name, load_task
from headway.datamodules.text.prompts import system_text
from headway.models.loading.trained_task import trained_task
from headway.train.config.recipe import load_recipe
from headway.train.publish.export import export
from support.chats import answered, said
from support.commands import headway, read_jsonl, refusal, summary, write_jsonl, write_splits

PROMPT = "Rules:\nTone: warm  # always\nYou work for Plumtree."
CHAT = [said("Where is my parcel?"), answered("Which order?"), said("The blue one."), answered("It comes today.")]


@pytest.fixture(scope="module")
def responder(arguments, tmp_path_factory):
    """Gives the words that train responder/small on one chat."""
    data = write_splits(tmp_path_factory.mktemp("chats"), [{"messages": CHAT}] * 2, [{"messages": CHAT}])
    return lambda output, *more: ["responder/small", *arguments("planner", output, "--data.path", data, *more)[1:]]


@pytest.fixture(scope="module")
def prompted(responder, tmp_path_factory):
    run = tmp_path_factory.mktemp("prompted") / "run"
    headway("train", *responder(run, "--data.system_prompt", PROMPT))
    return run


def served(model, tiny, **settings):
    """Return the texts that the model is given to continue when it is served the chat's first message, and its turn."""
    options = BackendOptions(temperature=0, max_tokens=2)
    prompts = []
    with Assistant(agent=str(model), embedder=str(tiny("roberta")), options=options, **settings) as assistant:
        backend = assistant.backends[str(model)]
        search = backend._search
        backend._search = lambda cache, tokens, *rest: prompts.append(tokens) or search(cache, tokens, *rest)
        turn = assistant.reply(CHAT[0]["content"])
    return [backend.renderer.decode(prompt) for prompt in prompts], turn


def system_of(text):
    return text.removeprefix("<|im_start|>system\n").partition("<|im_end|>")[0]


def bare_system_prompt(model):
    """Return the system prompt that follows from what is stored with a model, or None if Headway did not tune it."""
    task = trained_task(model)
    return system_text(task.goal, acts={}, own=task.system_prompt) if task else None


def trained_on(words, tmp_path):
    """Return the system message of each training example."""
    headway("preview", *words, "--dump", tmp_path / "dump")
    return {record["prompt"][0]["content"] for record in read_jsonl(tmp_path / "dump")}


def test_the_recipes_system_prompt_is_the_whole_one_in_training_and_when_served(responder, prompted, tiny, tmp_path):
    assert trained_on(responder("unused", "--data.system_prompt", PROMPT), tmp_path) == {PROMPT}
    (asked,), _ = served(prompted, tiny)
    assert system_of(asked) == bare_system_prompt(prompted) == PROMPT
    assert bare_system_prompt(tiny("qwen2")) is None


def test_the_recipes_system_prompt_wins_over_the_tasks_and_that_over_the_datas(responder, tmp_path):
    data = write_splits(tmp_path / "data", [{"messages": [{"role": "system", "content": "Of the data."}, *CHAT]}])
    (tmp_path / "task.yaml").write_text("extends: service\nsystem_prompt: Of the task.")
    words = responder("unused", "--data.path", data)
    assert trained_on(words, tmp_path) == {"Of the data."}
    words += ["--data.task", tmp_path / "task.yaml"]
    assert trained_on(words, tmp_path) == {"Of the task."}
    assert trained_on([*words, "--data.system_prompt=Of the recipe."], tmp_path) == {"Of the recipe."}


@pytest.mark.parametrize("text", [PROMPT, '{"name": "Ava"}', "---\nname: Ava", "!Be brief", "# Role", "[x]", "no"])
def test_a_system_prompt_is_never_read_as_yaml(text):
    assert load_recipe("responder/small", ["--data.system_prompt", text]).data.system_prompt == text


def test_a_files_name_is_not_taken_for_a_system_prompt(responder, tmp_path):
    file = tmp_path / "prompt.txt"
    file.write_text(PROMPT)
    assert f"$(cat {file})" in refusal("train", *responder(tmp_path / "run", "--data.system_prompt", file))
    longer_than_a_path = "Be kind. " * 1000
    assert load_recipe("responder/small", ["--data.system_prompt", longer_than_a_path]).data.system_prompt


def test_an_exported_adapter_reads_text_as_its_run_does(prompted, tiny, tmp_path):
    """This base's config overrules the class that its tokenizer's files name, and an adapter has no config."""
    export(prompted, tmp_path / "adapter")
    exported, base = (AutoTokenizer.from_pretrained(folder) for folder in (tmp_path / "adapter", tiny("qwen2")))
    text = "Order 1000 hasn'T come.\n\n(the blue one)"
    assert exported.get_vocab() == base.get_vocab()
    assert exported.encode(text) == base.encode(text)


def test_a_model_without_a_system_prompt_is_asked_with_its_recipes_goal(responder, tiny, tmp_path):
    headway("train", *responder(tmp_path / "run", "--data.goal=Find the parcel."))
    expected = system_text("Find the parcel.", acts={})
    headway("export", tmp_path / "run", "--to", tmp_path / "export")
    (asked,), _ = served(tmp_path / "export", tiny)
    assert system_of(asked) == bare_system_prompt(tmp_path / "export") == expected

    # Release 0.1.0 kept the goal in the run's recipe alone.
    model = tmp_path / "run/model"
    (model / "task.json").unlink()
    notes = json.loads((model / "headway.json").read_text())
    first_keys = "family goal base_model data corpora recipe metrics context_tokens".split()
    (model / "headway.json").write_text(json.dumps({"format_version": 1} | {key: notes[key] for key in first_keys}))
    (asked,), _ = served(tmp_path / "run", tiny)
    assert system_of(asked) == expected


def test_a_model_that_has_lost_its_prompt_says_so(prompted, tmp_path, caplog):
    export(prompted, tmp_path / "pushed", name="someone/model")
    assert not any(b"Plumtree" in file.read_bytes() for file in (tmp_path / "pushed").iterdir())
    assert "Plumtree" not in bare_system_prompt(tmp_path / "pushed") and "which are not here" in caplog.text
    shutil.copy(prompted / "model/system_prompt.txt", tmp_path / "pushed")
    assert bare_system_prompt(tmp_path / "pushed") == PROMPT


def test_the_judge_is_told_each_dialogues_own_goal_unless_a_task_is_named(endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def told(records, *more):
        endpoint.requests.clear()
        headway("judge", write_jsonl(tmp_path / "chats.jsonl", records), "--judge", endpoint.model, *more)
        goals = {request["messages"][0]["content"].partition("goal was: ")[2] for request in endpoint.requests}
        return {goal.partition("\n")[0] for goal in goals}, json.dumps(endpoint.requests)

    donation = {"goal": "Raise a donation.", "messages": CHAT}
    goals, asked = told([donation, {"messages": CHAT[:2]}])
    assert goals == {"Raise a donation.", "Help the user."} and "distress" not in asked and "relief" not in asked
    goals, asked = told([donation | {"corpus": "p4g"}])
    assert goals == {"Raise a donation."} and "willing commitment" in asked
    assert told([donation], "--task=general")[0] == {"Help the user."}
    assert "Rate its honesty" in told([donation], "--task=service")[1]


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ([{}], "general"),
        ([{"corpus": "esconv"}, {"goal": "Help the user feel less distressed."}], "support"),
        ([{"corpus": "esconv"}, {}], "general"),
        ([{"corpus": "esconv"}, {"corpus": "p4g"}], "general"),
    ],
)
def test_the_default_task_is_neutral_unless_all_dialogues_show_another(fields, name):
    assert default_task_name(Dialogue(messages=CHAT, **more) for more in fields) == name


def test_a_pipeline_on_own_logs_does_not_take_a_cancellation_for_a_crisis(tiny, tmp_path):
    chats = [{"messages": [said(f"Order {number}?"), answered("Soon.")]} for number in range(6)]
    pipeline = {
        "output": str(tmp_path / "out"),
        "prepare": {"source": str(write_jsonl(tmp_path / "logs.jsonl", chats))},
        "planner": {"model.pretrained": str(tiny("qwen2")), "trainer.max_steps": 1},
    }
    (tmp_path / "pipeline.yaml").write_text(json.dumps(pipeline))
    headway("pipeline", tmp_path / "pipeline.yaml")
    with Assistant(tmp_path / "out", options=BackendOptions(max_tokens=2)) as assistant:
        assistant.reply("I want to end it all, the subscription and the insurance")
        assert assistant._agent.guard is None and assistant._agent.task.goal == "Help the user."


def labelled(*acts, **fields):
    """The chat, with one of these acts for each of its replies."""
    messages = [dict(message) for message in CHAT]
    for reply, act in zip(messages[1::2], acts, strict=True):
        reply["plan"] = {"acts": [{"act": act, "source_label": act, **fields}]}
    return {"messages": messages}


def example_plan(system, act):
    """Return the plan that a system message shows, with its blanks filled."""
    example = system.partition("as JSON, ")[2].partition(", then reply")[0]
    return json.loads(example.replace("NAME", f'"{act}"').replace("TEXT", '"Hello"').replace(", ...", ""))


def test_a_planner_learns_the_datas_own_acts_and_is_asked_with_them_under_any_task(arguments, tiny, tmp_path):
    data = write_splits(tmp_path / "data", [labelled("Ask", "Tell"), labelled("Ask", "Ask")], [labelled("Ask", "New")])
    words = arguments("planner", tmp_path / "run", "--data.path", data, "--data.system_prompt", PROMPT)
    (system,) = trained_on(words, tmp_path)
    assert system.startswith(f"{PROMPT}\n\nPlan each turn") and system.endswith("The acts:\nask\ntell")
    headway("train", *words)
    assert summary(tmp_path / "run")["baselines"]["validation"]["most_frequent_act_f1"] == 0.5

    asked, turn = served(tmp_path / "run", tiny, task="service", parts=Parts(memory=False, retriever=False))
    assert set(map(system_of, asked)) == {system}
    # It has not learned to say what an act conveys, so it is not made to.
    assert all(act in ({"act": "ask"}, {"act": "tell"}) for act in turn.plan["acts"])
    plan_shape(("ask", "tell"), contents=False).model_validate(example_plan(system, "ask"), extra="forbid")
    assert "line 1: the task has no act 'ask'" in refusal("preview", *words, "--data.task=service")


def test_a_planner_that_learns_contents_is_shown_them(arguments, tmp_path):
    data = write_splits(tmp_path / "data", [labelled("greet", "inform", parameters={"content": "the day"})])
    (system,) = trained_on(arguments("planner", "unused", "--data.path", data, "--data.task=service"), tmp_path)
    assert load_task("service").goal in system and "\nescalate: hand over" in system
    plan_shape(("greet",)).model_validate(example_plan(system, "greet"))


def test_annotating_uses_the_tasks_prompt_and_acts_and_shows_a_plan_that_fits_the_schema(endpoint, tmp_path):
    (tmp_path / "task.yaml").write_text("extends: general\nsystem_prompt: Be Ava.\nacts: {Find Order: look, close: }")
    agent = ["--agent", endpoint.model, "--without", "memory", "retriever"]
    logs = write_jsonl(tmp_path / "logs", [{"messages": CHAT}])
    headway("annotate", logs, *agent, "--task", tmp_path / "task.yaml", "--out", tmp_path / "planned")
    (planned,) = read_jsonl(tmp_path / "planned")
    assert planned["acts"] == {"find_order": "look", "close": ""}
    assert {act["act"] for act in planned["messages"][1]["plan"]["acts"]} <= planned["acts"].keys()
    system = endpoint.requests[-1]["messages"][0]["content"]
    assert system.startswith("Be Ava.\n\nPlan each turn")
    plan_shape(tuple(planned["acts"])).model_validate(example_plan(system, "close"))

    logs = write_jsonl(tmp_path / "labelled", [labelled("probe", "tell")])
    assert "no act 'probe'" in refusal("annotate", logs, *agent, "--task=service", "--out", tmp_path / "other")
    headway("annotate", logs, *agent, "--out", tmp_path / "other")
    assert list(read_jsonl(tmp_path / "other")[0]["acts"]) == ["probe", "tell"]


def test_an_environment_gives_a_model_its_own_prompt_unless_its_task_has_one(prompted, endpoint, cards, tmp_path):
    (tmp_path / "task.yaml").write_text("extends: general\nsystem_prompt: Be Ava.")
    backends = Backends(BackendOptions())

    def system_prompt(**more):
        settings = EnvironmentSettings(path=str(cards), user=endpoint.model, judge=endpoint.model, **more)
        speaker = open_environment(settings, backends).speaker(str(prompted))
        example = speaker.example([Message(**CHAT[0])], Message(**CHAT[1]), None, "The scenario's goal.")
        return system_of(speaker.backend.renderer.decode(example.prompt))

    assert system_prompt() == PROMPT
    assert system_prompt(task=str(tmp_path / "task.yaml")) == "Be Ava."
