"""A generator or a chat model that learns from tokens that it drew itself, and is held near its start."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from headway.datamodules.batching.steps import Tensors
from headway.datamodules.text.chat_format import chat_format_of
from headway.models.decoding.vocabulary import Vocabulary
from headway.models.families.causal import CausalModule
from headway.models.kernels.policy_loss import PolicyLoss
from headway.models.kernels.vocabulary_loss import Labels
from headway.models.loading.for_inference import LoadedModel
from headway.models.loading.for_training import dropout_rates
from headway.models.loading.location import Notes, knows_plans, read_info, used_as
from headway.models.loading.pretrained import adapter_base, add_stop_token, load_config
from headway.models.loading.trained_task import TASK_NOTES, save_task, trained_task
from headway.models.loading.weights_digest import weights_digest
from headway.models.settings import ModelSettings, OptimizerSettings


class PolicyModule(CausalModule):
    """The network and the loss of online training. A subclass plays the dialogues, and says how they were drawn.

    Beside its trees, a micro-batch has these for each label: `label_is_first`, `label_advantage`, `label_kl_weight`
    and, once `add_reference` has seen it, `label_reference`. `PolicyLoss` explains them.

    Attributes:
        start_notes: The starting model's notes, which are empty if Headway did not train it.
        is_generator: Whether that is a generator, and not a chat model.
        vocabulary: The tokens that the decoder bans.
        temperature: That at which it draws.
    """

    trains_adapters_further = True
    vocabulary: Vocabulary
    temperature: float

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__(settings, optimizer, seed)
        self.start_notes = read_info(self.location)
        self.is_generator = used_as(self.start_notes) == "generator"
        # A model with no template is refused here, before its weights load.
        self._chat_format = None if self.is_generator else chat_format_of(self.tokenizer, self.start_notes)
        self._other_weights: Tensors = {}

    def adjust_network(self) -> dict[str, object]:
        """Make a saved chat model stop where its replies did."""
        if self._chat_format:
            add_stop_token(self.network.generation_config, self._chat_format.stop_token)
        return {}

    def load_network(self, *arguments: Any, **options: Any) -> None:
        """Load the network, and copy the weights that will learn. Under LoRA, that is the adapter alone."""
        super().load_network(*arguments, **options)
        self._other_weights = {name: weight.detach().clone() for name, weight in self.trainable().items()}

    def as_loaded(self) -> LoadedModel:
        """Return the network as a model that is asked as its start is."""
        return LoadedModel(self.network, self.tokenizer, self.start_notes, self.fast_paths)

    def can_fix_shapes(self) -> bool:
        """Say no, since padding would leave out what the labels carry for the policy's loss."""
        return False

    @contextmanager
    def starting_weights(self) -> Iterator[None]:
        """Make the network the starting model for the length of the block, which must take no gradient."""
        self._exchange_weights()
        try:
            yield
        finally:
            self._exchange_weights()

    @torch.no_grad()
    def _exchange_weights(self) -> None:
        """The values are exchanged in place, since a decoder's CUDA graphs read the weights at their addresses."""
        for name, parameter in self.trainable().items():
            own = parameter.detach().clone()
            parameter.copy_(self._other_weights[name])
            self._other_weights[name] = own

    def add_reference(self, batches: list[Tensors]) -> None:
        """Give each micro-batch its labels' cross-entropy under the starting model, as `label_reference`."""
        with self.starting_weights(), torch.no_grad(), self.trainer.precision_plugin.forward_context():
            for batch in batches:
                batch["label_reference"] = torch.zeros_like(batch["label_advantage"])
                batch["label_reference"] = self(batch)[1]

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return the summed loss, and each label's cross-entropy under the distribution that it was drawn from."""
        policy = PolicyLoss(
            temperature=self.temperature,
            never=self.vocabulary.never,
            not_first=self.vocabulary.not_first,
            is_first=batch["label_is_first"],
            advantages=batch["label_advantage"],
            kl_weights=batch["label_kl_weight"],
            reference=batch["label_reference"],
        )
        return self.label_loss(batch, Labels(batch["label_source"], batch["label"], policy=policy))

    def save_pretrained(self, folder: Path, weights: Tensors) -> None:
        """Write the model with its start's dropout rates, for any further training, and its start's task."""
        self.network.config.get_text_config().update(dropout_rates(load_config(self.location, self.head)))
        super().save_pretrained(folder, weights)
        if task := trained_task(self.location):
            save_task(folder, task)

    def notes(self) -> Notes:
        """Return what has the model asked as its start is, and the digest of the weights that an adapter lies on."""
        base = adapter_base(self.location) if self.resumes_adapter else None
        kept = ("context_tokens", "briefs", "endings", "layout", "plan_contents", *TASK_NOTES)
        notes = {key: self.start_notes[key] for key in kept if key in self.start_notes}
        notes["base_weights"] = weights_digest(base) if base else self.base_weights
        if self._chat_format is None:
            return notes | {"used_as": "generator"}
        plans = bool(self.start_notes) and knows_plans(self.start_notes)
        return notes | {"used_as": "planner", "chat_format": self._chat_format._asdict(), "plans": plans}
