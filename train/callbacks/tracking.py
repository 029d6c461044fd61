"""Recording a run in Weights & Biases."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from headway.core.console import is_main_process
from headway.train.config.settings import AnyRecipe
from headway.train.runs.run_folder import RunFolder

if TYPE_CHECKING:
    import wandb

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
    config: dict[str, Any]
    settings: "wandb.Settings"


class Tracker:
    """One W&B run for a training run, however many processes and attempts that takes.

    W&B gets settings and figures, and never the text of a dialogue. Every method does nothing when tracking is off, and
    on all processes but the main one. This is not a Lightning logger, because the families that are fitted without a
    `Trainer` use it too.
    """

    def __init__(self) -> None:
        self.run: wandb.Run | None = None

    def start(self, recipe: AnyRecipe, folder: RunFolder) -> None:
        """Start or resume the W&B run: online if the user is logged in and the server answers, and else offline."""
        mode = _mode(recipe)
        if not is_main_process() or not recipe.trainer.logger or mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        import wandb

        options = _run_options(recipe, folder)
        offline_asked = mode in _OFFLINE_MODES
        if not offline_asked:
            self.run = _start_online(options)
        if self.run is None:
            self.run = wandb.init(mode="offline", **options)
        if self.run.offline and not offline_asked:
            log.info("W&B is recording offline. To upload: wandb sync %s", folder.path / "wandb/offline-run-*")
        # W&B's own step may only rise, but a resumed run repeats the steps since its checkpoint.
        self.run.define_metric("*", step_metric="step")

    def log(self, step: int, figures: dict[str, float]) -> None:
        """Record figures against the number of an optimiser step."""
        if self.run is not None:
            self.run.log({"step": step, **figures})

    def finish(self, summary: dict[str, Any] | None) -> None:
        """End this attempt with the run's summary. Without a summary, the attempt is marked as failed."""
        if self.run is None:
            return
        self.run.summary.update({"final": summary} if summary else {})
        self.run.finish(exit_code=0 if summary else 1)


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
        "config": recipe.model_dump(),
        # Console capture is off because an error message may quote a dialogue.
        "settings": wandb.Settings(console="off", save_code=False, disable_git=True, init_timeout=CONNECT_SECONDS),
    }


def _start_online(options: _RunOptions) -> "wandb.Run | None":
    """Return None if the user is not logged in or the run cannot be started."""
    import wandb

    try:
        if not wandb.login(prompt=False, verify=False):
            return None
        run = wandb.init(mode="online", resume="allow", allow_val_change=True, **options)
    except wandb.Error as error:
        log.warning("Could not start a W&B run online: %s", error)
        wandb.teardown()
        return None
    log.info("W&B run: %s", run.url)
    return run
