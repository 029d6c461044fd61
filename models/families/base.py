"""What every family's Lightning module shares: building the network, the optimiser step, evaluation and saving."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.plugins import DeepSpeedPrecision
from pytorch_lightning.strategies import DeepSpeedStrategy, ModelParallelStrategy
from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import PreTrainedModel

from headway.core.errors import HeadwayError
from headway.datamodules.batching.steps import MicroBatch, Step, Tensors
from headway.datamodules.families.base import DialogueData
from headway.models.families.masked_mean import MaskedMean
from headway.models.kernels.availability import avoid_cudnn_attention, fast_paths_available, takes_gpu_path
from headway.models.kernels.gpu.compiled_layers import BREAK_EVEN_WORK
from headway.models.kernels.gpu.replayed_training import ReplayedLoss, has_room_for_graphs
from headway.models.loading.for_training import (
    add_adapters,
    freeze_untrained,
    prepare_for_training,
    resume_adapters,
    set_dropout,
    speed_up_layers,
)
from headway.models.loading.heads import Head
from headway.models.loading.location import Notes, locate
from headway.models.loading.pretrained import adapter_base, load_config, load_model, load_tokenizer
from headway.models.loading.weights_digest import weights_digest
from headway.models.muon import Muon, hidden_matrices
from headway.models.settings import ModelSettings, OptimizerSettings

if TYPE_CHECKING:
    from peft import PeftModel

Metrics = dict[str, float]
# On a GPU, a model with fewer weights than this spends more of a step launching kernels than computing.
LAUNCH_BOUND_WEIGHTS = 2e9


class DialogueModule(LightningModule):
    """A network and how it learns. Making one loads only the config and the tokenizer; `load_network` does the rest.

    A Lightning batch here is a whole optimiser step, which holds any number of micro-batches.

    Attributes:
        family: The family's name in recipes.
        head: The kind of network that it trains.
        peft_task: peft's name for that kind.
        averages: The metrics that are means over labels.
        trains_adapters_further: Whether it may start from an adapter under LoRA, which it then goes on training.
        may_keep_start: Whether the weights that it starts from are kept if no later ones validate better.
        needs_environment: Whether its steps and validations run others' code, which may fail at any time.
        fast_paths: Whether anything but stock layers may run.
        base_weights: The digest of the weights that `load_network` started from.
        step_loss: This process's part of the last step's mean loss.
    """

    family: ClassVar[str]
    head: ClassVar[Head]
    peft_task: ClassVar[str | None] = None
    averages: ClassVar[tuple[str, ...]] = ("loss",)
    trains_adapters_further: ClassVar[bool] = False
    may_keep_start: ClassVar[bool] = False
    needs_environment: ClassVar[bool] = False
    network: PreTrainedModel

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__()
        self.settings = settings
        self.optimizer_settings = optimizer
        self.seed = seed
        self.fast_paths = settings.fast_paths and fast_paths_available()
        self.location = locate(settings.pretrained)
        self.resumes_adapter = bool(settings.lora and adapter_base(self.location))
        if self.resumes_adapter and not self.trains_adapters_further:
            raise HeadwayError(f"{settings.pretrained} is an adapter. Train on its `headway export --merge` instead.")
        self.config = load_config(self.location, self.head)
        if settings.dropout is not None:
            set_dropout(self.config, settings.dropout)
        self.tokenizer = load_tokenizer(self.location)
        self.means = nn.ModuleDict({name: MaskedMean() for name in self.averages})
        self.base_weights: str | None = None
        self.step_loss = torch.zeros(())
        self.strict_loading = False  # Checkpoints leave out frozen weights.
        self._launch_bound = False
        self._may_start_replaying = False
        self._replayed_loss: ReplayedLoss | None = None

    @property
    def data(self) -> DialogueData[Any]:
        """The data module that it is being trained with."""
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def adapter(self) -> "PeftModel":
        """peft's wrapper around a LoRA network. It is kept out of the module tree, where it would double each name."""
        return self.__dict__["_adapter"]

    @property
    def has_whole_weights(self) -> bool:
        """Whether each process may call the network by itself, which it may not under DeepSpeed or FSDP."""
        return not isinstance(self.trainer.strategy, DeepSpeedStrategy | ModelParallelStrategy)

    # A family overrides these.

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return the loss summed over the batch's labels, and what `observations` needs to know of each, [label]."""
        raise NotImplementedError

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        """Return the values to average, each [label], under the names in `averages`."""
        return {"loss": by_label}

    def counted_labels(self, batch: Tensors) -> Tensors:
        """Return a boolean mask, [label], for each average that is over only some of the labels."""
        return {}

    def can_fix_shapes(self) -> bool:
        """Say whether `fix_shapes` works for this network and this data."""
        return False

    def fix_shapes(self, batch: Tensors) -> Tensors:
        """Pad a training batch, on the host, to one of a few shapes. Its loss and gradients must stay the same."""
        raise NotImplementedError

    def loading_options(self) -> dict[str, Any]:
        """Return further arguments for `from_pretrained`."""
        return {}

    def adjust_network(self) -> dict[str, object]:
        """Change the freshly loaded network as the family needs, and return the LoRA options that follow from it."""
        return {}

    def notes(self) -> Notes:
        """Return what must be stored with the model so that it is loaded and asked as it was trained."""
        return {"context_tokens": self.data.context_tokens, "base_weights": self.base_weights}

    @staticmethod
    def selection_key(metrics: Metrics) -> tuple[float, ...]:
        """Rank a validation's metrics. The checkpoint with the lowest key is kept."""
        return (metrics["loss"],)

    def baselines(self, split: str) -> Metrics:
        """Return what trivial predictors score on a split."""
        return self.data.baselines(split)

    def step_figures(self) -> Metrics:
        """Return what to report of the last step, beside its loss."""
        return {}

    def further_results(self) -> dict[str, Any]:
        """Return what the run's summary says beyond that of every family."""
        return {}

    # Building the network.

    def load_network(self, dtype: torch.dtype | str = torch.float32, gpu_tokens: int = 0, **options: Any) -> None:
        """Load the weights, and fit the network out for training.

        Args:
            gpu_tokens: How many tokens this process will train on, if on a GPU and with whole weights. They decide
                whether compiling pays.
            options: Further arguments of `from_pretrained`.
        """
        torch.manual_seed(self.seed)  # New heads and adapters start alike on every process.
        options |= self.loading_options()
        self.network = load_model(
            self.location, self.head, self.config, merge=not self.resumes_adapter, dtype=dtype, **options
        )
        self.base_weights = weights_digest(self.location)
        freeze_untrained(self.network, self.settings)
        lora_options = self.adjust_network()
        if self.resumes_adapter:
            self.__dict__["_adapter"] = resume_adapters(self.network, self.location)
        elif self.settings.lora:
            self.__dict__["_adapter"] = add_adapters(
                self.network, self.settings, task_type=self.peft_task, **lora_options
            )
        prepare_for_training(self.network, self.settings)
        weights = self.network.num_parameters()
        self._launch_bound = weights < LAUNCH_BOUND_WEIGHTS
        if self.fast_paths:
            compiling_pays = weights * gpu_tokens >= BREAK_EVEN_WORK and self._has_plain_layers()
            speed_up_layers(self.network, self.settings, self.settings.compile == "auto" and compiling_pays)
        self.train()  # from_pretrained leaves dropout off.

    def _has_plain_layers(self) -> bool:
        return not (self.settings.activation_checkpointing or self.settings.quantize)

    def configure_model(self) -> None:
        """Load the network, unless the caller has."""
        if not hasattr(self, "network"):
            self.load_network()

    def trainable(self) -> dict[str, nn.Parameter]:
        """Return the weights that learn, by their names in the network."""
        return {name: parameter for name, parameter in self.network.named_parameters() if parameter.requires_grad}

    def configure_optimizers(self) -> Optimizer:
        """Make the optimiser. Only matrices decay."""
        settings = self.optimizer_settings
        for_muon = hidden_matrices(self.network) if settings.name == "muon" else []
        taken = set(map(id, for_muon))
        by_decay: dict[float, list[nn.Parameter]] = {}
        for parameter in self.trainable().values():
            if id(parameter) not in taken:
                decay = settings.weight_decay if parameter.ndim > 1 else 0.0
                by_decay.setdefault(decay, []).append(parameter)
        groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]
        if settings.name == "sgd":
            return torch.optim.SGD(groups, lr=settings.lr)
        # Under fp16 a fused optimiser unscales the gradients itself, too late for clipping.
        is_fused = self.trainer.precision != "16-mixed"
        if settings.name == "muon":
            groups.append({"params": for_muon, "weight_decay": settings.weight_decay, "muon": True})
            return Muon(groups, lr=settings.lr, eps=settings.eps, fused=is_fused)
        return torch.optim.AdamW(groups, lr=settings.lr, eps=settings.eps, fused=is_fused)

    # The optimiser step.

    def on_fit_start(self) -> None:
        """Decide what this device and this launch allow."""
        if self.fast_paths and self.device.type == "cuda":
            avoid_cudnn_attention()
        self._may_start_replaying = self._fixes_shapes() and self._launch_bound and self.suits_graphs()

    def suits_graphs(self) -> bool:
        """Say whether a CUDA graph could record this run's passes."""
        # fp16's loss scale must be applied before the backward pass, which a replay has already made.
        return self.has_whole_weights and self._has_plain_layers() and self.trainer.precision != "16-mixed"

    def _fixes_shapes(self) -> bool:
        return self.fast_paths and takes_gpu_path(self.device) and self.can_fix_shapes()

    def transfer_batch_to_device(self, step: Step, device: torch.device, dataloader_idx: int) -> Step:
        """Move a step to the device. For training on a GPU, it is first padded, while it can still be read freely."""
        if self.training and self._fixes_shapes():
            step = replace(step, batches=[MicroBatch(self.fix_shapes(b.tensors), b.filler) for b in step.batches])
        return super().transfer_batch_to_device(step, device, dataloader_idx)

    def on_train_batch_start(self, step: Step, index: int) -> None:
        """Accumulate the gradients of all the step's micro-batches but the last, whose backward Lightning makes.

        Lightning's own accumulation takes the same number of batches for every step, and a step here has as many as
        its tokens need. Manual optimisation would allow that, but gives up Lightning's clipping under DeepSpeed.

        The rate and the dropout follow from the step's number alone, so a resumed run needs no state for them.
        """
        trainer = self.trainer
        strategy = trainer.strategy
        torch.manual_seed(hash((self.seed, trainer.global_step, trainer.global_rank)))
        rate = self.optimizer_settings.rate(trainer.global_step, int(trainer.estimated_stepping_batches))
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = rate
        self.step_loss = torch.zeros((), device=self.device)
        for batch in step.batches[:-1]:
            with getattr(strategy, "block_backward_sync", nullcontext)():
                loss = strategy.training_step(replace(step, batches=[batch]), index)
                strategy.backward(loss, None)  # type: ignore[arg-type]

    def training_step(self, step: Step, index: int) -> Tensor:
        """Return the last micro-batch's share of the step's mean loss."""
        batch = step.batches[-1]
        if self._replayed_loss and self._replayed_loss.active:
            total = self._replayed_loss(batch.tensors)
        else:
            self._replayed_loss = None  # This frees its buffer, if recording has failed.
            total = self(batch.tensors)[0]
        share = total * (0.0 if batch.filler else 1 / step.labels)
        self.step_loss += share.detach()
        return share * self.trainer.world_size  # The strategies average over processes, and the shares must add up.

    def optimizer_zero_grad(self, *_: object, **__: object) -> None:
        """Do nothing. Lightning calls this before the last backward, where it would erase the earlier micro-batches."""

    def clip_gradients(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip by norm. Lightning's own refuses a fused optimiser under bf16, though only fp16 scales the gradients."""
        precision = self.trainer.precision_plugin
        if gradient_clip_val and not isinstance(precision, DeepSpeedPrecision):  # DeepSpeed's engine clips.
            precision.clip_grad_by_norm(optimizer, gradient_clip_val)

    def on_train_batch_end(self, *_: object, **__: object) -> None:
        """Clear the gradients. After the first step, which shows what memory training takes, start replaying."""
        self.trainer.optimizers[0].zero_grad()
        if self._may_start_replaying and has_room_for_graphs(self, self.device):
            self._replayed_loss = ReplayedLoss(self)
        self._may_start_replaying = False

    def teardown(self, stage: str) -> None:
        """Give the graphs' memory back."""
        self._replayed_loss = None

    # Evaluation.

    def validation_step(self, step: Step, index: int = 0) -> None:
        """Add a step's labels to the averages."""
        for batch in step.batches:
            observed = self.observations(batch.tensors, self(batch.tensors)[1])
            if batch.filler:
                continue
            counted = self.counted_labels(batch.tensors)
            for name, values in observed.items():
                counts = counted[name] if name in counted else torch.ones_like(values)
                self._mean(name).update(values, counts)

    def _mean(self, name: str) -> MaskedMean:
        mean = self.means[name]
        assert isinstance(mean, MaskedMean)
        return mean

    def results(self, split: str) -> Metrics:
        """Return the metrics of the steps that were evaluated since the last call, over all processes."""
        found = {}
        nothing = torch.zeros(0, device=self.device)
        for name in self.averages:
            mean = self._mean(name)
            mean.update(nothing, nothing)  # This process may have seen no labels.
            value, count = mean.compute().tolist()
            if count:
                found[name] = value
            mean.reset()
        return found

    # Saving.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Leave the frozen weights out of a checkpoint."""
        parameters = self.named_parameters(remove_duplicate=False)
        frozen = {name for name, parameter in parameters if not parameter.requires_grad}
        state = checkpoint["state_dict"]
        checkpoint["state_dict"] = {name: value for name, value in state.items() if name not in frozen}

    def kept_weights(self) -> dict[str, nn.Parameter]:
        """Return the weights that the saved model holds: an adapter's, or else all, the frozen towers' included."""
        return self.trainable() if self.settings.lora else dict(self.network.named_parameters())

    def save_pretrained(self, folder: Path, weights: Tensors) -> None:
        """Write the model, or its adapter, in Hugging Face format. `weights` are `kept_weights`, whole."""
        if self.settings.lora:
            state = {f"base_model.model.{name}": weight for name, weight in weights.items()}
            self.adapter.save_pretrained(str(folder), state_dict=state, save_embedding_layers=False)
        else:
            self.network.save_pretrained(folder, state_dict=dict(weights))
        self.tokenizer.save_pretrained(folder)
