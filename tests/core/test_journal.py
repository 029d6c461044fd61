"""A journal keeps every whole result, and only its own job may change its settings."""

import json

import pytest

from headway.core.errors import HeadwayError
from headway.core.journal import open_journal, read_journal

LINE = json.dumps({"text": 'Grüße "你好"\x07', "values": [-1.5e-7, True, None, {}]}, ensure_ascii=False).encode()


def opened(path, seed=0):
    folder = path.parent
    return open_journal(path, folder / "job.json", {"seed": seed}, "Advice.", lambda: sorted(folder.glob("*.jsonl")))


def results(path):
    return list(read_journal(path, lambda line, *_: json.loads(line)))


def resumed(path, content):
    """Put `content` into a job's journal, resume the job, and add one result."""
    with opened(path):
        path.write_bytes(content)
    with opened(path) as journal:
        journal.add("{}\n")


def test_a_last_line_is_dropped_only_if_it_was_cut_off(tmp_path):
    path = tmp_path / "out.jsonl"
    for tail in [*(LINE[:length] for length in range(len(LINE))), LINE[:9] + b"\0\0"]:
        resumed(path, LINE + b"\n" + tail)
        assert results(path) == [json.loads(LINE), {}], tail
    resumed(path, LINE + b"\n" + LINE)
    assert results(path) == [json.loads(LINE), json.loads(LINE), {}]
    mistyped = b'{"text": "an edit" "values": []}'
    resumed(path, mistyped)
    assert path.read_bytes().startswith(mistyped)


@pytest.mark.parametrize(("second", "cause"), [("0.jsonl", "Another job is writing"), ("1.jsonl", "was 0, now 1")])
def test_a_second_job_leaves_a_running_jobs_settings_alone(tmp_path, second, cause):
    with opened(tmp_path / "0.jsonl"):
        with pytest.raises(HeadwayError, match=cause), opened(tmp_path / second, seed=1):
            pass
        assert json.loads((tmp_path / "job.json").read_text())["settings"] == {"seed": 0}
        with opened(tmp_path / "1.jsonl"):  # Another process of the same job may join.
            pass
    with opened(tmp_path / second, seed=1):  # The first job has ended with no result.
        assert json.loads((tmp_path / "job.json").read_text())["settings"] == {"seed": 1}
