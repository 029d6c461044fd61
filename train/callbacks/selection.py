"""Model selection: validating, stopping early, and ending with the weights that validated best."""

import logging
import math
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from safetensors.torch import load_file, save_file

from headway.core.errors import HeadwayError
from headway.core.files import atomic
from headway.core.host_memory import release_free_memory
from headway.core.processes import on_main
from headway.datamodules.batching.steps import Tensors
from headway.datamodules.families.base import StepLoader
from headway.models.families.base import DialogueModule, Metrics
from headway.train.callbacks.progress import Progress
from headway.train.config.settings import Recipe, limited
from headway.train.distributed.weight_access import strategy_of
from headway.train.runs.checkpoint_store import CheckpointStore

log = logging.getLogger(__name__)


class Selection(Callback):
    """Chooses the weights that validate best, or the last weights if nothing is validated.

    Only the chosen weights see the test split. Checkpoints hold `untrained` and `history` under the name of this class.
    Lightning's `EarlyStopping` and `ModelCheckpoint` do not serve, because they rank by one logged number and a
    family's key may have several.

    Attributes:
        selection_key: Ranks a validation by its metrics. The weights with the lowest key are kept.
        untrained: The validation metrics before the first step.
        history: The metrics of each validation whose weights may be kept, with its "step".
        test: The test metrics of the chosen weights, once training has ended.
        weights: The chosen trainable weights, once training has ended. Only the main process has them.
    """

    def __init__(
        self,
        recipe: Recipe,
        store: CheckpointStore,
        progress: Progress,
        selection_key: Callable[[Metrics], tuple[float, ...]],
    ) -> None:
        self.recipe = recipe
        self.store = store
        self.progress = progress
        self.selection_key = selection_key
        self.untrained: Metrics = {}
        self.history: list[Metrics] = []
        self.test: Metrics = {}
        self.weights: Tensors = {}

    @property
    def best(self) -> Metrics:
        """The best entry of `history`, and the earliest of them in a tie. It is empty before the first validation."""
        return min(self.history, key=self.selection_key, default={})

    @property
    def best_step(self) -> int | None:
        """The step after which the best validation ran, or None before the first validation."""
        return int(self.best["step"]) if self.history else None

    def state_dict(self) -> dict[str, Any]:
        """Return the validations so far, for a checkpoint."""
        return {"untrained": self.untrained, "history": self.history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up the validations of a checkpoint."""
        self.untrained = state["untrained"]
        self.history = state["history"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Validate the untrained model, or stop a resumed run whose patience had already run out."""
        assert isinstance(module, DialogueModule)
        if trainer.global_step == 0:
            self.untrained = self._evaluate(trainer, module, "validation")
            if module.may_keep_start:
                self._record(trainer, self.untrained)
            else:
                self.progress.report("validation", 0, self.untrained)
        self._stop_if_out_of_patience(trainer)

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Record a validation that Lightning has run."""
        assert isinstance(module, DialogueModule)
        # Some metrics run the model, so they need the trainer's precision. Reading the metrics also resets them, so
        # they are read after a sanity check too.
        with trainer.precision_plugin.val_step_context():
            metrics = module.results("validation")
        if not trainer.sanity_checking:
            self._record(trainer, metrics)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Give the last weights their validation, go back to the best weights, and test those."""
        assert isinstance(module, DialogueModule)
        strategy = strategy_of(trainer)
        last_step = trainer.global_step
        last_step_validated = bool(self.history) and self.history[-1]["step"] == last_step
        if not last_step_validated:
            self._record(trainer, self._evaluate(trainer, module, "validation"))

        best_step = self.best_step
        if best_step == 0:
            log.warning("No validation was better than that of the starting model, so its weights are kept.")
        elif best_step is not None and best_step != last_step:
            log.info("The weights of step %d are kept and tested, since they did best on validation.", best_step)
        if best_step is not None and best_step != last_step:
            strategy.scatter_weights(load_file(self.store.best_weights(best_step)))
        self.weights = strategy.gather_weights()
        self.test = self._evaluate(trainer, module, "test")
        self.progress.report("test", last_step, self.test)

    def _evaluate(self, trainer: Trainer, module: DialogueModule, split: str) -> Metrics:
        """Return a split's metrics, which are empty if it has no step to run.

        This runs in the midst of `fit`. Lightning's own `validate` and `test` would set a sharded model up afresh.
        """
        settings = self.recipe.trainer
        limit = settings.limit_val_batches if split == "validation" else settings.limit_test_batches
        loader = StepLoader(module.data, split)
        total = limited(len(loader), limit)
        if not total:
            return {}
        strategy = strategy_of(trainer)
        module.eval()
        with torch.no_grad(), trainer.precision_plugin.val_step_context():
            for step in self.progress.bar(islice(loader, total), desc=split, total=total, leave=False):
                module.validation_step(strategy.batch_to_device(step))
            metrics = module.results(split)
        module.train()
        release_free_memory()
        strategy.reshard()
        return metrics

    def _record(self, trainer: Trainer, metrics: Metrics) -> None:
        """Add a validation of the current weights to the history, and save them if they are the best so far."""
        if not metrics:
            return
        step = trainer.global_step
        if not math.isfinite(metrics.get("loss", 0)):
            raise HeadwayError(f"The validation loss is {metrics['loss']} after step {step}. Lower optimizer.lr.")
        entry = {"step": step, **metrics}
        self.history.append(entry)
        self.progress.report("validation", step, metrics)

        strategy = strategy_of(trainer)
        strategy.reshard()
        if self.best is entry:
            weights = strategy.gather_weights()
            on_main(lambda: self._save_best(step, weights))
        self._stop_if_out_of_patience(trainer)

    def _save_best(self, step: int, weights: Tensors) -> None:
        with atomic(self.store.best_weights(step)) as draft:
            save_file(weights, draft)
        self.store.prune_best(step)

    def _stop_if_out_of_patience(self, trainer: Trainer) -> None:
        patience = self.recipe.early_stopping.patience
        best_step = self.best_step
        if patience is None or best_step is None:
            return
        validations_since_best = sum(entry["step"] > best_step for entry in self.history)
        if validations_since_best >= patience:
            log.info("Stopping early: validation has not improved since step %d.", best_step)
            trainer.should_stop = True
