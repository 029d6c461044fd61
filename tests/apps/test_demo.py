import re
import shlex

import yaml

from headway.apps import demo
from headway.cli.main import build_parser
from headway.train.config.recipe import SHIPPED, load_recipe
from support.commands import headway


def test_the_demo_trains_shows_each_model_and_can_be_run_again(tiny, tmp_path, monkeypatch):
    plan = yaml.safe_load((SHIPPED / "pipelines/demo.yaml").read_text())
    for family, architecture in (("progression", "roberta"), ("generator", "gpt2"), ("planner", "smollm2")):
        plan[family] |= {"model.pretrained": str(tiny(architecture)), "trainer.max_steps": 2, "trainer.logger": False}
    plan["progression"]["model.sentiment"] = None
    (tmp_path / "demo.yaml").write_text(yaml.safe_dump(plan))
    monkeypatch.setattr(demo, "PIPELINE", tmp_path / "demo.yaml")
    text = headway("demo", "--output", tmp_path)
    assert len(re.findall(r"[+-]\d\.\d\d  (user|assistant): ", text)) >= 6
    assert all(
        part in text
        for part in ("training_mean_mae", '{"acts": [{"act": "', "chosen  ", "rejected", "headway prepare p4g")
    )
    assert headway("demo", "--output", tmp_path) == text


def test_the_commands_that_it_prints_are_valid():
    commands = [shlex.split(line) for line in demo.NEXT_STEPS.splitlines() if line.startswith("  headway")]
    parsed = [
        load_recipe(words[2], words[3:]) if words[1] == "train" else build_parser().parse_args(words[1:])
        for words in commands
    ]
    assert {recipe.data.path for recipe in parsed[2:]} == {str(options.out) for options in parsed[:2]}
