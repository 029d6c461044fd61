"""When to save a checkpoint: on a timer, every so many steps, and on SIGTERM."""

import logging
import signal
import sys
import threading
import time
from typing import Any

from pytorch_lightning import Callback, Trainer

from headway.core.errors import HeadwayError
from headway.core.processes import gather_objects, on_main
from headway.train.callbacks.selection import Selection
from headway.train.config.settings import CheckpointSettings
from headway.train.distributed.launch import Launch
from headway.train.runs.checkpoint_store import CheckpointStore

log = logging.getLogger(__name__)


class Checkpointing(Callback):
    """Saves just before a step. The step before is then wholly over, with its validation and its epoch's end."""

    def __init__(
        self, store: CheckpointStore, settings: CheckpointSettings, launch: Launch, selection: Selection
    ) -> None:
        self.store, self.settings, self.launch, self.selection = store, settings, launch, selection
        self.terminated = False

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.saved_step, self.saved_time = trainer.global_step, time.monotonic()
        if threading.current_thread() is threading.main_thread():
            # Replaces Lightning's handler, which exits without saving. Lightning puts the original back.
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        step, settings = trainer.global_step, self.settings
        overdue = settings.every_minutes and time.monotonic() - self.saved_time >= 60 * settings.every_minutes
        # Clocks and signals differ between processes, and all must act alike.
        overdue_on, terminated_on = zip(*gather_objects((overdue, self.terminated)), strict=True)
        counted = settings.every_steps and step % settings.every_steps == 0
        if step > self.saved_step and (counted or overdue_on[0] or any(terminated_on)):
            self._save(trainer, module)
        if any(terminated_on):
            log.info("Stopped by SIGTERM after step %d. The same command resumes from there.", step)
            sys.exit(128 + signal.SIGTERM)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning has already counted the coming step. If it was an epoch's last, a resumed run would skip it.
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        progress["is_last_batch"] = False
        for counts in (progress["total"], progress["current"]):
            counts["ready"] = counts["completed"]

    def _save(self, trainer: Trainer, module: Any) -> None:
        step, strategy = trainer.global_step, module.trainer.strategy
        strategy.settle()
        if not all(gather_objects(all(strategy.shard(p).isfinite().all() for p in module.trainable().values()))):
            raise HeadwayError(f"The weights are not finite after step {step}. Lower optimizer.lr.")
        draft = self.store.draft(step)
        draft.parent.mkdir(parents=True, exist_ok=True)
        trainer.save_checkpoint(draft, weights_only=False)  # False: with the optimiser's state
        best_step = self.selection.best_step
        on_main(lambda: self.store.commit(step, best_step, self.launch.name, self.launch.processes, self.settings.keep))
        self.saved_step, self.saved_time = step, time.monotonic()
