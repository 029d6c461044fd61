"""The manual's commands and examples run, in each page's order, and print what the page says.

| A block marked | Is |
|---|---|
| with no language | commands. Those of `headway` and `accelerate` are run, and checked by `manual_results.CHECKS`. |
| `output` | what the last command before it prints. |
| `python` | run, on a page that has commands. |
| `text`, `py` or anything else | not run. |

A block that follows the words "write `mine.yaml`:" is written to that file. `MODEL` in a command
stands for a mock endpoint. A run that a page uses without training it is supplied, if `supply_runs` lists it.
"""

import io
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
from accelerate.commands.launch import launch_command_parser
from starlette.testclient import TestClient

from headway.apps.demo_logs import write_logs
from headway.cli.commands import COMMANDS
from headway.cli.main import build_parser, main
from headway.datamodules import corpora
from headway.evaluation.language.kinds import is_language_model
from headway.train.config.recipe import is_recipe, load_recipe
from support.manual import GENERATED, HELP_DESK, PAGES, blocks, commands, furnish, furnish_help_desk, link, rate
from support.manual_results import CHECKS, Printed, assert_did_its_job, assert_shows

_ONE_STEP = ["--trainer.max_steps=1", "--trainer.limit_val_batches=1", "--trainer.limit_test_batches=1"]
_SHORT = ["--max-new-tokens=3"]
_FEW_REPLIES = ["--limit=2", *_SHORT]
# These flags are added to a command, or to a family's training, so that it is brief.
_BRIEF_COMMAND = {
    "reply": _SHORT,
    "selfplay": ["--context=2", "--utterances=2", "--limit=8", "--seeds=1", "--beams=1", *_SHORT],
    "simulate": ["--limit=4", "--turns=1", *_SHORT],
    "annotate": ["--limit=1"],
    "trial": ["--limit=2", "--env.turns=1"],
    "judge": ["--limit=2"],
    "evaluate": ["--folds=0"],
    "serve": ["--port=0"],
}
_BRIEF_FAMILY = {
    # One large step toward the commoner class, "no intent", so that self-play keeps its contexts.
    "intent": ["--data.threshold=0.8", "--optimizer.lr=0.1"],
    "planner": ["--data.generated_plans=0"],
    "clusters": ["--clusters.k=3", "--clusters.recency=0"],
    "reinforce": [
        *("--data.batch_size=1", "--data.max_eval_dialogues=4", "--env.turns=1"),
        *("--method.group_size=3", "--method.max_new_tokens=3"),
    ],
}


def brief_flags(words):
    command = words[0]
    if command in ("compare", "evaluate") and Path(words[1]).exists() and is_language_model(words[1]):
        return _FEW_REPLIES
    if command == "compare":
        trains = any(is_recipe(word.rpartition(":")[2]) for word in words[1:] if "/" in word)
        own_flags = [*_BRIEF_COMMAND["simulate"], "--limit=1"] if "--cards" in words else ["--seeds=1"]
        return [*own_flags, *_ONE_STEP * trains]
    if command == "chat":
        ranks = "--progression" in words or not words[1].startswith("--")
        return [*["--port=0"] * ("--web" in words), *["--rollouts=2x1x1"] * ranks, *_SHORT]
    if command == "train":
        return [*_ONE_STEP, *_BRIEF_FAMILY.get(load_recipe(words[1]).family, [])]
    return _BRIEF_COMMAND.get(command, [])


class _Output(io.StringIO):
    """Standard output, which a terminal shows too."""

    def __init__(self, terminal):
        super().__init__()
        self.terminal = terminal

    def write(self, text):
        self.terminal.write(text)
        return super().write(text)


def capture(words):
    """Run the CLI in this process, for a user who types one message."""
    sys.stdin = io.StringIO("Hello.\n")
    with redirect_stderr(io.StringIO()) as terminal, redirect_stdout(_Output(terminal)) as output:
        main(words)
    return Printed(output.getvalue(), terminal.getvalue())


def without_launcher(words):
    """Return the words that follow `headway`. A launcher's flags are only checked here; tests/train launches."""
    if words[0] == "headway":
        return words[1:]
    launch = launch_command_parser().parse_args(words[2:])
    assert launch.module and (not launch.config_file or Path(launch.config_file).exists())
    return [*["train"] * (launch.training_script == "headway.train"), *launch.training_script_args]


def run(words):
    """Run a command and check its result. Return what it printed, or None if it is only parsed."""
    if "--help" in words:
        with pytest.raises(SystemExit, match="0"):
            build_parser().parse_args(words)
        return None
    if "--push" in words or words[0] == "demo":  # These have tests of their own, in tests/train and tests/apps.
        build_parser().parse_args(words)
        return None
    if "--hub.repo" in words:
        load_recipe(words[1], words[2:])
        return None
    if words[0] == "prepare" and "--source" not in words and corpora.source_named(words[1]).remotes:
        words[1] = "sample"
        Path(words[words.index("--out") + 1]).unlink(missing_ok=True)
    words = [*words, *brief_flags(words)]
    printed = capture(words)
    assert_did_its_job(words, printed)
    if words[0] == "ratings":
        rate(words[-1], "ann.xlsx", "bob.xlsx")
    return printed


def list_models(app, listener):
    """Take the place of the server's loop, and print its answer to one request. tests/apps talks to it at length."""
    print(TestClient(app, base_url="http://localhost").get("/v1/models").text)


@pytest.fixture(scope="session")
def help_desk_chats(tmp_path_factory):
    chats = tmp_path_factory.mktemp("help-desk") / "chats.csv"
    write_logs(HELP_DESK, chats)
    return chats


@pytest.fixture
def supply_runs(runs, frozen):
    """A function that supplies the runs that a command or an example names, if another page trains them."""
    made = {
        "checkpoints/generator/small": lambda: runs("generator"),
        "checkpoints/progression/best": lambda: frozen("best"),
        "checkpoints/progression/small": lambda: runs("progression"),
        "checkpoints/planner/small": lambda: runs("planner"),
    }

    def supply_runs(text):
        for name in made.keys() & re.findall(r"checkpoints/[\w/-]+", text):
            if not Path(name).exists():
                link(Path(name), made[name]())

    return supply_runs


def has_commands(page):
    return page not in GENERATED and any(any(commands(block.text)) for block in blocks(page) if not block.language)


@pytest.mark.parametrize("page", list(filter(has_commands, PAGES)), ids=lambda page: page.stem)
def test_its_commands_run(page, tiny, sample, cards, endpoint, supply_runs, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    monkeypatch.setattr("headway.apps.server.serve", list_models)
    furnish(tmp_path, tiny, sample, cards)
    if re.search(r"chats\.csv|helpdesk\.py", "".join(block.text for block in blocks(page) if not block.language)):
        furnish_help_desk(tmp_path, request.getfixturevalue("help_desk_chats"))
    for name in ("p4g", "esconv", "books", "deal"):
        link(tmp_path / "data" / name, sample)

    printed = None
    for block in blocks(page):
        if block.file:
            Path(block.file).write_text(block.text)
        if block.language == "output":
            if printed:
                assert_shows(block.text, printed.terminal)
            continue
        printed = None
        if block.language == "python":
            supply_runs(block.text)
            exec(block.text, {})
        if block.language:
            continue
        for words in commands(re.sub(r"\bMODEL\b", endpoint.model, block.text)):
            supply_runs(" ".join(words))
            printed = run(without_launcher(words))


def test_every_command_that_is_run_has_a_check():
    assert CHECKS.keys() == set(COMMANDS) - {"demo"}


def test_shown_output_may_differ_only_in_numbers_paths_cuts_and_verdicts():
    terminal = "Read 1,204 chats from /tmp/a/b.\nnoise\n| loss | -2.5 |\nAt the end, it is worse than the mean.\n"
    assert_shows("Read 7 chats from data/mine.\n...\n| loss   | 0.31 |\nAt the end, it beats both.", terminal)
    for wrong in ("Read 7 rows from data/mine.", "| loss | 1 |\nRead 7 ...", "| loss |", "At first, it beats both."):
        with pytest.raises(AssertionError):
            assert_shows(wrong, terminal)
