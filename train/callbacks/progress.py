"""Measuring each step, and reporting to the terminal and to the tracker."""

import math
import sys
import time
from collections.abc import Iterable
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.types import STEP_OUTPUT
from tqdm import tqdm

from headway.core.console import is_main_process
from headway.core.errors import HeadwayError
from headway.core.host_memory import peak_memory_gib, release_free_memory
from headway.core.progress_bars import progress_bar
from headway.datamodules.batching.steps import Step
from headway.models.families.base import DialogueModule
from headway.train.callbacks.tracking import Tracker
from headway.train.config.settings import TrainerSettings

# Pages that are given back must be fetched again, which is a large part of a very small model's step.
_SECONDS_BETWEEN_RELEASES = 1.0


class Progress(Callback):
    """Times each step and reports its loss, and stops a run whose loss is not finite.

    Checkpoints hold the three attributes below under the name of this class, so the totals span all of a run's
    attempts.

    Attributes:
        seconds: The time spent in training steps alone, without evaluation or saving.
        tokens: The number of tokens trained on, by all processes together.
        loss: The mean loss of the last step.
    """

    def __init__(self, settings: TrainerSettings, tracker: Tracker) -> None:
        self.settings = settings
        self.tracker = tracker
        self.seconds = 0.0
        self.tokens = 0
        self.loss = math.nan
        self._training_bar: tqdm | None = None
        self._step_started = 0.0
        self._next_release = 0.0

    def state_dict(self) -> dict[str, Any]:
        """Return the totals for a checkpoint."""
        return {"seconds": self.seconds, "tokens": self.tokens, "loss": self.loss}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up the totals of a checkpoint."""
        self.seconds = state["seconds"]
        self.tokens = state["tokens"]
        self.loss = state["loss"]

    def bar(self, steps: Iterable[Step] | None = None, **options: Any) -> tqdm:
        """Return a bar that counts steps, which only the main process shows. `options` go to tqdm."""
        shown = self.settings.enable_progress_bar and is_main_process()
        return progress_bar(steps, delay=0, unit="step", disable=not shown, **options)

    def report(self, split: str, step: int, metrics: dict[str, float]) -> None:
        """Send the metrics of one evaluation, if there are any, to the tracker and to the terminal."""
        if metrics and is_main_process():
            self.tracker.log(step, split, metrics)
            figures = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
            tqdm.write(f"step {step}, {split}: {figures}", file=sys.stderr)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Tell the tracker where this attempt begins, which is known once Lightning has read any checkpoint."""
        self.tracker.resume_after(trainer.global_step)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, step: Step, index: int) -> None:
        """Start the step's clock."""
        # The bar is made only now, so that the evaluation before the first step does not skew its rate.
        if self._training_bar is None:
            total = trainer.estimated_stepping_batches
            self._training_bar = self.bar(desc="training", total=total, initial=trainer.global_step)
        self._step_started = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: STEP_OUTPUT, step: Step, index: int
    ) -> None:
        """Add the step to the totals, and report it."""
        assert isinstance(module, DialogueModule)
        # Reading the loss waits for the device, so it must come before the clock is read.
        self.loss = trainer.strategy.reduce(module.step_loss.clone(), reduce_op="sum").item()
        if module.device.type == "cpu" and time.perf_counter() >= self._next_release:
            release_free_memory()
            self._next_release = time.perf_counter() + _SECONDS_BETWEEN_RELEASES
        seconds = time.perf_counter() - self._step_started
        if not math.isfinite(self.loss):
            raise HeadwayError(f"The loss is {self.loss} at step {trainer.global_step}. Lower optimizer.lr.")
        self.seconds += seconds
        self.tokens += step.tokens

        assert self._training_bar is not None
        own_figures = module.step_figures()
        shown = {"outcome": own_figures["outcome"]} if "outcome" in own_figures else {"loss": self.loss}
        postfix = {name: f"{value:.3f}" for name, value in shown.items()}
        self._training_bar.set_postfix({"epoch": trainer.current_epoch + 1, **postfix}, refresh=False)
        self._training_bar.update()
        if trainer.global_step % self.settings.log_every_n_steps == 0:
            figures = {
                **own_figures,
                "loss": self.loss,
                "learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
                "tokens_per_second": step.tokens / seconds,
                "peak_memory_gib": peak_memory_gib(module.device),
            }
            self.tracker.log(trainer.global_step, "train", figures)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Close the bar. There is none if a resumed run had no step left to take."""
        if self._training_bar is not None:
            self._training_bar.close()
            self._training_bar = None

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        """Close the bar, so that the error starts on a line of its own."""
        self.on_train_end(trainer, module)
