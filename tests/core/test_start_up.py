"""What a command does to start quickly changes no result, and stays out of other programs."""

import gc
import json
import sys
from pathlib import Path

import pytest
import transformers
from transformers.utils.import_utils import define_import_structure

from headway.core.start_up import _ImportUtilitiesFinder, _model_index
from support.commands import chat, headway, spawn, write_jsonl

MODELS = Path(transformers.__file__).parent / "models"
# Each of these would add a tenth of a second or more.
HEAVY_MODULES = set(
    "bitsandbytes datasets deepspeed matplotlib numba openai pandas peft pytorch_lightning scipy.optimize scipy.signal "
    "scipy.stats sklearn torchmetrics wandb".split()
)
RUN_AND_PRINT_MODULES = """
import json, sys
from headway.cli.main import main
main()
print(json.dumps(list(sys.modules)))
"""


def in_own_process(*words, **options):
    """Return the lines that a command prints, and the heavy modules that it imports."""
    *lines, imported = spawn(sys.executable, "-c", RUN_AND_PRINT_MODULES, *words, **options).stdout.splitlines()
    return lines, HEAVY_MODULES & set(json.loads(imported))


@pytest.mark.parametrize("family", ["blend", pytest.param("progression", marks=pytest.mark.slow)])
def test_score_imports_nothing_heavy_and_prints_what_it_does_within_another_program(family, frozen, runs, tmp_path):
    model = frozen("best") if family == "blend" else runs("progression")
    file = write_jsonl(tmp_path / "chats.jsonl", [chat("I will donate $2.", "Thank you!", "No, never again.")])
    lines, heavy = in_own_process("score", model, file)
    assert not heavy
    assert lines == headway("score", model, file).splitlines()


@pytest.mark.slow
def test_a_chat_with_a_tuned_model_imports_nothing_heavy(runs, tiny, tmp_path):
    words = ["chat", "--agent", runs("planner"), "--embedder", tiny("roberta"), "--max-new-tokens=4"]
    (tmp_path / "typed").write_text("Hello.\n")
    for _ in range(2):  # The first chat on a machine fits the safety guard, with scikit-learn.
        with (tmp_path / "typed").open() as typed:
            lines, heavy = in_own_process(*words, stdin=typed)
    assert lines[0].startswith("agent: ")
    assert not heavy


def test_a_program_that_calls_a_command_keeps_its_collector_and_its_importers(tmp_path):
    thresholds = gc.get_threshold()
    headway("stats", write_jsonl(tmp_path / "chats.jsonl", [chat("Hello.", "Hi.")]))
    assert gc.get_threshold() == thresholds
    assert not any(isinstance(finder, _ImportUtilitiesFinder) for finder in sys.meta_path)


def test_the_cached_index_of_models_equals_a_scan(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_CACHE", str(tmp_path))
    scanned = define_import_structure(str(MODELS / "__init__.py"))
    scans = []

    def index():
        return _model_index(lambda path: scans.append(path) or scanned, MODELS / "__init__.py")

    assert index() == index() == scanned
    assert len(scans) == 1

    (file,) = tmp_path.glob("imports/*.json")
    file.write_text(file.read_text()[:100])
    assert index() == index() == scanned
    assert len(scans) == 2

    monkeypatch.setenv("HEADWAY_CACHE", str(file))  # No folder can be made there.
    assert index() == scanned


@pytest.mark.parametrize("index", [["a list"], {"a key": {"module": ["Model"]}}])
def test_an_index_of_another_form_is_passed_on_and_never_stored(index, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_CACHE", str(tmp_path))
    assert _model_index(lambda path: index, MODELS) is index
    assert not list(tmp_path.glob("imports/*.json"))


def test_a_checkout_and_a_new_installation_of_transformers_are_scanned_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_CACHE", str(tmp_path))

    def install_and_index(place, model):
        folder = tmp_path / place / "transformers/models"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "__init__.py").touch(exist_ok=True)
        (folder.parent / "__init__.py").write_text(f"__version__ = '{model}'" if place == "site-packages" else "")
        return _model_index(lambda path: {frozenset(): {model: {"Model"}}}, folder)[frozenset()]

    for place in ("site-packages", "src"):
        assert list(install_and_index(place, "old")) == ["old"]
        assert list(install_and_index(place, "newer")) == ["newer"]
