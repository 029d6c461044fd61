"""Direct preference optimisation of a rollout generator. The reference is the same network without its adapters."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from headway.core.errors import HeadwayError
from headway.models.families.base import DialogueModule, Tensors
from headway.models.families.causal import CausalModule
from headway.models.kernels import tree_attention
from headway.models.loading.location import require_family
from headway.models.settings import ModelSettings, OptimizerSettings


class PreferenceModule(CausalModule):
    family = "preference"
    averages = ("loss", "accuracy", "margin")

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        require_family(settings.pretrained, "generator")
        super().__init__(settings, optimizer, seed)
        if not (settings.lora and tree_attention.supports_trees(self.config)):
            raise HeadwayError("The preference family needs model.lora, and a GPT-2, Llama, Mistral or Qwen generator.")

    def _preferences(self, batch: Tensors) -> Tensor:
        """For each pair, the log-probability of the chosen reply less that of the rejected."""
        inputs = tree_attention.tree_inputs(batch["depth"], batch["subtree_end"])
        head = self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, hidden: hidden[0][0, batch["label_source"]]):
            logits = self.network(input_ids=batch["tokens"][None], use_cache=False, **inputs).logits
        steps = -cross_entropy(logits.float(), batch["label"], reduction="none")
        replies = steps.new_zeros(int(batch["label_task"].max()) + 1).index_add(0, batch["label_task"], steps)
        return replies[::2] - replies[1::2]

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        with torch.no_grad(), self.__dict__["adapter"].disable_adapter():
            reference = self._preferences(batch)
        margins = self.data.settings.beta * (self._preferences(batch) - reference)
        return -logsigmoid(margins).sum(), margins.detach()

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        return {"loss": -logsigmoid(by_label), "accuracy": (by_label.sign() + 1) / 2, "margin": by_label}

    results = DialogueModule.results  # its loss is no perplexity
