"""What the generator and the planner share: next-token loss over token trees."""

import math
from typing import Any

from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from headway.core.errors import HeadwayError
from headway.models.families.base import DialogueModule, Tensors
from headway.models.kernels import tree_attention
from headway.models.kernels.vocabulary_loss import vocabulary_loss
from headway.models.loading.heads import CAUSAL_LM
from headway.models.settings import ModelSettings, OptimizerSettings


class CausalModule(DialogueModule):
    head = CAUSAL_LM
    peft_task = "CAUSAL_LM"

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__(settings, optimizer, seed)
        if self.config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES or self.config.is_encoder_decoder:
            raise HeadwayError(f"The {self.family} family needs a causal language model, not {settings.pretrained}.")

    def loading_options(self) -> dict[str, Any]:
        return {"attn_implementation": tree_attention.register()} if tree_attention.supports_trees(self.config) else {}

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        inputs: dict[str, Any] = {"input_ids": batch["tokens"][None], "use_cache": False}
        if "subtree_end" in batch:
            if self.network.config._attn_implementation != tree_attention.IMPLEMENTATION:
                raise ValueError(f"{self.config.model_type} models cannot read token trees: set token_tree to false.")
            inputs |= tree_attention.tree_inputs(batch["depth"], batch["subtree_end"])
        return vocabulary_loss(self.network, inputs, batch["label_source"], batch["label"])

    def results(self, split: str) -> dict[str, float]:
        found = super().results(split)
        return found | {"perplexity": math.exp(min(found["loss"], 700))}
