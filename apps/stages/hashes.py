"""The hashes that name a pipeline's stage folders.

Users keep these folders, and a stage whose name changes is made again. So what goes into each hash is a stored format.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from headway.core.files import sha256, short_hash
from headway.datamodules.corpus import Corpus
from headway.datamodules.settings import PrepareOptions
from headway.models.loading.location import identity, locate_start
from headway.train.config.identity import RETIRED, result_settings
from headway.train.config.recipe import flatten
from headway.train.config.settings import AnyRecipe

# Format version 1 hashes these settings although they have no effect on the result. Where a recipe leaves one unset,
# the value here is hashed, so that its default can change without renaming any stage. New settings do not belong here.
_ALSO_HASHED = {
    "data.batch_tokens": 4096,
    "data.token_tree": True,
    "model.activation_checkpointing": False,
    "model.compile": False,
    "trainer.accelerator": "auto",
    "trainer.devices": "auto",
    "trainer.num_nodes": "auto",
    "trainer.enable_checkpointing": True,
    "trainer.enable_model_summary": False,
    "trainer.enable_progress_bar": True,
    "trainer.log_every_n_steps": 1,
    "trainer.logger": True,
    "trainer.profiler": None,
    "trainer.detect_anomaly": False,
    "hub.repo": None,
    "hub.public": False,
    "hub.merge": False,
}
# These settings came after format version 1, and count only once they differ from the default that is given here.
_ADDED = {"data.threshold": None, "clusters.whiten": [False]}
# Format version 1 hashes these options of `prepare` even at their defaults. Any other counts only once it is changed.
_FIRST_PREPARE_OPTIONS = {
    *"corpus seed outcome attributes sentiment_model sentiment_labels split_by keep_broken_pledges".split(),
    *"id_column speaker_column text_column order_column assistant user".split(),
}


def data_hash(options: PrepareOptions) -> str:
    """Hash the options of `prepare`. Its input files count by their content, so they may be moved."""
    first_options = options.model_dump(mode="json", include=_FIRST_PREPARE_OPTIONS)
    other_options = first_options | options.model_dump(
        mode="json", exclude={"source", "outcomes"}, exclude_defaults=True
    )
    return short_hash([other_options, _checksums(options.source), _checksums(options.outcomes)])


def training_hash(recipe: AnyRecipe) -> str:
    """Hash a recipe's settings, the model that it starts from, and its corpus or environment."""
    pretrained = recipe.model.pretrained
    starting_model = identity(pretrained) if locate_start(pretrained) else pretrained
    return short_hash([hashed_settings(recipe), starting_model, recipe.input_checksums()])


def evaluation_hash(progression_stage: Path, corpus: Corpus, with_report: bool) -> str:
    """Hash what an evaluation depends on. The name of the model's stage stands for the model."""
    return short_hash([progression_stage.name, corpus.checksums(), with_report])


def halves_hash(corpus: Corpus, recipes: Iterable[AnyRecipe | None]) -> str:
    """Hash the corpus that is split in two, and the recipes of the models that each half gets."""
    return short_hash([corpus.checksums(), [recipe and training_hash(recipe) for recipe in recipes]])


def trial_hash(stages: Iterable[Path]) -> str:
    """Hash the names of the stages that a trial reads. Its own journals tell environments and options apart."""
    return short_hash([stage.name for stage in stages])


def hashed_settings(recipe: AnyRecipe) -> dict[str, Any]:
    """Return the settings that go into a trained stage's name, as nested dictionaries."""
    settings = result_settings(recipe)
    del settings["model"]["pretrained"]  # The model's identity is hashed instead, so the model may be moved.
    every_setting = flatten(recipe.model_dump())
    explicit_settings = flatten(recipe.model_dump(exclude_unset=True))
    for key, value_if_unset in _ALSO_HASHED.items():
        if key in every_setting:
            section, name = key.split(".")
            settings.setdefault(section, {})[name] = explicit_settings.get(key, value_if_unset)
    for key, value in RETIRED.items():
        section, name = key.split(".")
        if section in settings:
            settings[section][name] = value
    for key, default in _ADDED.items():
        if key in every_setting and every_setting[key] == default:
            section, name = key.split(".")
            del settings[section][name]
    return settings


def _checksums(path: Path | None) -> list[str]:
    """Return the checksum of a file, or of each file under a folder."""
    if path is None:
        return []
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [sha256(file) for file in files if file.is_file()]
