"""Measuring each step, and reporting to the terminal and to W&B."""

import math
import sys
import time
from typing import Any

from pytorch_lightning import Callback, Trainer
from tqdm import tqdm

from headway.core.console import is_main_process
from headway.core.errors import HeadwayError
from headway.core.host_memory import peak_memory_gib, release_free_memory
from headway.core.progress_bars import progress_bar
from headway.datamodules.batching.steps import Step
from headway.train.callbacks.tracking import Tracker
from headway.train.config.settings import TrainerSettings


class Progress(Callback):
    def __init__(self, settings: TrainerSettings, tracker: Tracker) -> None:
        self.settings, self.tracker = settings, tracker
        self.seconds = 0.0  # in training steps alone
        self.tokens = 0
        self.loss = math.nan

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "tokens": self.tokens, "loss": self.loss}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds, self.tokens, self.loss = state["seconds"], state["tokens"], state["loss"]

    def bar(self, iterable: Any = None, **options: Any) -> tqdm:
        shown = self.settings.enable_progress_bar and is_main_process()
        return progress_bar(iterable, 0, unit="step", disable=not shown, **options)

    def report(self, split: str, step: int, metrics: dict[str, float]) -> None:
        if metrics and is_main_process():
            self.tracker.log(step, {f"{split}/{name}": value for name, value in metrics.items()})
            figures = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
            tqdm.write(f"step {step}, {split}: {figures}", file=sys.stderr)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.steps: tqdm | None = None  # made at the first step, so that the first evaluation does not skew its rate

    def on_train_batch_start(self, trainer: Trainer, module: Any, step: Step, index: int) -> None:
        if self.steps is None:
            self.steps = self.bar(
                desc="training", total=trainer.estimated_stepping_batches, initial=trainer.global_step
            )
        self.started = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, step: Step, index: int) -> None:
        self.loss = trainer.strategy.reduce(module.step_loss.clone(), reduce_op="sum").item()  # waits for the device
        if module.device.type == "cpu":
            release_free_memory()
        seconds = time.perf_counter() - self.started
        if not math.isfinite(self.loss):
            raise HeadwayError(f"The loss is {self.loss} at step {trainer.global_step}. Lower optimizer.lr.")
        self.seconds += seconds
        self.tokens += step.tokens
        assert self.steps is not None
        self.steps.set_postfix(epoch=trainer.current_epoch + 1, loss=f"{self.loss:.3f}", refresh=False)
        self.steps.update()
        if trainer.global_step % self.settings.log_every_n_steps == 0:
            figures = {
                "loss": self.loss,
                "learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
                "tokens_per_second": step.tokens / seconds,
                "peak_memory_gib": peak_memory_gib(module.device),
            }
            self.tracker.log(trainer.global_step, {f"train/{name}": value for name, value in figures.items()})

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if self.steps is not None:
            self.steps.close()
