"""The registry of training families, and adding one as a contributor would."""

import json
import shutil
import sys

from headway.train.config.family import LightningFamily
from headway.train.families import FAMILIES
from support.commands import ROOT, spawn, summary
from support.manual import contributing_examples

NEW_FILE, NEW_LINE = contributing_examples("Adding a training family")

# One process does everything, since each new one would import torch again.
TRAIN_EXPORT_AND_RUN_THE_CARD = r"""
import os, re, sys
from headway.cli.main import main
from headway.train.config.recipe import load_recipe

assert load_recipe("length.yaml").data.opening == 3 and "torch" not in sys.modules
main(["train", "length.yaml"])
main(["export", "run", "--to", "exported", "--merge"])
os.chdir("exported")
exec(re.search(r"```python\n(.*?)```", open("README.md").read(), re.DOTALL)[1])
"""


def test_each_module_bears_the_name_of_its_entry():
    for name, family in FAMILIES.items():
        if isinstance(family, LightningFamily):
            assert family.classes().module.family == name


def test_a_family_is_added_by_one_file_and_one_line(tiny, corpus, tmp_path):
    copy = tmp_path / "site/headway"
    for package in ("core", "datamodules", "models", "agents", "train", "evaluation", "apps", "cli", "recipes"):
        shutil.copytree(ROOT / package, copy / package)
    (copy / "train/length.py").write_text(NEW_FILE)
    registry = copy / "train/families.py"
    registry.write_text(registry.read_text().replace("\nif TYPE_CHECKING:", f"{NEW_LINE}\nif TYPE_CHECKING:", 1))

    recipe = {
        "family": "length",
        "output": "run",
        "model": {"pretrained": str(tiny("roberta")), "lora": {"rank": 2}},
        "data": {"path": str(corpus), "opening": 3},
        "trainer": {"max_steps": 1},
    }
    (tmp_path / "length.yaml").write_text(json.dumps(recipe))
    done = spawn(sys.executable, "-c", TRAIN_EXPORT_AND_RUN_THE_CARD, cwd=tmp_path, env={"PYTHONPATH": copy.parent})

    result = summary(tmp_path / "run")
    assert (result["family"], result["steps"]) == ("length", 1)
    assert result["validation"]["loss"] != result["untrained"]["loss"] and result["baselines"]["test"]
    assert json.loads((tmp_path / "exported/config.json").read_text())["id2label"] == {"0": "length"}
    assert "Predicts how many messages" in (tmp_path / "exported/README.md").read_text()
    assert abs(float(done.stdout.splitlines()[-1])) < 100
