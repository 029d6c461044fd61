"""What each released format version stored still opens whole. The files hold made-up text, and no weights."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from headway.datamodules.corpus import SPLITS, Corpus
from headway.models.loading.location import require_family
from support.commands import headway, read_jsonl, summary

VERSIONS = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return request.param


def test_a_corpus_is_read_with_every_field(stored):
    splits = Corpus("corpus").read()
    for split in SPLITS:
        found = [dialogue.model_dump(mode="json", exclude_defaults=True) for dialogue in splits[split]]
        assert found == read_jsonl(stored / f"corpus/{split}.jsonl") != []


def test_a_finished_run_is_recognised_and_left_as_it_is(stored):
    Path("recipe.yaml").write_text(json.dumps(json.loads(Path("run/run.json").read_text())["recipe"]))
    assert json.loads(headway("train", "recipe.yaml"))["test"] == summary(stored / "run")["test"]
    assert require_family("run", "progression")["context_tokens"] > 0


def test_a_memory_exports_all_that_it_held(stored):
    with closing(sqlite3.connect("memory.db")) as database:
        database.executescript(Path("memory.sql").read_text())
    assert json.loads(headway("memory", "memory.db", "--export=ann")) == json.loads(Path("ann.json").read_text())
