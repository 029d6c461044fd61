"""When to save a checkpoint: on a timer, every so many steps, on SIGTERM, and where an environment may fail."""

import logging
import signal
import sys
import threading
import time
from types import FrameType
from typing import Any, NamedTuple

from pytorch_lightning import Callback, LightningModule, Trainer

from headway.core.errors import HeadwayError
from headway.core.processes import gather_objects, on_main
from headway.datamodules.batching.steps import Step
from headway.train.callbacks.selection import Selection
from headway.train.config.settings import CheckpointSettings
from headway.train.distributed.launch import Launch
from headway.train.distributed.weight_access import WeightAccess, strategy_of
from headway.train.reinforce.settings import EnvironmentFailure
from headway.train.runs.checkpoint_store import CheckpointStore

log = logging.getLogger(__name__)


class _Triggers(NamedTuple):
    """The reasons to save on which processes can disagree."""

    timer_expired: bool
    terminated: bool


class Checkpointing(Callback):
    """Saves a checkpoint just before a step, when one is due.

    The step before is then wholly over, with its validation and the end of its epoch, so a resumed run has nothing
    half done to finish. Lightning's `ModelCheckpoint` does not serve: its timer and its step count save before the
    step's validation, and it writes no checksums.
    """

    def __init__(
        self, store: CheckpointStore, settings: CheckpointSettings, launch: Launch, selection: Selection
    ) -> None:
        self.store = store
        self.settings = settings
        self.launch = launch
        self.selection = selection
        self._terminated = False
        self._within_step = False
        self._saved_step = 0
        self._saved_time = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Start the timer, and take over SIGTERM.

        Lightning's handler exits without saving. Lightning has no setting against it, and runs it beside any handler
        that was set earlier, so it is replaced here. Lightning puts the original handler back when training ends.
        """
        self._restart_timer(trainer.global_step)
        # Python lets only the main thread set a handler.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._note_sigterm)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Step, index: int) -> None:
        """Save if a checkpoint is due, and then exit if any process has received SIGTERM."""
        step = trainer.global_step
        triggers = self._agree_on_triggers()
        every_steps = self.settings.every_steps
        step_is_due = every_steps is not None and step % every_steps == 0
        due = step_is_due or triggers.timer_expired or triggers.terminated
        # No checkpoint can be saved from within an evaluation, so one is saved before the step that leads to it.
        if strategy_of(trainer).dialogue_module.needs_environment and _leads_to_evaluation(trainer, index):
            due = True
        if due and step > self._saved_step:
            self._save(trainer)
        if triggers.terminated:
            log.info("Stopped by SIGTERM after step %d. The same command resumes from there.", step)
            sys.exit(128 + signal.SIGTERM)
        self._within_step = True

    def on_train_batch_end(self, *_: object, **__: object) -> None:
        """Note that the step has changed the weights."""
        self._within_step = False

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        """Save the steps so far, if an environment has failed to play the dialogues of the next one."""
        is_unsaved = self._within_step and trainer.global_step > self._saved_step
        if isinstance(exception, EnvironmentFailure) and is_unsaved:
            self._save(trainer)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Make the checkpoint say that the coming step has not begun.

        Lightning has no hook between one step's validation and the fetching of the next batch. By the time of
        `on_train_batch_start` it has counted the coming step, and if that step is an epoch's last, a resumed run would
        skip it. Only the saved copy of the counters is corrected, and the running loop is left alone.
        """
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        progress["is_last_batch"] = False
        for counts in (progress["total"], progress["current"]):
            counts["ready"] = counts["completed"]

    def _note_sigterm(self, signal_number: int, frame: FrameType | None) -> None:
        self._terminated = True

    def _restart_timer(self, step: int) -> None:
        self._saved_step = step
        self._saved_time = time.monotonic()

    def _agree_on_triggers(self) -> _Triggers:
        """All processes must act alike, so the main process's clock counts, and so does a signal to any of them."""
        minutes = self.settings.every_minutes
        timer_expired = minutes is not None and time.monotonic() - self._saved_time >= 60 * minutes
        by_rank = gather_objects(_Triggers(timer_expired, self._terminated))
        return _Triggers(
            timer_expired=by_rank[0].timer_expired,
            terminated=any(triggers.terminated for triggers in by_rank),
        )

    def _save(self, trainer: Trainer) -> None:
        step = trainer.global_step
        strategy = strategy_of(trainer)
        strategy.reshard()
        # A checkpoint of ruined weights would push out the good ones.
        if not _weights_are_finite(strategy):
            raise HeadwayError(f"The weights are not finite after step {step}. Lower optimizer.lr.")
        draft = self.store.draft(step)
        draft.parent.mkdir(parents=True, exist_ok=True)
        trainer.save_checkpoint(draft, weights_only=False)  # The optimiser's state is saved too.
        on_main(lambda: self._commit(step))
        self._restart_timer(step)

    def _commit(self, step: int) -> None:
        self.store.commit(
            step,
            best_step=self.selection.best_step,
            strategy=self.launch.name,
            processes=self.launch.processes,
            keep=self.settings.keep,
        )


def _leads_to_evaluation(trainer: Trainer, index: int) -> bool:
    """Say whether the coming step, which has this index in its epoch, is the last or may be followed by validation."""
    if trainer.global_step + 1 == trainer.estimated_stepping_batches:
        return True
    steps_before = trainer.global_step if trainer.check_val_every_n_epoch is None else index
    interval = trainer.val_check_batch
    return trainer.enable_validation and interval is not None and (steps_before + 1) % interval == 0


def _weights_are_finite(strategy: WeightAccess) -> bool:
    """Check the trainable weights of all processes, each of which looks at its own shards."""
    parameters = strategy.dialogue_module.trainable().values()
    finite_here = all(strategy.local_shard(parameter).isfinite().all() for parameter in parameters)
    return all(gather_objects(finite_here))
