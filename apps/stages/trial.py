"""A pipeline's `trial` stage: which systems meet, in which environment, and what is kept of it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from headway.agents.settings import EnvironmentSettings
from headway.apps.pipeline_file import OWN_CORPUS, PipelineFile
from headway.core.files import read_json, write_json
from headway.evaluation.trial.settings import TrialOptions, TrialSettings
from headway.evaluation.trial.systems import System

if TYPE_CHECKING:
    from headway.evaluation.trial.presenting import Trial

log = logging.getLogger(__name__)
# A trial does not take these from online training, since they should be held out from it.
_NOT_INHERITED = {"user", "progression"}


def trial_environment(file: PipelineFile) -> EnvironmentSettings:
    """Return the trial's environment. It is that of `reinforce`, or else `OWN_CORPUS`, except where `trial` differs."""
    assert file.settings.trial is not None
    own = file.settings.trial.env.model_dump(exclude_unset=True)
    inherited = {"path": OWN_CORPUS}
    if "reinforce" in file.trained_stages:
        training = file.training_environment()
        if own.get("path", training.path) == training.path:
            inherited = training.model_dump(include=EnvironmentSettings.model_fields.keys() - _NOT_INHERITED)
    return EnvironmentSettings(**inherited | own)


def _through_link(path: str | None, link: Path) -> str | None:
    """Name a path in a stage's folder by the stage's link, since the folder's own name is a hash."""
    if path and Path(path).resolve().is_relative_to(link.resolve()):
        return str(link / Path(path).resolve().relative_to(link.resolve()))
    return path


def run_trial_stage(
    file: PipelineFile,
    env: EnvironmentSettings,
    speakers: Mapping[str, str],
    folder: Path,
    data: Path,
    **models: object,
) -> "Trial":
    """Run or resume the trial, and write its `results.json` and `report.html`.

    Args:
        file: The pipeline's file.
        env: The result of `trial_environment`, with the corpus's real folder.
        speakers: The models to try, by the names of their stages. The others are tested against the first.
        folder: The stage's folder.
        data: The link to the corpus, by which the results name it.
        **models: The `guide` and the `halves`, where the pipeline supplies them.
    """
    from headway.evaluation.trial.run import run_trial

    stage = file.settings.trial
    assert stage is not None
    systems = [System.parse(model, name) for name, model in speakers.items()]
    generators = [system for system in systems if system.is_generator]
    for mode in stage.rollouts:
        systems += [System.parse(f"{mode}:{system.model}", f"{mode}:{system.name}") for system in generators]
    options = stage.model_dump(include=set(TrialOptions.model_fields))
    trial = run_trial(systems, TrialSettings.model_validate(options | models | {"env": env, "output": folder}))
    for key in ("environment", "people"):
        trial.figures[key] = _through_link(trial.figures[key], data)

    results = folder / "results.json"
    if results.exists() and read_json(results) == trial.results:
        log.info("trial: unchanged.")
    write_json(results, trial.results)
    trial.write_report(folder / "report.html")
    return trial
