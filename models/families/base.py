"""What every family's LightningModule shares: building the network, the optimiser step, evaluation and saving."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.plugins import DeepSpeedPrecision
from torch import Tensor, nn
from torchmetrics import MeanMetric

from headway.core.errors import HeadwayError
from headway.datamodules.batching.steps import Step
from headway.models.loading.for_training import add_adapters, set_dropout, tune_for_training
from headway.models.loading.heads import Head
from headway.models.loading.location import locate
from headway.models.loading.pretrained import adapter_base, load_config, load_model, load_tokenizer
from headway.models.settings import ModelSettings, OptimizerSettings

Tensors = dict[str, Tensor]


class DialogueModule(LightningModule):
    """Making one loads only the config and the tokenizer; `load_network` loads the weights."""

    family: ClassVar[str]
    head: ClassVar[Head]
    peft_task: ClassVar[str | None] = None
    averages: ClassVar[tuple[str, ...]] = ("loss",)  # the metrics that are means over labels

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__()
        self.settings, self.optimizer_settings, self.seed = settings, optimizer, seed
        self.location = locate(settings.pretrained)
        if settings.lora and adapter_base(self.location):
            raise HeadwayError(f"{settings.pretrained} is an adapter. Train on its `headway export --merge` instead.")
        self.config = load_config(self.location, self.head)
        if settings.dropout is not None:
            set_dropout(self.config, settings.dropout)
        self.tokenizer = load_tokenizer(self.location)
        self.means = nn.ModuleDict({name: MeanMetric(nan_strategy="disable") for name in self.averages})
        self.network: Any = None
        self.step_loss = torch.zeros(())  # this process's part of the last step's mean loss
        self.strict_loading = False  # checkpoints leave out frozen weights

    @property
    def data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return the loss summed over the batch's labels, and what `observations` needs to know of each."""
        raise NotImplementedError

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        """The values to average, under the names in `averages`."""
        return {"loss": by_label}

    def loading_options(self) -> dict[str, Any]:
        return {}

    def adjust_network(self) -> dict[str, Any]:
        """Change the freshly loaded network as the family needs, and return the LoRA options that follow from it."""
        return {}

    def load_network(self, dtype: torch.dtype | str = torch.float32, **options: Any) -> None:
        torch.manual_seed(self.seed)  # new heads and adapters start alike on every process
        self.network = load_model(
            self.location, self.head, self.config, dtype=dtype, **self.loading_options(), **options
        )
        self.network.requires_grad_(not self.settings.lora)
        lora_options = self.adjust_network()
        if self.settings.lora:  # peft's wrapper stays out of the module tree, where it would double every name
            self.__dict__["adapter"] = add_adapters(
                self.network, self.settings, task_type=self.peft_task, **lora_options
            )
        tune_for_training(self.network, self.settings)
        self.train()  # from_pretrained leaves dropout off

    def configure_model(self) -> None:
        if self.network is None:
            self.load_network()

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.network.named_parameters() if parameter.requires_grad}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.optimizer_settings
        groups: dict[float, list[nn.Parameter]] = {}
        for parameter in self.trainable().values():
            groups.setdefault(settings.weight_decay if parameter.ndim > 1 else 0.0, []).append(parameter)
        by_decay = [{"params": parameters, "weight_decay": decay} for decay, parameters in groups.items()]
        if settings.name == "sgd":
            return torch.optim.SGD(by_decay, lr=settings.lr)
        # Under fp16 a fused optimiser unscales the gradients itself, too late for clipping.
        return torch.optim.AdamW(by_decay, lr=settings.lr, eps=settings.eps, fused=self.trainer.precision != "16-mixed")

    def on_train_batch_start(self, step: Step, index: int) -> None:
        """Accumulate the gradients of all the step's passes but the last, which Lightning makes.

        The rate and the dropout follow from the step's number alone, so a resumed run needs no state for them.
        """
        trainer, strategy, optimizer = self.trainer, self.trainer.strategy, self.trainer.optimizers[0]
        torch.manual_seed(hash((self.seed, trainer.global_step, trainer.global_rank)))
        for group in optimizer.param_groups:
            group["lr"] = self.optimizer_settings.rate(trainer.global_step, int(trainer.estimated_stepping_batches))
        self.step_loss = torch.zeros((), device=self.device)
        for batch in step.batches[:-1]:
            with getattr(strategy, "block_backward_sync", nullcontext)():
                strategy.backward(strategy.training_step(replace(step, batches=[batch]), index), None)  # type: ignore[arg-type]

    def training_step(self, step: Step, index: int) -> Tensor:
        batch = step.batches[-1]
        share = self(batch.tensors)[0] * (0.0 if batch.filler else 1 / step.labels)
        self.step_loss += share.detach()
        return share * self.trainer.world_size  # the strategies average over processes; the shares must add up

    def optimizer_zero_grad(self, *_: Any, **__: Any) -> None:
        """Lightning calls this just before the last pass's backward, which would erase the earlier passes."""

    def clip_gradients(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Lightning's own refuses a fused optimiser under bf16, although only fp16 scales the gradients."""
        precision = self.trainer.precision_plugin
        if gradient_clip_val and not isinstance(precision, DeepSpeedPrecision):  # its engine clips
            precision.clip_grad_by_norm(optimizer, gradient_clip_val)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.trainer.optimizers[0].zero_grad()

    def validation_step(self, step: Step, index: int = 0) -> None:
        for batch in step.batches:
            observed = self.observations(batch.tensors, self(batch.tensors)[1])
            if batch.filler:
                continue
            for name, values in observed.items():
                self.means[name].update(values)  # type: ignore[operator]

    def results(self, split: str) -> dict[str, float]:
        """The metrics of the steps evaluated since the last call, over all processes."""
        found = {}
        for name, mean in self.means.items():
            assert isinstance(mean, MeanMetric)
            mean.update(torch.zeros(0, device=self.device))  # a process may have seen none
            if self.trainer.strategy.reduce(mean.weight.clone(), reduce_op="sum"):
                found[name] = mean.compute().item()
            mean.reset()
        return found

    @staticmethod
    def selection_key(metrics: dict[str, float]) -> tuple[float, ...]:
        """The validation with the least of this picks the weights."""
        return (metrics["loss"],)

    def baselines(self, split: str) -> dict[str, float]:
        return self.data.baselines(split)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        frozen = {
            name for name, parameter in self.named_parameters(remove_duplicate=False) if not parameter.requires_grad
        }
        checkpoint["state_dict"] = {
            name: value for name, value in checkpoint["state_dict"].items() if name not in frozen
        }

    def save_pretrained(self, folder: Path, weights: Tensors) -> None:
        """Write the model, or its adapter, in Hugging Face format. `weights` are the trainable ones, whole."""
        if self.settings.lora:
            state = {f"base_model.model.{name}": weight for name, weight in weights.items()}
            self.__dict__["adapter"].save_pretrained(str(folder), state_dict=state, save_embedding_layers=False)
        else:
            self.network.save_pretrained(folder, state_dict=dict(weights))
        self.tokenizer.save_pretrained(folder)
