"""The manual's commands and examples run, in each page's order, and what it points to exists."""

import io
import json
import re
import sys
from pathlib import Path

import pytest
from accelerate.commands.launch import launch_command_parser

from headway.cli.main import build_parser
from headway.datamodules import corpora
from headway.datamodules.tasks import load_task
from headway.evaluation.language.kinds import is_language_model
from headway.train.config.recipe import is_recipe, load_recipe
from support.commands import ROOT, headway
from support.manual import PAGES, blocks, commands, furnish, link, rate

_ONE_STEP = ["--trainer.max_steps=1", "--trainer.limit_val_batches=1", "--trainer.limit_test_batches=1"]
_SHORT = ["--max-new-tokens=3"]
_FEW_REPLIES = ["--limit=2", *_SHORT]
# Added to a command, so that it is brief.
BRIEFLY = {
    "reply": _SHORT,
    "selfplay": ["--context=2", "--utterances=2", "--limit=8", "--seeds=1", "--beams=1", *_SHORT],
    "simulate": ["--limit=4", "--turns=1", *_SHORT],
    "annotate": ["--limit=1"],
    "trial": ["--limit=2", "--env.turns=1"],
    "judge": ["--limit=2"],
    "evaluate": ["--folds=0"],
    "serve": ["--port=0"],
}


def briefly(words):
    if words[0] == "compare" and Path(words[1]).exists() and is_language_model(words[1]):
        return _FEW_REPLIES
    if words[0] == "compare":
        trains = any(is_recipe(word.rpartition(":")[2]) for word in words[1:] if "/" in word)
        own_flags = [*BRIEFLY["simulate"], "--limit=1"] if "--cards" in words else ["--seeds=1"]
        return [*own_flags, *_ONE_STEP * trains]
    if words[0] == "evaluate" and is_language_model(words[1]):
        return _FEW_REPLIES
    if words[0] == "chat":
        ranks = "--progression" in words or not words[1].startswith("--")
        return [*["--port=0"] * ("--web" in words), *["--rollouts=2x1x1"] * ranks, *_SHORT]
    if words[0] != "train":
        return BRIEFLY.get(words[0], [])
    more = {"planner": ["--data.generated_plans=0"], "clusters": ["--clusters.k=3", "--clusters.recency=0"]}
    more["reinforce"] = ["--data.batch_size=1", "--method.group_size=3", "--method.max_new_tokens=3", "--env.turns=1"]
    return [*_ONE_STEP, *more.get(load_recipe(words[1]).family, [])]


def run(words):
    if words[0] == "accelerate":  # its flags are checked here, and launched in tests/train
        launch = launch_command_parser().parse_args(words[2:])
        assert launch.module and (not launch.config_file or Path(launch.config_file).exists())
        words = ["headway", *["train"] * (launch.training_script == "headway.train"), *launch.training_script_args]
    words = words[1:]
    if "--help" in words:
        with pytest.raises(SystemExit, match="0"):
            build_parser().parse_args(words)
    elif "--push" in words:  # tests/train pushes to a stand-in for the Hub
        build_parser().parse_args(words)
    elif "--hub.repo" in words:
        load_recipe(words[1], words[2:])
    else:
        if words[0] == "prepare" and "--source" not in words and corpora.source_named(words[1]).remotes:
            words[1] = "sample"
            Path(words[words.index("--out") + 1]).unlink()
        headway(*words, *briefly(words))
    if words[0] == "ratings":
        rate(words[-1], "ann.xlsx", "bob.xlsx")


def stand_in(page, endpoint, runs, frozen):
    """What takes the place of a name in capitals, or of another's endpoint."""
    made = {
        "MODEL": lambda: frozen("best") if page.stem == "progression" else endpoint.model,
        "G": lambda: runs("generator"),
        "P": lambda: frozen("best"),
        "P2": lambda: runs("progression"),
        "I": lambda: runs("intent"),
        "RUN": lambda: runs("planner"),
        "CORPUS": lambda: "sample",
        "RECIPE": lambda: "intent/small",
    }

    def replace(found):
        return str(made[found[0]]() if found[0] in made else endpoint.model)

    pattern = rf"(?<=[ :])({'|'.join(made)}|\S+@https://\S+)(?=\s)"
    return lambda text: re.sub(pattern, replace, text).replace("--data DIR", "--data data/p4g")


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page.read_text()))], ids=lambda p: p.stem)
def test_its_commands_run(page, tiny, sample, cards, runs, frozen, endpoint, tmp_path, monkeypatch):
    filled = stand_in(page, endpoint, runs, frozen)
    found = [(language, filled(block)) for language, block in blocks(page)]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hello.\n"))
    monkeypatch.setattr("headway.apps.server.serve", lambda *_: None)  # tests/apps talks to it
    furnish(tmp_path, tiny, sample, cards)
    for name in ("p4g", "esconv", "books", "deal", "extes", "augesc", "serveforemo"):
        link(tmp_path / "data" / name, sample)
    if page.stem == "evaluation":
        link(tmp_path / "made.jsonl", sample / "test.jsonl")
    if page.stem == "environments":
        Path("shop.py").write_text(next(block for language, block in found if language == "python"))
    for language, block in found:
        if language == "yaml" and page.stem == "tutorial" and not Path("mine.yaml").exists():
            Path("mine.yaml").write_text(block)
        elif language == "python":
            exec(block, {})
        for words in commands(block) if not language else ():
            run(words)
    if page.stem == "tutorial":
        exec(blocks(ROOT / "docs/agents/serving.md")[0][1], {})  # the Python API, on the tutorial's folder
        assert json.loads(headway("memory", "memory.db")) == {"ann": 2}


def test_the_recipes_tasks_and_corpus_that_it_shows_load(tmp_path, monkeypatch):
    def example(page, language):
        return next(block for kind, block in blocks(next(ROOT.glob(f"docs/**/{page}.md"))) if kind == language)

    for name in ("recipes", "agent", "own-prompt"):
        (tmp_path / f"{name}.yaml").write_text(example(name, "yaml"))
    assert load_recipe(str(tmp_path / "recipes.yaml")).model.lora.rank == 32
    assert load_task(str(tmp_path / "agent.yaml")).region == "uk"
    assert "offer_refund" in load_task(str(tmp_path / "own-prompt.yaml")).acts
    (tmp_path / "haggling.py").write_text(example("contributing", "python"))
    monkeypatch.setattr(corpora, "__path__", [*corpora.__path__, str(tmp_path)])
    (tmp_path / "deals.json").write_text(json.dumps([{"said": [[1, f"{n}?"]], "price": n} for n in range(20)]))
    manifest = json.loads(headway("prepare", "haggling", "--source", tmp_path / "deals.json", "--out", tmp_path / "x"))
    assert manifest["with_outcome"] == 20 and manifest["corpora"] == ["haggling"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_links_and_its_references_to_code_lead_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file
    for file, name in re.findall(r"`([a-z]+/[a-z_/]+\.py)(?:: (\w+))?`", text):
        assert re.search(rf"(def|class) {name}", (ROOT / file).read_text()), (file, name)
    assert all((ROOT / script).exists() for script in re.findall(r"python (benchmarks/\S+\.py)", text))
