"""Domain adaptation: masked-language modelling on dialogue text."""

from torch import Tensor

from headway.datamodules.batching.fixed_shapes import pad_labels, pad_rows
from headway.datamodules.batching.steps import Tensors
from headway.models.families.encoder import EncoderModule
from headway.models.kernels.vocabulary_loss import Labels, plain_loss, vocabulary_loss
from headway.models.loading.heads import MASKED_LM

_ROW_MULTIPLE = 4  # A step has any number of passages, so its rows are padded too.


class AdaptModule(EncoderModule):
    """Trains an encoder to restore masked tokens."""

    family = "adapt"
    head = MASKED_LM

    def fix_shapes(self, batch: Tensors) -> Tensors:
        """Pad the rows, their number and the labels."""
        padded = pad_rows(batch, self.tokenizer.pad_token_id, self.data.context_tokens, _ROW_MULTIPLE)
        old_width = batch["tokens"].shape[1]
        new_width = padded["tokens"].shape[1]
        sources = batch["label_source"] // old_width * new_width + batch["label_source"] % old_width
        return padded | pad_labels(batch | {"label_source": sources}, padded["tokens"].numel())

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return the summed cross-entropy, and each label's."""
        labels = Labels(batch["label_source"], batch["label"], batch.get("label_weight"))
        loss = vocabulary_loss if self.fast_paths else plain_loss
        return loss(self.network, self.network_inputs(batch), labels)
