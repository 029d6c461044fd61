"""What each command of the manual must print or write, and whether it prints the output that a page shows."""

import json
import re
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from headway.cli.main import parse_command_line
from headway.train.config.recipe import load_recipe
from support.commands import read_jsonl, summary

_FILE_FLAGS = ("out", "to", "report", "dump", "sheet", "pairs")
_NUMBER = r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"
# A tiny model that has taken one step earns other verdicts than a real one.
_VERDICT = re.compile(r"\b(beats|cannot be told|is (not )?(worse|better)|does (not|no|better|worse)|reaches)\b.*")


class Printed(NamedTuple):
    """A command's standard output, and all that a terminal would show, which has its standard error too."""

    output: str
    terminal: str

    def json(self):
        return json.loads(self.output)

    def json_lines(self):
        return [json.loads(line) for line in self.output.splitlines()]


def _prepared(options, printed):
    if options.dry_run:
        assert "as it will be trained" in printed.terminal
        return
    splits = printed.json()["splits"]
    assert splits["train"] > 0
    assert splits == {split: len(read_jsonl(options.out / f"{split}.jsonl")) for split in splits}


def _trained(options, printed):
    run = Path(load_recipe(options.words[0], options.words[1:]).output)
    assert printed.json() == summary(run)
    assert summary(run)["test"] and any((run / "model").glob("*.safetensors"))


def _scored(options, printed):
    lines = printed.json_lines()
    assert lines and all(len(line["forecast"]) == len(line["curve"]) == len(line["alert"]) > 0 for line in lines)


def _replied(options, printed):
    lines = printed.json_lines()
    assert lines and all(line["reply"] == line["candidates"][0]["text"] for line in lines)


def _exported(options, printed):
    assert Path(printed.output.strip()) == options.to
    assert any(options.to.glob("*.safetensors")) and (options.to / "README.md").exists()


def _wrote_dialogues(options, printed):
    assert printed.json()["failed"] == 0
    assert all(dialogue["messages"] for dialogue in read_jsonl(options.out))


def _remembered(options, printed):
    if options.export:
        assert printed.json_lines()[0]["messages"]
    else:
        counts = printed.json()
        assert counts and min(counts.values()) > 0


def _chatted(options, printed):
    assert re.search(r'"id": ?"headway"' if options.web else r"^agent: \S", printed.output)


def _reviewed(options, printed):
    assert read_jsonl(options.out) if options.out else re.search(r"has [1-9]\d* replies", printed.output)


def _prints(*patterns):
    """A check that the output has all these patterns. With `--json`, it must be a JSON object instead."""

    def check(options, printed):
        if getattr(options, "json", False):
            assert printed.json().keys()
            return
        for pattern in patterns:
            assert re.search(pattern, printed.output, re.MULTILINE), (pattern, printed.output)

    return check


_ROW_OF_FIGURES = rf"^\| \w.*\| +{_NUMBER}"
CHECKS = {
    "prepare": _prepared,
    "preview": _prints(r"train:? +[1-9]", r"Steps: [1-9]|no steps"),
    "pipeline": _prints(rf"(progression|generator|planner).*{_NUMBER}"),
    "train": _trained,
    "export": _exported,
    "score": _scored,
    "evaluate": _prints(r"on [1-9]\d* (test )?dialogues", r"^(Over whole chats|In loss), ", _ROW_OF_FIGURES),
    "trial": _prints(r"outcome", _ROW_OF_FIGURES),
    "compare": _prints(_ROW_OF_FIGURES),
    "ratings": _prints(r"has [1-9]\d* sentences"),
    "reply": _replied,
    "selfplay": _prints(r"none|best-of-\d", _ROW_OF_FIGURES),
    "simulate": _wrote_dialogues,
    "annotate": _wrote_dialogues,
    "clean": _wrote_dialogues,
    "judge": _prints(r"\| score", _ROW_OF_FIGURES),
    "review": _reviewed,
    "stats": _prints(r"(?i)dialogues +\| +[1-9]"),
    "memory": _remembered,
    "chat": _chatted,
    "serve": _prints(r'"object": ?"list"'),
}


def assert_did_its_job(words, printed):
    """Check a command by its entry in `CHECKS`, and check that each file that its flags name has been written."""
    options: Namespace = parse_command_line(words)
    CHECKS[options.command](options, printed)
    for path in filter(None, (getattr(options, flag, None) for flag in _FILE_FLAGS)):
        assert any(path.iterdir()) if path.is_dir() else path.stat().st_size, path
    if getattr(options, "report", None):
        assert options.report.read_text().lower().startswith("<!doctype html")


def _shape(line):
    """Return a line without what differs between runs: its numbers, its paths, and the widths of a table's columns."""
    line = re.sub(r"\S*/\S*|\S+\.(?:csv|xlsx|html|jsonl?|py|yaml)\b\S*", "PATH", line)
    line = re.sub(rf"(?:[=<] )?{_NUMBER}", "0", line)
    line = line.replace(" (0 to 0)", "")  # A figure has no interval if all its values are equal.
    line = re.sub(r"-{2,}", "-", line)
    return " ".join(line.split())


def assert_shows(shown, terminal):
    """Check that the lines of an `output` block were printed, in their order.

    Numbers and paths may differ. `...` stands for any lines, or within a line for any text. A verdict, such as
    "beats the base rate", is checked only up to its verb.
    """
    remaining = iter(map(_shape, terminal.splitlines()))
    for line in shown.splitlines():
        if line.strip() in ("", "..."):
            continue
        parts = _VERDICT.sub("...", line).split("...")
        pattern = ".*".join(re.escape(_shape(part)) for part in parts)
        assert any(re.fullmatch(pattern, printed) for printed in remaining), f"{line!r} is not in:\n{terminal}"
