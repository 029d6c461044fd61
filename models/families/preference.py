"""Direct preference optimisation (DPO) of a rollout generator."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from headway.core.errors import HeadwayError
from headway.datamodules.batching.steps import Tensors
from headway.models.families.base import DialogueModule, Metrics
from headway.models.families.causal import CausalModule
from headway.models.loading.location import Notes, require_family
from headway.models.settings import ModelSettings, OptimizerSettings


class PreferenceModule(CausalModule):
    """Trains adapters to favour chosen replies over rejected ones. The reference is the network without them.

    A micro-batch numbers its replies in `label_task`, each chosen one before its rejected one.
    """

    family = "preference"
    averages = ("loss", "accuracy", "margin")

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        generator_notes = require_family(settings.pretrained, "generator")
        super().__init__(settings, optimizer, seed)
        self._generator_notes = generator_notes
        if not settings.lora:
            raise HeadwayError("The preference family needs model.lora.")

    def notes(self) -> Notes:
        """Add whether the model can read a brief and end a dialogue, as its generator may have learned to."""
        briefs = self._generator_notes.get("briefs", False) or self.data.has_briefs
        return super().notes() | {"briefs": briefs, "endings": self._generator_notes.get("endings", False)}

    def can_fix_shapes(self) -> bool:
        """Say no: a graph could not follow the adapters as they are switched off and on."""
        return False

    def _logits_at_labels(self, batch: Tensors) -> Tensor:
        """Return [label, vocabulary]."""
        sources = batch["label_source"]
        if "subtree_end" not in batch:  # Each reply has a row of its own, padded on the right.
            return self.network(input_ids=batch["tokens"], use_cache=False).logits.flatten(0, 1)[sources]
        head = self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0][0, sources]):
            return self.network(**self.network_inputs(batch)).logits

    def _preferences(self, batch: Tensors) -> Tensor:
        """Return for each pair the log-probability of the chosen reply, less that of the rejected one."""
        by_label = -cross_entropy(self._logits_at_labels(batch).float(), batch["label"], reduction="none")
        by_reply = by_label.new_zeros(len(batch["replies"])).index_add(0, batch["label_task"], by_label)
        return by_reply[::2] - by_reply[1::2]

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return DPO's loss summed over the pairs, and each pair's margin."""
        with torch.no_grad(), self.adapter.disable_adapter():
            reference = self._preferences(batch)
        margins = self.data.settings.beta * (self._preferences(batch) - reference)
        return -logsigmoid(margins).sum(), margins.detach()

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        """Return each pair's loss, margin and accuracy, which is a half for a tie."""
        return {"loss": -logsigmoid(by_label), "accuracy": (by_label.sign() + 1) / 2, "margin": by_label}

    def results(self, split: str) -> Metrics:
        """Return the averages alone, since this loss gives no perplexity."""
        return DialogueModule.results(self, split)
