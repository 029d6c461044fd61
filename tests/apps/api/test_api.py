"""The Python API gives what the commands give, from data in memory, and inside a running event loop."""

import asyncio
import inspect
import json
import logging
import signal
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from headway.apps import api
from headway.apps.api import options
from headway.apps.api.notebooks import run_blocking
from headway.apps.assistant import Assistant
from headway.cli.main import parse_command_line
from headway.datamodules.corpus import Corpus
from headway.datamodules.schema import Dialogue
from support.commands import ROOT, headway, read_jsonl, summary, write_jsonl
from support.manual import furnish

ENVIRONMENT = """\
def scenarios(split):
    return [{"id": n, "messages": [{"role": "user", "content": f"{split} {n}"}]} for n in range(4)]
def respond(scenario, messages):
    return None
def outcome(scenario, messages):
    return float("yes" in messages[1]["content"])
"""


def in_event_loop(work):
    """Call a function as a notebook runs a cell: from a coroutine, on the main thread."""

    async def cell():
        result = work()
        await asyncio.sleep(0)  # The loop still works.
        return result

    return asyncio.run(cell())


@pytest.fixture(scope="module")
def frame(sample):
    rows = [
        (d["id"], {"user": "customer"}.get(m["role"], "agent"), m["content"], d["attributes"]["outcome"])
        for d in read_jsonl(sample / "train.jsonl")
        for m in d["messages"]
    ]
    return pd.DataFrame(rows, columns=["chat_id", "speaker", "text", "stars"])


def splits_of(corpus):
    return {file.name: file.read_text() for file in Path(corpus).glob("*.jsonl")}


def test_a_frame_and_a_list_are_prepared_as_their_file_is(frame, tmp_path, monkeypatch):
    frame.to_csv(tmp_path / "chats.csv", index=False)
    headway("prepare", "table", "--source", tmp_path / "chats.csv", "--outcome=stars", "--out", tmp_path / "file")
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    stars = frame.groupby("chat_id")[["stars"]].first()
    sources = {
        "frame": (frame, {}),
        "typed": (frame.convert_dtypes().astype({"speaker": "category"}).set_index("chat_id"), {}),
        "records": (frame.to_dict("records"), {}),
        "joined": (frame.drop(columns="stars"), {"outcomes": stars}),
    }
    for name, (source, more) in sources.items():
        corpus = api.prepare(source, tmp_path / name, outcome="stars", **more)
        assert splits_of(corpus) == splits_of(tmp_path / "file"), name
        assert corpus.manifest["with_outcome"] == len(stars)
    assert not list((tmp_path / "temporary").iterdir())


def test_dialogue_objects_keep_their_plans_and_attributes(sample, tmp_path):
    dialogues = [Dialogue.model_validate(record) for record in read_jsonl(sample / "test.jsonl")]
    corpus = api.prepare(dialogues, tmp_path / "data", corpus="dialogues")
    prepared = {d.id: (d.messages, d.attributes) for split in Corpus(corpus.path).read().values() for d in split}
    assert prepared == {d.id: (d.messages, d.attributes) for d in dialogues}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.assign(stars=["many", *frame["stars"][1:]]), r"dialogues, row 1\b.*'stars'"),
        (lambda frame: frame.rename(columns={"stars": "text"}), "two columns named 'text'"),
        (lambda frame: frame[:0], "^dialogues has no rows"),
        (lambda frame: frame["text"].tolist(), "^dialogues, row 1: a row must be a dictionary"),
        (lambda frame: frame.to_dict("list"), "must be a path, a DataFrame or a list"),
    ],
)
def test_a_fault_in_memory_names_its_row_and_no_temporary_file(frame, tmp_path, change, cause):
    with pytest.raises(api.HeadwayError, match=cause) as caught:
        api.prepare(change(frame), tmp_path / "data", outcome="stars")
    assert ".jsonl" not in str(caught.value) and not (tmp_path / "data").exists()


def test_a_dry_run_shows_itself_unless_the_program_has_set_up_logging(frame, capsys, monkeypatch):
    log = logging.getLogger("headway")
    for name, value in {"handlers": [], "propagate": False}.items():
        monkeypatch.setattr(log, name, value)
    log.setLevel(logging.NOTSET)
    api.dry_run(frame)
    assert "speaker" in capsys.readouterr().err and not log.handlers
    log.setLevel(logging.ERROR)
    api.dry_run(frame)
    assert not capsys.readouterr().err


def test_scores_are_the_commands_and_rows_keep_their_index_order_and_types(frozen, frame, tmp_path, capsys):
    model = frozen("best")
    few = frame[frame["chat_id"].isin(frame["chat_id"].unique()[:3])].assign(turn=lambda rows: range(len(rows)))
    file = write_jsonl(tmp_path / "chats.jsonl", few.to_dict("records"))
    lines = [json.loads(line) for line in headway("score", model, file).splitlines()]
    assert api.score(model, few) == api.score(model, file) == lines

    chats = [chat[["speaker", "text"]].to_dict("records") for _, chat in few.groupby("chat_id", sort=False)]
    assert [line["forecast"] for line in api.score(model, chats)] == [line["forecast"] for line in lines]

    blank = few[:1].assign(text=np.nan, turn=-1)
    messy = pd.concat([few, blank]).sample(frac=1, random_state=0).assign(seen=pd.Timestamp("2026-03-01"))
    scored = api.score_rows(model, messy, order_column="turn")
    said = capsys.readouterr().err
    assert "An alert stands" in said and "scored.jsonl" not in said  # That file is gone by now.
    pd.testing.assert_frame_equal(scored[messy.columns], messy)
    first, *others = scored.sort_values("turn")["forecast"]
    assert np.isnan(first) and "forecast" not in messy
    assert others == pytest.approx([value for line in lines for value in line["forecast"]], abs=1e-4)


def test_settings_are_nested_or_dotted_and_make_the_commands_run(runs, arguments, tiny, corpus, tmp_path):
    settings = {
        "data": {"batch_size": np.int64(4), "batch_tokens": 300},
        "optimizer": {"name": "sgd", "lr": 0.1, "warmup": 0},
        "model.dropout": 0,
        "trainer": {"max_epochs": 1, "gradient_clip_val": 0, "accelerator": "cpu"},
    }
    run = in_event_loop(lambda: api.train("generator/small", corpus, tmp_path, model=tiny("gpt2"), settings=settings))
    assert run.path == tmp_path and run.summary["validation"] == pytest.approx(summary(runs("generator"))["validation"])
    with pytest.raises(api.HeadwayError, match=r"settings: .*Did you mean 'data\.batch_size'"):
        api.train("generator/small", corpus, settings={"data.batchsize": 2})


def test_a_trial_and_an_assistant_work_inside_an_event_loop(endpoint, tiny, tmp_path):
    (tmp_path / "shop.py").write_text(ENVIRONMENT)
    endpoint.script = lambda request, title: request["model"] if title == "text" else None
    no, yes = (endpoint.model.replace("mock@", f"{name}@") for name in ("no", "yes"))
    results = in_event_loop(lambda: api.trial([no, yes], tmp_path / "shop.py", tmp_path, chat={"temperature": 0}))
    assert [system["outcome"]["mean"] for system in results.figures["systems"]] == [0, 1]
    words = ["trial", no, yes, "--env", tmp_path / "shop.py", "--output", tmp_path, "--temperature=0"]
    assert f"{results}\n" == headway(*words)

    def talk():
        with Assistant(agent=yes, task="persuasion", embedder=str(tiny("roberta"))) as assistant:
            return assistant.reply("Hello.").reply

    assert in_event_loop(talk) == "yes"


def test_a_language_model_is_evaluated_inside_an_event_loop(runs, corpus):
    run = runs("generator")
    results = in_event_loop(lambda: api.evaluate(run, corpus, replies=1, chat={"max_tokens": 2}))
    assert results.figures["tuned"]["loss"] == pytest.approx(summary(run)["test"]["loss"], abs=1e-4)
    with pytest.raises(api.HeadwayError, match="--limit: Input should be greater than 0"):
        api.evaluate(run, corpus, limit=0)


def test_compare_gives_what_the_command_prints_and_refuses_the_other_kinds_options(frozen, runs, sample):
    run = frozen("best")
    results = api.compare([run, str(run)], sample)
    assert results.figures == json.loads(headway("compare", run, "--data", sample, "--json"))
    assert list(results.figures["systems"]) == [str(run)] and "tfidf" in results.text.lower().replace("-", "")
    for systems, keywords, complaint in (
        ([run], {"replies": 1}, "--replies is for language"),
        ([run], {"report": "page.html"}, "--report is for comparing language"),
        ([runs("generator")], {"seeds": 2}, "--seeds is for progression"),
        ([runs("generator")], {"overrides": ["--seed=1"]}, "--seed=1 is for the recipes"),
        (run, {}, "must be a list"),
    ):
        with pytest.raises(api.HeadwayError, match=complaint):
            api.compare(systems, sample, **keywords)


@pytest.mark.parametrize("function", [api.train, api.evaluate])
def test_rows_in_place_of_a_corpus_are_refused_and_not_shown(function, frame):
    with pytest.raises(api.HeadwayError, match=r"^data must be a prepared corpus or its folder, not a DataFrame"):
        function("responder/small", frame)


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda: api.dry_run("chats.csv", outcom="sold"), "Did you mean 'outcome'"),
        (lambda: api.score("run", "chats.csv", false_alarm=0.2), "Did you mean 'false_alarms'"),
        (lambda: api.evaluate("run", "data", max_new_tokens=8), "Give it as chat={'max_tokens'"),
        (lambda: api.evaluate("run", "data", chat={"max_new_tokens": 8}), "Did you mean 'max_tokens'"),
        (lambda: api.trial(["run"], "deal", chat={"temprature": 0}), "Did you mean 'temperature'"),
    ],
)
def test_a_wrong_keyword_is_refused_with_the_likely_one(call, hint):
    with pytest.raises(api.HeadwayError, match=hint):
        call()


def test_an_interrupt_stops_the_work_before_it_reaches_the_cell():
    events = []

    def work():
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            for _ in range(3000):
                time.sleep(0.01)
            events.append("finished")
        finally:
            events.append("cleaned up")

    def cell():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A kernel does so for each cell.
        with pytest.raises(KeyboardInterrupt):
            run_blocking(work)
        return list(events)

    assert in_event_loop(cell) == ["cleaned up"]


@pytest.mark.parametrize(
    ("words", "function", "kinds"),
    [
        ("prepare table --out=x", api.prepare, [options.CorpusOptions]),
        ("score model file", api.score, [options.ScoreOptions]),
        ("evaluate run --data=x", api.evaluate, [options.EvaluationOptions]),
        ("export run --push=x", api.push, []),
        ("trial run --env=deal", api.trial, [options.TrialOptions]),
    ],
)
def test_every_flag_of_a_command_is_a_typed_keyword(words, function, kinds):
    flags = {name for name in vars(parse_command_line(words.split())) if not name.startswith("env.")}
    keywords = {name for kind in kinds for name in kind.__annotations__}
    parameters = inspect.signature(function).parameters
    grouped = options.ChatOptions.__annotations__ if "chat" in parameters else ()
    assert flags - {*parameters, *grouped, "command", "json", "dry_run", "file", "run", "to", "push"} == keywords


def test_the_notebook_goes_from_a_frame_to_a_forecast_and_a_model(tiny, sample, cards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    furnish(tmp_path, tiny, sample, cards)
    cells = json.loads((ROOT / "docs/notebook.ipynb").read_text())["cells"]
    scope = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            in_event_loop(partial(exec, "".join(cell["source"]), scope))
    _, brushed_off, _, helped = scope["scored"]["forecast"]
    assert 0 < brushed_off < 0.5 < helped < 1
    asked = scope["assistant"].tokenizer.apply_chat_template([{"role": "user", "content": "Hi."}], tokenize=False)
    assert scope["settings"]["data.system_prompt"] in asked and scope["answer"]
