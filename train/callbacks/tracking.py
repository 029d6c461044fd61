"""One W&B run for a training run, however many processes and attempts. It gets settings and figures, never text."""

import logging
import os
from typing import Any

from headway.core.console import is_main_process
from headway.train.config.settings import AnyRecipe
from headway.train.runs.run_folder import RunFolder

log = logging.getLogger(__name__)
CONNECT_SECONDS = 20


class Tracker:
    def __init__(self) -> None:
        self.run: Any = None

    def start(self, recipe: AnyRecipe, folder: RunFolder) -> None:
        mode = os.environ.get("WANDB_MODE", "auto") if recipe.wandb.mode == "auto" else recipe.wandb.mode
        if not is_main_process() or not recipe.trainer.logger or mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        import wandb

        options: dict[str, Any] = {
            "id": folder.description()["id"],
            "dir": folder.path,
            "project": recipe.wandb.project or os.environ.get("WANDB_PROJECT", "headway"),
            "entity": recipe.wandb.entity,
            "name": recipe.wandb.name or folder.path.resolve().name,
            "config": recipe.model_dump(),
            # Console capture is off because an error message may quote a dialogue.
            "settings": wandb.Settings(console="off", save_code=False, disable_git=True, init_timeout=CONNECT_SECONDS),
        }
        try:
            if mode not in ("offline", "dryrun") and wandb.login(prompt=False, verify=False):
                self.run = wandb.init(mode="online", resume="allow", allow_val_change=True, **options)
                log.info("W&B run: %s", self.run.url)
        except wandb.Error as error:
            log.warning("Could not start a W&B run online: %s", error)
            wandb.teardown()
        if self.run is None:
            self.run = wandb.init(mode="offline", **options)
        if self.run.offline and mode not in ("offline", "dryrun"):  # which the user did not ask for
            log.info("W&B is recording offline. To upload: wandb sync %s", folder.path / "wandb/offline-run-*")
        self.run.define_metric("*", step_metric="step")

    def log(self, step: int, figures: dict[str, Any]) -> None:
        if self.run is not None:
            self.run.log({"step": step, **figures})

    def finish(self, summary: dict[str, Any] | None) -> None:
        """No summary marks the attempt as failed."""
        if self.run is not None:
            self.run.summary.update({"final": summary} if summary else {})
            self.run.finish(exit_code=0 if summary else 1)
