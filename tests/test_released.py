"""What release 0.1.0 made still opens, scores, replies and resumes as it did, and its runs can be repeated.

The released code is taken from this repository's history, and runs every command below once, in one folder. Each test
then gives some of the same commands to today's code, in a copy of that folder.
"""

import json
import math
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from headway.agents.settings import Parts
from headway.apps.assistant import Assistant
from headway.apps.serving.turns import Question
from headway.datamodules.schema import Message
from headway.datamodules.text.prompts import answers_of
from support import released_commands
from support.chats import SYSTEM, answered, said
from support.commands import ROOT, assert_same_run, distance, finish, read_jsonl, start, summary, weights, write_splits
from support.released_commands import Command
from support.servers import ChatServer, serving
from support.training import draw_as_torch_does

pytestmark = pytest.mark.slow

RELEASE = "648dddc075af820551e20144e6f56af554801c18"
TOLERANCE = 1e-6
TRAINED = ("adapt", "progression", "intent", "generator", "planner", "preference")
FITTED = ("clusters", "blend")
SCORERS = ("progression", *FITTED)
SPEAKERS = ("generator", "preference")
VALIDATED_ONLY = ("adapt", "intent")  # No command prints their scores, but training on from them starts by validating.
# An epoch has four steps. One run stops before an epoch's last step, and the other just after it.
STOPPED_AFTER = {"generator": 7, "planner": 4}
# The stand-in for an endpoint answers by a hash of its prompt, so it must get the released prompts word for word.
SERVED = "--tuned-planner=runs/planner"
PIPELINE_STAGES = {"data", "adapt", "progression", "generator", "planner", "evaluation"}


def command(*words, **options):
    return Command([str(word) for word in words], **options)


def training_commands(arguments, tiny):
    """Prepare a corpus and train each family on it. The preference family learns from the generator's self-play."""
    commands = {"prepare": command("prepare", "sample", "--out=corpus")}

    def add_training(family, *settings):
        words = ["train", *arguments(family, f"runs/{family}", "--model.dropout=0.1", *settings)]
        commands[f"train {family}"] = command(*words)
        # One step that is too small to change anything gives the weights from which the run above started.
        no_change = ["--optimizer.lr=1e-12", "--trainer.fast_dev_run=1", f"--output=initial/{family}"]
        commands[f"initialise {family}"] = command(*words, *no_change)

    few = ["--data.path=corpus", "--data.max_dialogues=13", "--data.max_eval_dialogues=3"]
    add_training("adapt", *few)
    add_training("progression", *few, "--model.pretrained=runs/adapt")
    # Self-play skips the openings that already show intent, so the classifier must learn that most do not.
    add_training("intent", *few, "--data.threshold=0.75")
    add_training("generator", *few)
    add_training("planner", *few)

    frozen = ["--model.pretrained", tiny("roberta"), "--data.path=corpus"]
    clusters = ["progression/unsupervised", *frozen, "--clusters.k=4"]
    blend = ["progression/best", *frozen, "--model.sentiment", tiny.classifier("negative", "positive")]
    commands["train clusters"] = command("train", *clusters, "--output=runs/clusters")
    commands["train blend"] = command("train", *blend, "--blend.features=64", "--output=runs/blend")

    players = ["--generator=runs/generator", "--progression=runs/blend", "--intent=runs/intent", "--decoding=sample"]
    brief = ["--split=train", "--modes=best-of-3", "--context=2", "--utterances=4", "--limit=13", "--max-new-tokens=6"]
    commands["selfplay"] = command("selfplay", "--data=corpus", *players, *brief, "--output=play", "--json")
    commands["prepare pairs"] = command(
        "prepare", "dialogues", "--source=play", "--split-by=participant", "--out=pairs"
    )
    add_training("preference", "--model.pretrained=runs/generator", "--data.path=pairs", "--optimizer.lr=3")

    for family in VALIDATED_ONLY:
        further = [f"--model.pretrained=runs/{family}", "--trainer.max_steps=1", f"--output=further/{family}"]
        commands[f"train {family} further"] = command(*commands[f"train {family}"].words, *further)

    for family, steps in STOPPED_AFTER.items():
        # Adam has a state to restore. With so large an epsilon it does not amplify rounding.
        adam = ["--optimizer.name=adamw", "--optimizer.eps=1"]
        words = [*commands[f"train {family}"].words, *adam, "--trainer.max_epochs=3", "--checkpoint.every_steps=1"]
        commands[f"uninterrupted {family}"] = command(*words, f"--output=uninterrupted/{family}")
        commands[f"stopped {family}"] = command(*words, f"--output=stopped/{family}", interrupt_after=steps)
    return commands


def inference_commands(tiny):
    """Score and reply with the finished runs."""
    commands = {}
    for family in SCORERS:
        commands[f"score {family}"] = command("score", f"runs/{family}", "corpus/test.jsonl")
        commands[f"evaluate {family}"] = command("evaluate", f"runs/{family}", "--data=corpus", "--json")
    for family in SPEAKERS:
        models = [f"--generator=runs/{family}", "--progression=runs/progression"]
        brief = ["--rollouts=2x2x2", "--max-new-tokens=5"]
        commands[f"reply {family}"] = command("reply", "corpus/test.jsonl", *models, *brief)
    planner = ["--agent=runs/planner", "--embedder", tiny("roberta"), "--max-new-tokens=5"]
    commands["chat planner"] = command("chat", *planner, typed="My exams went badly.\nWhat can I do?\n")
    return commands


def endpoint_commands(model, tiny, cards):
    """Make a job and a memory store twice each: once half way, and once to the end."""
    agent = ["--agent", model, "--embedder", tiny("roberta")]
    simulate = ["simulate", *agent, "--user", model, "--cards", cards, "--turns=2", "--concurrency=1"]
    chat = ["chat", *agent, "--name=ann"]
    first_visit = "My cat ran away.\nShe is called Ink.\nI have looked everywhere.\n"
    second_visit = "She came back.\n"
    return {
        # The limit is not stored, so this leaves the files of a job that was stopped after two of its four cards.
        "half job": command(*simulate, "--out=half.jsonl", "--limit=2"),
        "whole job": command(*simulate, "--out=whole.jsonl"),
        "first visit": command(*chat, "--memory=one-visit.db", typed=first_visit),
        "export one visit": command("memory", "one-visit.db", "--export=ann"),
        "first visit again": command(*chat, "--memory=two-visits.db", typed=first_visit),
        "second visit": command(*chat, "--memory=two-visits.db", typed=second_visit),
        "export two visits": command("memory", "two-visits.db", "--export=ann"),
    }


def pipeline_commands(tiny, folder):
    """Write a pipeline with every stage into `folder`, run it, and talk to the agent that it makes."""
    brief = {"trainer.max_steps": 1, "data.max_eval_dialogues": 2}
    pipeline = {
        "output": "pipeline",
        "prepare": "sample",
        "adapt": {"model.pretrained": str(tiny("roberta")), **brief},
        "progression": brief,
        "generator": {"model.pretrained": str(tiny("gpt2")), **brief},
        "planner": {"model.pretrained": str(tiny("qwen2")), "data.generated_plans": 2, "data.plan_tokens": 4, **brief},
        "evaluation": {"report": False},
    }
    (folder / "pipeline.yaml").write_text(json.dumps(pipeline))
    options = ["--embedder", tiny("roberta"), "--max-new-tokens=4", "--rollouts=2x1x1"]
    return {
        "pipeline": command("pipeline", "pipeline.yaml", "--json"),
        "chat pipeline": command("chat", "pipeline", *options, typed="Hello.\nHow much?\n"),
    }


@dataclass
class Released:
    """The folder in which the released code worked, and its commands and their standard output, both by name."""

    folder: Path
    commands: dict[str, Command]
    outputs: dict[str, str]


@pytest.fixture(scope="module")
def released_source(tmp_path_factory):
    """The released source, in a folder named `headway`, so that its parent can go on PYTHONPATH."""
    git = ["git", "-C", ROOT]
    if not shutil.which("git") or subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        pytest.skip(f"the released commit {RELEASE[:7]} is not in this clone")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run([*git, "archive", "--prefix=headway/", "--output", folder / "source.tar", RELEASE], check=True)
    with tarfile.open(folder / "source.tar") as archive:
        archive.extractall(folder, filter="data")
    return folder / "headway"


@pytest.fixture(scope="module")
def server():
    """One chat server for both versions, since a job records its address. Each answer is a hash of its prompt."""

    def as_released(request, title):
        """An endpoint's example of a plan has since gained its content. Nothing else in a prompt may differ."""
        request["text"] = request["text"].replace(r", \"parameters\": {\"content\": TEXT}", "")

    server = ChatServer()
    server.script = as_released
    with serving(server) as url:
        server.model = f"mock@{url}/v1"
        yield server


@pytest.fixture(scope="module")
def released(released_source, server, arguments, tiny, cards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    commands = {
        **training_commands(arguments, tiny),
        **inference_commands(tiny),
        **endpoint_commands(server.model, tiny, cards),
        **pipeline_commands(tiny, folder),
    }
    return Released(folder, commands, run_released(released_source, commands, folder))


def run_released(source, commands, folder):
    """Run the commands with the released code in a folder, and return their standard output by name."""
    (folder / "commands.json").write_text(json.dumps(commands))
    script = [sys.executable, released_commands.__file__, source, "commands.json", "outputs.json"]
    # Both versions must see the same devices.
    finish(start(*script, cwd=folder, env={"PYTHONPATH": source.parent}, gpu=True), timeout=1800)
    return json.loads((folder / "outputs.json").read_text())


@pytest.fixture
def today(released, tmp_path, monkeypatch):
    """Go to a copy of the released code's folder, and return a function that repeats a named command there.

    Further words are added to the command's own. The command is not interrupted. Dropout draws as it did then, so
    that everything else about a run can be compared.
    """
    monkeypatch.setattr("headway.models.kernels.dropout.draw_kept", draw_as_torch_does)
    monkeypatch.chdir(shutil.copytree(released.folder, tmp_path / "copy", symlinks=True))

    def repeat(name, *more):
        original = released.commands[name]
        return released_commands.run(Command([*original.words, *more], original.typed))

    return repeat


def assert_agrees(now, then, place="the output"):
    """Compare two JSON values. Floats may differ by rounding, an object may gain keys, and times are ignored."""
    if isinstance(then, dict):
        for key in then:
            assert key in now, f"{place} has lost {key}"
            if "seconds" not in key:
                assert_agrees(now[key], then[key], f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, item in enumerate(then):
            assert_agrees(now[index], item, f"{place}[{index}]")
    elif isinstance(then, float) and place.endswith("perplexity"):  # It is the exponential of a loss.
        assert math.log(now) == pytest.approx(math.log(then), abs=TOLERANCE), place
    elif isinstance(then, float):
        assert now == pytest.approx(then, abs=TOLERANCE, nan_ok=True), place
    else:
        assert now == then, place


def json_lines(text):
    records = [json.loads(line) for line in text.split("\n") if line]
    assert records
    return records


def contents(folder):
    """Return the bytes of every file in a folder but the hidden ones, such as locks."""
    files = {file.relative_to(folder): file.read_bytes() for file in Path(folder).rglob("[!.]*") if file.is_file()}
    assert files
    return files


def test_the_sample_is_prepared_as_it_was(released, today):
    today("prepare", "--out=again")
    assert contents("again") == contents(released.folder / "corpus")


@pytest.mark.parametrize("family", [*TRAINED, *FITTED])
def test_a_finished_run_is_recognised_and_left_as_it_is(released, today, family):
    run = Path("runs", family)
    assert json.loads(today(f"train {family}")) == json.loads(released.outputs[f"train {family}"])
    assert contents(run) == contents(released.folder / run)


@pytest.mark.parametrize("family", SCORERS)
def test_a_progression_model_scores_as_it_did(released, today, family):
    assert_agrees(json_lines(today(f"score {family}")), json_lines(released.outputs[f"score {family}"]))
    assert_agrees(json.loads(today(f"evaluate {family}")), json.loads(released.outputs[f"evaluate {family}"]))


@pytest.mark.parametrize("family", VALIDATED_ONLY)
def test_an_encoder_validates_as_it_did(released, today, family):
    now = json.loads(today(f"train {family} further", "--output=again"))
    then = json.loads(released.outputs[f"train {family} further"])
    assert_agrees(now["untrained"], then["untrained"])


@pytest.mark.parametrize("family", SPEAKERS)
def test_a_generator_replies_as_it_did(released, today, family):
    assert_agrees(json_lines(today(f"reply {family}")), json_lines(released.outputs[f"reply {family}"]))


@pytest.mark.parametrize("name", ["chat planner", "chat pipeline"])
def test_an_agent_chats_as_it_did(released, today, name):
    assert released.outputs[name].count("agent: ") == 2
    assert today(name) == released.outputs[name]


def test_a_chat_model_is_still_asked_the_prompts_that_it_was_trained_on(released_source, arguments, tiny, tmp_path):
    """Today's training would word all of these otherwise: their plans have contents, and one has a system prompt."""
    plan = {"acts": [{"act": "providing_information", "parameters": {"content": "the day"}}]}
    question = said("Where is my parcel?")
    answer = answered("It comes today.", plan=plan, analysis="It is late.", local_goal="Reassure.")
    chats = [[question, answer], [SYSTEM, question, answer]]
    data = write_splits(tmp_path / "data", [{"messages": messages} for messages in chats])
    commands = {}
    for name, plans in {"planner": "true", "responder": "false"}.items():
        more = ["--data.path", data, f"--data.plans={plans}", "--data.goal=Find it.", "--data.context_tokens=2000"]
        words = arguments("planner", name, *more)
        commands[f"train {name}"] = command("train", *words)
        commands[f"dump {name}"] = command("preview", *words, f"--dump={name}.jsonl")
    run_released(released_source, commands, tmp_path)

    for name in ("planner", "responder"):
        model = str(tmp_path / name)
        asked = []
        with Assistant(agent=model, embedder=str(tiny("roberta")), parts=Parts(False, False)) as assistant:
            backend = assistant.backends[model]
            backend.complete = partial(answer_as_trained, backend, answer, asked)
            for messages in chats:
                assistant.submit(assistant.answer(Question(messages[:-1], None))).result()
        trained_on = [record["prompt"] for record in read_jsonl(tmp_path / f"{name}.jsonl")]
        assert len(asked) == (6 if name == "planner" else 2)
        assert sorted(map(json.dumps, asked)) == sorted(map(json.dumps, trained_on))


async def answer_as_trained(backend, turn, asked, request, parse):
    """Note the chat that a local model would read, and give the training data's answer in place of a random one."""
    chat, _ = backend.renderer.prompt(request.prompt)
    asked.append(chat)
    return parse(dict(answers_of(Message.model_validate(turn)))[request.prompt.task])


def test_self_play_and_the_intent_classifier_give_what_they_gave(released, today):
    assert_agrees(json.loads(today("selfplay", "--output=again")), json.loads(released.outputs["selfplay"]))
    played = list((released.folder / "play").glob("*.jsonl"))
    assert played
    for file in played:
        assert_agrees(read_jsonl(Path("again", file.name)), read_jsonl(file))


@pytest.mark.parametrize("family", TRAINED)
def test_a_seeded_run_reaches_the_weights_that_it_reached(released, today, family):
    reference = released.folder / "runs" / family
    initial = released.folder / "initial" / family
    assert distance(weights(reference), weights(initial)) >= 100 * TOLERANCE
    today(f"train {family}", "--output=again")
    assert_same_run(Path("again"), reference, TOLERANCE)


def test_a_seeded_search_finds_the_clusters_that_it_found(released, today):
    reference = released.folder / "runs/clusters"
    today("train clusters", "--output=again")
    assert distance(weights(Path("again")), weights(reference)) <= TOLERANCE
    for key in ("chosen", "validation", "test"):
        assert_agrees(summary(Path("again"))[key], summary(reference)[key], key)


@pytest.mark.parametrize(("family", "steps"), STOPPED_AFTER.items())
def test_a_checkpoint_resumes_to_the_weights_of_the_uninterrupted_run(released, today, capsys, family, steps):
    run = Path("stopped", family)
    reference = released.folder / "uninterrupted" / family
    # Otherwise the final weights would be read from the checkpoint, whatever the resumed steps did.
    assert summary(reference)["best_step"] > steps
    today(f"stopped {family}")
    assert f"Resuming from {run}/checkpoints/step-{steps:08d}" in capsys.readouterr().err
    assert_same_run(run, reference, TOLERANCE)
    assert_agrees(summary(run)["history"], summary(reference)["history"])


def test_a_job_resumes_with_nothing_redone(released, today, server, cards):
    done_before = Path("half.jsonl").read_bytes()
    server.requests.clear()
    result = json.loads(today("whole job", "--out=half.jsonl", SERVED))
    assert (result["dialogues"], result["new"], result["failed"]) == (4, 2, 0)
    prompts = "".join(message["content"] for request in server.requests for message in request["messages"])
    assert [card["base"] in prompts for card in json.loads(cards.read_text())] == [False, False, True, True]
    assert Path("half.jsonl").read_bytes().startswith(done_before)
    assert_agrees(read_jsonl(Path("half.jsonl")), read_jsonl(released.folder / "whole.jsonl"))


def test_every_stage_of_a_pipeline_is_recognised(released, today, capsys):
    assert_agrees(json.loads(today("pipeline")), json.loads(released.outputs["pipeline"]))
    lines = capsys.readouterr().err.splitlines()
    assert {line.removesuffix(": unchanged.") for line in lines if line.endswith(": unchanged.")} == PIPELINE_STAGES
    assert contents("pipeline/stages") == contents(released.folder / "pipeline/stages")


def test_a_memory_exports_what_it_did_and_the_dialogue_goes_on_as_it_would_have(released, today):
    exported = json.loads(released.outputs["export one visit"])
    assert len(exported["messages"]) == 6
    assert exported["memory"]["states"]
    assert json.loads(today("export one visit")) == exported
    assert today("second visit", "--memory=one-visit.db", SERVED) == released.outputs["second visit"]
    assert json.loads(today("export one visit")) == json.loads(released.outputs["export two visits"])
