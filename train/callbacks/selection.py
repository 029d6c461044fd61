"""Evaluation, early stopping, and keeping the best weights."""

import logging
import math
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from safetensors.torch import load_file, save_file

from headway.core.errors import HeadwayError
from headway.core.files import atomic
from headway.core.host_memory import release_free_memory
from headway.core.processes import on_main
from headway.datamodules.families.base import StepLoader
from headway.models.families.base import Tensors
from headway.train.callbacks.progress import Progress
from headway.train.config.settings import Recipe, limited
from headway.train.runs.checkpoint_store import CheckpointStore

log = logging.getLogger(__name__)
Metrics = dict[str, float]


class Selection(Callback):
    """Chooses the weights that validate best, else the last. Only they see the test split."""

    def __init__(
        self, recipe: Recipe, store: CheckpointStore, progress: Progress, selection_key: Callable[[Metrics], Any]
    ) -> None:
        self.recipe, self.store, self.progress, self.selection_key = recipe, store, progress, selection_key
        self.untrained: Metrics = {}
        self.history: list[Metrics] = []  # one for each validation, with its step
        self.test: Metrics = {}
        self.weights: Tensors = {}  # the chosen ones, on the main process, once training has ended

    @property
    def best(self) -> Metrics:
        return min(self.history, key=self.selection_key, default={})

    @property
    def best_step(self) -> int | None:
        return int(self.best["step"]) if self.history else None

    def state_dict(self) -> dict[str, Any]:
        return {"untrained": self.untrained, "history": self.history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.untrained, self.history = state["untrained"], state["history"]

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.global_step == 0:
            self.untrained = self._evaluate(module, "validation")
            self.progress.report("validation", 0, self.untrained)
        self._stop_if_stale(trainer)

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        with trainer.precision_plugin.val_step_context():
            metrics = module.results("validation")
        if not trainer.sanity_checking:
            self._record(module, metrics)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        strategy = module.trainer.strategy
        if not self.history or self.history[-1]["step"] != trainer.global_step:
            self._record(module, self._evaluate(module, "validation"))
        if self.best_step not in (None, trainer.global_step):
            strategy.scatter_weights(load_file(self.store.best_weights(self.best_step or 0)))
        self.weights = strategy.gather_weights()
        self.test = self._evaluate(module, "test")
        self.progress.report("test", trainer.global_step, self.test)

    def _evaluate(self, module: Any, split: str) -> Metrics:
        """Evaluate in the midst of `fit`; Lightning's own `validate` and `test` would set a sharded model up afresh."""
        loader = StepLoader(module.data, split)
        settings = self.recipe.trainer
        steps = limited(
            len(loader), settings.limit_val_batches if split == "validation" else settings.limit_test_batches
        )
        if not steps:
            return {}
        module.eval()
        with torch.no_grad(), module.trainer.precision_plugin.val_step_context():
            for step in self.progress.bar(islice(loader, steps), desc=split, total=steps, leave=False):
                module.validation_step(module.trainer.strategy.batch_to_device(step))
            metrics = module.results(split)
        module.train()
        release_free_memory()
        module.trainer.strategy.settle()
        return metrics

    def _record(self, module: Any, metrics: Metrics) -> None:
        if not metrics:
            return
        step = module.trainer.global_step
        if not math.isfinite(metrics["loss"]):
            raise HeadwayError(f"The validation loss is {metrics['loss']} after step {step}. Lower optimizer.lr.")
        self.history.append({"step": step, **metrics})
        self.progress.report("validation", step, metrics)
        module.trainer.strategy.settle()
        if self.best is self.history[-1]:
            weights = module.trainer.strategy.gather_weights()
            on_main(lambda: self._keep(step, weights))
        self._stop_if_stale(module.trainer)

    def _keep(self, step: int, weights: Tensors) -> None:
        with atomic(self.store.best_weights(step)) as draft:
            save_file(weights, draft)
        self.store.prune_best(step)

    def _stop_if_stale(self, trainer: Trainer) -> None:
        patience = self.recipe.early_stopping.patience
        if patience and sum(metrics["step"] > self.best["step"] for metrics in self.history) >= patience:
            log.info("Stopping early: validation has not improved since step %d.", self.best_step)
            trainer.should_stop = True
