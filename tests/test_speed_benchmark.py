"""The speed benchmark is too long to run here, so it is rehearsed on tiny models."""

import re
import sys

import pytest

from support.commands import ROOT, finish, start

pytestmark = pytest.mark.slow
SCRIPT = ROOT / "benchmarks/speed.py"


def test_every_feature_gives_a_row_when_rehearsed(tmp_path):
    done = finish(start(sys.executable, SCRIPT, "--rehearse", "--folder", tmp_path), timeout=1200)
    features = re.findall(r"^\((\w+) took", done.stderr, re.MULTILINE)
    _, _, times, _ = done.stdout.split("\n\n")
    _, _, *rows = times.splitlines()
    assert len(rows) >= len(features) > 15
    assert "loss within" in rows[0] and "failed" not in times


def test_a_row_that_fails_is_reported_and_the_next_still_runs(tmp_path):
    words = ["--only", "responder", "prepare", "--sizes", "small", "--data", tmp_path, "--folder", tmp_path]
    done = finish(start(sys.executable, SCRIPT, *words), check=False)
    assert done.returncode == 1 and done.stderr.endswith("These failed: responder (small).\n")
    assert re.search(r"\| responder .* failed .* is not a prepared corpus", done.stdout)
    assert re.search(r"\| prepare, with masking .* addresses masked", done.stdout)
