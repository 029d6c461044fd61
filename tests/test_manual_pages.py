"""What the manual points to exists, and the recipes, tasks and code that it shows can be loaded."""

import json
import re

import pytest

from headway.datamodules import corpora
from headway.datamodules.tasks import load_task
from headway.train.config.recipe import load_recipe
from support.commands import ROOT, headway
from support.manual import PAGES, blocks


def first_example(name, language):
    page = next(ROOT.glob(f"docs/**/{name}.md"))
    return next(block.text for block in blocks(page) if block.language == language)


def test_the_recipes_tasks_and_corpus_that_it_shows_load(tmp_path, monkeypatch):
    for name in ("recipes", "agent", "own-prompt"):
        (tmp_path / f"{name}.yaml").write_text(first_example(name, "yaml"))
    assert load_recipe(str(tmp_path / "recipes.yaml")).model.lora.rank == 32
    assert load_task(str(tmp_path / "agent.yaml")).region == "uk"
    assert "offer_refund" in load_task(str(tmp_path / "own-prompt.yaml")).acts
    (tmp_path / "haggling.py").write_text(first_example("contributing", "python"))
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
