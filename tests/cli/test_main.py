"""How commands are found and how their flags are parsed."""

import json
import os
import shutil
import sys
from importlib.metadata import version

import pytest

from headway.cli.commands import COMMANDS
from headway.cli.main import main, parse_command_line
from support.commands import ROOT, chat, refusal, spawn, write_jsonl
from support.manual import contributing_examples

# The example in docs/contributing.md.
(NEW_COMMAND,) = contributing_examples("Adding a command")

PRINT_IMPORTED_MODULES = """
import json, sys
from headway.cli.main import main
try:
    main(sys.argv[1:])
except SystemExit:
    print(json.dumps(list(sys.modules)))
"""


def test_a_new_command_takes_one_new_file_and_one_line(tmp_path):
    cli = shutil.copytree(ROOT / "cli", tmp_path / "headway/cli", ignore=shutil.ignore_patterns("__pycache__"))
    (cli / "commands/count.py").write_text(NEW_COMMAND)
    listing = cli / "commands/__init__.py"
    listing.write_text(listing.read_text().replace('    "stats",\n', '    "stats",\n    "count",\n'))
    search_path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])

    def headway_copy(*words):
        return spawn(sys.executable, "-m", "headway.cli", *words, env={"PYTHONPATH": search_path}, cwd=tmp_path).stdout

    file = write_jsonl(tmp_path / "chats.jsonl", [chat("Hello."), chat("Goodbye.")])
    assert "count the dialogues in a file" in headway_copy("--help")
    assert headway_copy("count", file) == "2 dialogues\n"
    assert json.loads(headway_copy("count", file, "--json")) == {"dialogues": 2}


def test_every_command_file_is_listed():
    assert sorted(COMMANDS) == sorted(file.stem for file in (ROOT / "cli/commands").glob("[!_]*.py"))


@pytest.mark.parametrize(
    ("words", "commands"),
    [(["--help"], COMMANDS), (["chat", "--help"], ["chat"]), (["score", "model", "file", "--int9"], ["score"])],
)
def test_parsing_imports_only_the_commands_in_question_and_none_of_the_library(words, commands):
    printed = spawn(sys.executable, "-c", PRINT_IMPORTED_MODULES, *words).stdout
    imported = json.loads(printed.splitlines()[-1])
    ours = [name for name in imported if name.startswith("headway.")]
    assert all(name.startswith("headway.cli") for name in ours)
    assert {name.rpartition(".")[2] for name in ours if name.startswith("headway.cli.commands.")} == set(commands)
    assert not {"asyncio", "importlib.metadata", "numpy", "pydantic"} & set(imported)


def test_the_version_is_printed(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    assert stop.value.code == 0
    assert capsys.readouterr().out == f"headway {version('headway')}\n"


@pytest.mark.parametrize(
    "flag",
    "--judge=j --user=u --turns=5 --skip=0 --without-source=esconv --region=uk --embedder=e --limit=1 --task=support "
    "--seed=0 --temperature=0 --max-new-tokens=3 --precision=bf16 --concurrency=1 --timeout=1 --retries=1 "
    "--pairs=p.csv --report=r.html".split(),
)
def test_comparing_progression_models_refuses_the_flags_for_agents(flag):
    name, _, value = flag.partition("=")
    for typed in ([flag], [name, value]):
        message = refusal("compare", "progression/small", *typed, "--data", "nowhere")
        assert message.startswith(f"error: {name} is for comparing agents with --cards")


@pytest.mark.parametrize("flag", ["--seeds=1", "--split=test", "--int8"])
def test_comparing_agents_refuses_the_flags_for_progression_models(flag):
    message = refusal("compare", "dycop:some/model", "--cards", "nowhere", flag)
    assert message.startswith(f"error: {flag.partition('=')[0]} is for comparing progression models with --data")


def test_compare_takes_a_recipes_settings_for_overrides_and_not_for_the_other_jobs_flags():
    overrides = ["--trainer.precision", "bf16", "--data.batch_size=8"]
    options = parse_command_line(["compare", "progression/small", "--data", "folder", *overrides, "--json"])
    assert options.overrides == overrides
    assert options.agent_flags == []
