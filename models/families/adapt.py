"""Domain adaptation: masked-language modelling on dialogue text."""

from torch import Tensor

from headway.models.families.base import Tensors
from headway.models.families.encoder import EncoderModule
from headway.models.kernels.vocabulary_loss import vocabulary_loss
from headway.models.loading.heads import MASKED_LM


class AdaptModule(EncoderModule):
    family = "adapt"
    head = MASKED_LM

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        inputs = {"input_ids": batch["tokens"], "attention_mask": batch["mask"]}
        return vocabulary_loss(self.network, inputs, batch["label_source"], batch["label"])
