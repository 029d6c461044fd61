"""What the RoBERTa-like families share."""

from pathlib import Path
from typing import Any

from torch import Tensor

from headway.core.errors import HeadwayError
from headway.models.families.base import DialogueModule, Tensors
from headway.models.kernels.first_token import keep_first_token
from headway.models.settings import ModelSettings, OptimizerSettings


class EncoderModule(DialogueModule):
    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__(settings, optimizer, seed)
        if not (self.tokenizer.cls_token and self.tokenizer.mask_token):
            raise HeadwayError(f"The {self.family} family needs an encoder such as RoBERTa, not {settings.pretrained}.")


class HeadedModule(EncoderModule):
    """An encoder whose head gives one number a dialogue."""

    peft_task = "SEQ_CLS"

    def adjust_network(self) -> dict[str, Any]:
        keep_first_token(self.network)
        return {}

    def output(self, batch: Tensors) -> Tensor:
        return self.network(input_ids=batch["tokens"], attention_mask=batch["mask"]).logits[:, 0].float()

    def save_pretrained(self, folder: Path, weights: Tensors) -> None:
        # With these, plain `tokenizer(text, truncation=True)` keeps the same end of a dialogue that training saw.
        self.tokenizer.model_max_length = self.data.context_tokens
        self.tokenizer.truncation_side = self.tokenizer.init_kwargs["truncation_side"] = "left"
        super().save_pretrained(folder, weights)
