"""Recording a run: in its own folder, in Weights & Biases, and with Lightning's loggers."""

import logging
import os
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from headway.core.console import is_main_process
from headway.train.callbacks.loggers import make_logger
from headway.train.config.settings import AnyRecipe
from headway.train.runs.curves import Curves
from headway.train.runs.run_folder import RunFolder

if TYPE_CHECKING:
    import wandb
    from lightning_fabric.loggers import Logger

log = logging.getLogger(__name__)
CONNECT_SECONDS = 20
_OFFLINE_MODES = ("offline", "dryrun")


class _RunOptions(TypedDict):
    """The arguments of `wandb.init` that are the same online and offline."""

    id: str
    dir: Path
    project: str
    entity: str | None
    name: str
    resume: Literal["allow"]
    config: dict[str, Any]
    settings: "wandb.Settings"


class Tracker:
    """Records a run's figures in its own folder, and in W&B or in the Lightning loggers that the recipe names.

    They get settings and figures, and never the text of a dialogue. On all processes but the main one, every method
    does nothing. The `Trainer` is not given the loggers, because the families that are fitted without one use this too.
    """

    def __init__(self, recipe: AnyRecipe, folder: RunFolder) -> None:
        self._recipe = recipe
        self._folder = folder
        self._curves: Curves | None = None
        self._loggers: list[Logger] = []
        self._run: wandb.Run | None = None

    def start(self) -> None:
        """Make the loggers, and start or resume the W&B run. Named loggers replace W&B, unless its mode is set too."""
        if not is_main_process():
            return
        chosen = self._recipe.trainer.logger
        named = chosen if isinstance(chosen, list) else []
        self._loggers = [make_logger(settings, self._folder.path) for settings in named]
        for logger in self._loggers:
            logger.log_hyperparams(_shown_settings(self._recipe))
        wants_wandb = self._recipe.wandb.mode != "auto" if named else chosen
        if wants_wandb and _mode(self._recipe) != "disabled":
            self._run = _start_wandb(self._recipe, self._folder)

    def resume_after(self, step: int) -> None:
        """Begin recording after this step, which is 0 or a checkpoint's.

        W&B goes on with its run. A Lightning logger begins a new one, so it is given the curves up to here.
        """
        if not is_main_process():
            return
        self._curves = Curves(self._folder.path)
        self._curves.resume_after(step)
        for logger in self._loggers:
            for earlier_step, points in groupby(self._curves.points, key=lambda point: point.step):
                logger.log_metrics({f"{point.split}/{point.metric}": point.value for point in points}, earlier_step)

    def log(self, step: int, split: str, figures: dict[str, float]) -> None:
        """Record figures against the number of an optimiser step."""
        if self._curves is None:
            return
        self._curves.add(step, split, figures)
        named = {f"{split}/{name}": value for name, value in figures.items()}
        for logger in self._loggers:
            logger.log_metrics(named, step)
            logger.save()
        if self._run is not None:
            self._run.log({"step": step, **named})

    def finish(self) -> None:
        """End this attempt. If the run has no summary by now, the attempt is marked as failed."""
        summary = self._folder.summary()
        if summary and self._curves:
            self._curves.draw()
        for logger in self._loggers:
            logger.finalize("success" if summary else "failed")
        if self._run is not None:
            self._run.summary.update({"final": summary} if summary else {})
            self._run.finish(exit_code=0 if summary else 1)


def _shown_settings(recipe: AnyRecipe) -> dict[str, Any]:
    """A system prompt, or the goal that makes one, is a part of every dialogue, so it stays here as they do."""
    return recipe.model_dump(exclude={"data": {"system_prompt", "goal"}})


def _start_wandb(recipe: AnyRecipe, folder: RunFolder) -> "wandb.Run":
    """Go online if the user is logged in and the server answers, and else offline."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    options = _run_options(recipe, folder)
    offline_asked = _mode(recipe) in _OFFLINE_MODES
    run = None if offline_asked else _start_online(options)
    if run is None:
        run = wandb.init(mode="offline", **options)
    if run.offline and not offline_asked:
        log.info("W&B is recording offline. To upload: wandb sync %s", folder.path / "wandb/offline-run-*")
    # W&B's own step may only rise, but a resumed run repeats the steps since its checkpoint.
    run.define_metric("*", step_metric="step")
    return run


def _mode(recipe: AnyRecipe) -> str:
    """The recipe's mode counts, unless it leaves the choice to W&B's own variable."""
    if recipe.wandb.mode == "auto":
        return os.environ.get("WANDB_MODE", "auto")
    return recipe.wandb.mode


def _run_options(recipe: AnyRecipe, folder: RunFolder) -> _RunOptions:
    import wandb

    return {
        # The id is stored in the run's folder, so every attempt goes on with the same W&B run.
        "id": folder.description()["id"],
        "dir": folder.path,
        "project": recipe.wandb.project or os.environ.get("WANDB_PROJECT", "headway"),
        "entity": recipe.wandb.entity,
        "name": recipe.wandb.name or folder.path.resolve().name,
        "resume": "allow",
        "config": _shown_settings(recipe),
        "settings": wandb.Settings(
            console="off",  # An error message may quote a dialogue.
            x_disable_meta=True,  # The metadata has the command line, with any system prompt that a flag gave.
            save_code=False,
            disable_git=True,
            init_timeout=CONNECT_SECONDS,
        ),
    }


def _start_online(options: _RunOptions) -> "wandb.Run | None":
    """Return None if the user is not logged in or the run cannot be started."""
    import wandb

    try:
        if not wandb.login(prompt=False, verify=False):
            return None
        run = wandb.init(mode="online", allow_val_change=True, **options)
    except wandb.Error as error:
        log.warning("Could not start a W&B run online: %s", error)
        wandb.teardown()
        # A W&B service of a parent process, such as a notebook's, outlives that and still holds this run's id.
        os.environ.pop("WANDB_SERVICE", None)
        return None
    log.info("W&B run: %s", run.url)
    return run
