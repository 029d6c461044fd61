"""What the families of encoders such as RoBERTa share."""

from pathlib import Path

from torch import Tensor

from headway.core.errors import HeadwayError
from headway.datamodules.batching.fixed_shapes import pad_rows
from headway.datamodules.batching.steps import Tensors
from headway.models.families.base import DialogueModule
from headway.models.kernels.attention.encoder import has_plain_bert_layers, keep_first_token
from headway.models.kernels.availability import takes_gpu_path
from headway.models.settings import ModelSettings, OptimizerSettings


class EncoderModule(DialogueModule):
    """An encoder. A micro-batch has `tokens` and `mask`, both [row, token] and padded on the right."""

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__(settings, optimizer, seed)
        if not (self.tokenizer.cls_token and self.tokenizer.mask_token):
            raise HeadwayError(f"The {self.family} family needs an encoder such as RoBERTa, not {settings.pretrained}.")

    def can_fix_shapes(self) -> bool:
        """Say whether the network takes the mask that `network_inputs` makes for a GPU."""
        return has_plain_bert_layers(self.network)

    def fix_shapes(self, batch: Tensors) -> Tensors:
        """Pad the rows to one of a few widths."""
        return batch | pad_rows(batch, self.tokenizer.pad_token_id, self.data.context_tokens)

    def network_inputs(self, batch: Tensors) -> dict[str, object]:
        """Return the network's arguments for a micro-batch."""
        mask = batch["mask"]
        if self.fast_paths and takes_gpu_path(mask.device) and has_plain_bert_layers(self.network):
            mask = mask[:, None, None]  # transformers reads a 2D mask on the host, to see whether it can be dropped.
        return {"input_ids": batch["tokens"], "attention_mask": mask}


class HeadedModule(EncoderModule):
    """An encoder whose head gives one number a dialogue."""

    peft_task = "SEQ_CLS"

    def adjust_network(self) -> dict[str, object]:
        """Spare the last layer the tokens that the head does not read."""
        if self.fast_paths:
            keep_first_token(self.network)
        return {}

    def output(self, batch: Tensors) -> Tensor:
        """Return the head's number for each row, in fp32."""
        return self.network(**self.network_inputs(batch)).logits[:, 0].float()

    def save_pretrained(self, folder: Path, weights: Tensors) -> None:
        """Save so that plain `tokenizer(text, truncation=True)` keeps the same end of a dialogue that training saw."""
        self.tokenizer.model_max_length = self.data.context_tokens
        self.tokenizer.truncation_side = "left"
        self.tokenizer.init_kwargs["truncation_side"] = "left"
        super().save_pretrained(folder, weights)
