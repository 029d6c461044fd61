"""Stages and runs that users have stored are still recognised, also after settings without effect change."""

from typing import Literal

import pytest

from headway.apps.stages.hashes import hashed_settings
from headway.core.files import short_hash
from headway.datamodules.settings import PlannerData
from headway.models.settings import ModelSettings
from headway.train.config import identity
from headway.train.config.recipe import load_recipe
from headway.train.config.settings import Recipe
from headway.train.runs.run_folder import RunFolder


@pytest.fixture
def recipe_of(tmp_path):
    """A recipe that sets as little as it can, so that it shows every default."""
    file = tmp_path / "recipe.yaml"
    file.write_text("model.pretrained: someone/model\ndata.path: data\n")
    return lambda family, *overrides: load_recipe(str(file), [f"--family={family}", *overrides])


# Format version 1 gave these hashes. A change that alters one makes users train their stages again.
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("adapt", "0c9616941c15"),
        ("progression", "a025c62001e1"),
        ("clusters", "2ab71205b59a"),
        ("blend", "2ad7db9c5fca"),
        ("generator", "d5f94daf76b3"),
        ("planner", "f25d2c4de84d"),
        ("planner --wandb.mode=offline --checkpoint.keep=3 --output=x --model.compile=false", "f25d2c4de84d"),
        ("planner --model.compile=true --data.batch_tokens=64 --trainer.logger=false --hub.repo=mine", "929722740b18"),
    ],
)
def test_a_stage_keeps_the_name_that_it_was_stored_under(recipe_of, words, expected):
    assert short_hash(hashed_settings(recipe_of(*words.split()))) == expected


def test_a_new_setting_or_default_without_effect_disturbs_no_stage_or_run(recipe_of, tmp_path, monkeypatch):
    stored = recipe_of("planner")
    stored_settings = hashed_settings(stored)
    folder = RunFolder(tmp_path / "run")
    folder.claim(stored, {})
    folder.finish({})
    folder.release()

    class LaterModelSettings(ModelSettings):
        compile: bool | Literal["auto"] = True
        shortcut: bool = True

    class LaterRecipe(Recipe[PlannerData]):
        model: LaterModelSettings

    monkeypatch.setattr(identity, "NO_EFFECT_ON_RESULT", (*identity.NO_EFFECT_ON_RESULT, "model.shortcut"))
    for chosen in ({}, {"shortcut": False}):
        settings = stored.model_dump(exclude_unset=True)
        settings["model"] |= chosen
        later = LaterRecipe.model_validate(settings)
        assert later.model.compile != stored.model.compile
        assert hashed_settings(later) == stored_settings
        folder.claim(later, {})  # It would refuse a different run.
        folder.release()
