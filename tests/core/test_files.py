"""Writing into what the user has set up, and what is said when a file cannot be read or written."""

import os
import resource
import stat
from contextlib import contextmanager

import pytest

from headway.core.errors import HeadwayError
from headway.core.files import atomic, read_json, read_versioned, write_json
from support.commands import headway, refusal


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("command", ["prepare", "export"])
def test_an_empty_output_folder_is_filled_and_not_replaced(command, runs, tmp_path, monkeypatch):
    words = ["prepare", "sample", "--out"] if command == "prepare" else ["export", runs("generator"), "--to"]
    out = tmp_path / "private"
    out.mkdir(mode=0o700)
    inode = out.stat().st_ino
    monkeypatch.chdir(out)
    headway(*words, ".")
    headway(*words, tmp_path / "new")
    assert (mode(out), out.stat().st_ino) == (0o700, inode)
    assert sorted(os.listdir()) == sorted(os.listdir(tmp_path / "new")) != []


def test_a_new_disk_is_filled_from_within_even_after_a_kill(tmp_path):
    (tmp_path / "lost+found").mkdir()
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path) as draft:
        assert draft.parent == tmp_path  # A rename cannot cross from one disk to another.
        write_json(draft / "half.json", {})
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["lost+found"]
    write_json(draft / "half.json", {})  # A kill would have left this.
    headway("prepare", "sample", "--out", tmp_path)
    assert (tmp_path / "train.jsonl").exists() and not list(tmp_path.rglob("half.json"))


def test_a_file_that_is_written_again_keeps_its_permissions(tmp_path):
    file = tmp_path / "private.json"
    file.touch()
    file.chmod(0o640)
    write_json(file, [1])
    assert (mode(file), read_json(file)) == (0o640, [1])
    with pytest.raises(HeadwayError, match="is a folder"):
        write_json(tmp_path, [1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"a": ' + "1" * 5000 + "}", "line 2: a number has more than 4,300 digits"),
        ("[]", "is damaged"),
        ('{"format_version": "one"}', "is damaged"),
    ],
    ids=["long number", "list", "version"],
)
def test_json_that_cannot_be_used_is_named(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(HeadwayError, match=f"a.json.*{cause}"):
        read_versioned(tmp_path / "a.json", 1)


@pytest.mark.parametrize("value", ["!!python/name:os.getcwd", "2024-13-45", "!!bool maybe"])
def test_an_override_that_yaml_cannot_convert_is_named(value):
    assert "--seed: invalid YAML" in refusal("train", "planner/small", "--seed", value)


@contextmanager
def little_room():
    """No file can grow past 8 kB."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_while_saving_a_fitted_model_is_explained_and_the_run_can_be_repeated(frozen, tmp_path, capsys):
    recipe = read_json(frozen("best") / "run.json")["recipe"] | {"output": str(tmp_path / "run")}
    write_json(tmp_path / "recipe.yaml", recipe)
    with little_room():
        message = refusal("train", tmp_path / "recipe.yaml")
    assert f"Could not write {tmp_path / 'run/model'}" in message and "Free some disk space" in message
    assert not (tmp_path / "run/model").exists()
    headway("train", tmp_path / "recipe.yaml")
    assert (tmp_path / "run/summary.json").exists()


def test_a_full_disk_while_merging_is_explained(runs, tmp_path, capsys):
    run = runs("planner")
    with little_room():
        message = refusal("export", run, "--merge", "--to", tmp_path / "merged")
    assert "Free some disk space" in message and not os.listdir(tmp_path)
