"""Which of a recipe's settings decide its result. Two recipes that agree on those describe the same run."""

from copy import deepcopy
from typing import Any

from headway.train.config.settings import AnyRecipe

# These settings and sections decide where and how a run is carried out and reported, but not what it learns. A run may
# be resumed with other values for them. A new setting that is listed here from the start leaves every stored run
# resumable and every pipeline stage's name as it is.
NO_EFFECT_ON_RESULT = (
    "output",
    "checkpoint",
    "wandb",
    "hub",
    "data.path",  # The corpus is compared by its checksums instead.
    "data.task",  # So is the task.
    "data.batch_tokens",
    "data.token_tree",
    # An environment's files and models are compared by their checksums too.
    *(f"env.{name}" for name in ("path", "user", "partners", "validation_user", "progression", "judge", "task")),
    "env.timeout",
    "model.activation_checkpointing",
    "model.compile",
    "model.fast_paths",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.enable_checkpointing",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.profiler",
    "trainer.detect_anomaly",
)
# These settings came after the first release. At these values a run learns what it learned without them, so they are
# left out, and the pipeline stages that users have stored keep their names.
WITHOUT_EFFECT_AT = {"data.endings": False, "data.system_prompt": None}
# Stored runs have these settings, which are gone. Each is given with the default that it had.
RETIRED = {"blend.ramp": 2.0}


def without_retired(stored_recipe: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a stored recipe that today's schema accepts."""
    recipe = deepcopy(stored_recipe)
    for key in RETIRED:
        section, name = key.split(".")
        recipe.get(section, {}).pop(name, None)
    return recipe


def result_settings(recipe: AnyRecipe) -> dict[str, Any]:
    """Return the recipe as nested dictionaries, without the settings that have no effect on its result."""
    settings = recipe.model_dump()
    for key in (*NO_EFFECT_ON_RESULT, *WITHOUT_EFFECT_AT):
        *section_names, name = key.split(".")
        section = settings
        for section_name in section_names:
            section = section.get(section_name) or {}
        if key in NO_EFFECT_ON_RESULT or section.get(name) == WITHOUT_EFFECT_AT[key]:
            section.pop(name, None)  # Not every family has every setting.
    return settings
