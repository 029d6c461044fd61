"""What the families of causal language models share: next-token loss over token trees."""

from functools import cached_property
from typing import Any

from torch import Tensor, nn
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from headway.core.errors import HeadwayError
from headway.core.perplexity import perplexity_of
from headway.datamodules.batching.fixed_shapes import branches_of, pad_labels, pad_tree
from headway.datamodules.batching.steps import Tensors
from headway.datamodules.families.causal import CausalDialogueData
from headway.models.architectures import architecture_of, attention_dropout, is_narrow
from headway.models.families.base import DialogueModule, Metrics
from headway.models.kernels.attention import hook
from headway.models.kernels.attention.flash import Branches
from headway.models.kernels.attention.tree_mask import TreeMask
from headway.models.kernels.availability import takes_gpu_path
from headway.models.kernels.vocabulary_loss import Labels, plain_loss, vocabulary_loss
from headway.models.loading.heads import CAUSAL_LM
from headway.models.settings import ModelSettings, OptimizerSettings

# A row is padded to a multiple of one of these. A small model gains more by fewer shapes than it loses to padding.
_SMALL_MODEL_MULTIPLE = 256
_LARGE_MODEL_MULTIPLE = 64
# On a CPU, oneDNN writes a kernel for each new length of row, which for a narrow model costs as much as running it.
_NARROW_CPU_MULTIPLE = 128


class CausalModule(DialogueModule):
    """A causal language model. A micro-batch is one row, which holds token trees or a single example.

    Attributes:
        reads_trees: Whether the network is loaded with attention over token trees.
    """

    head = CAUSAL_LM
    peft_task = "CAUSAL_LM"
    data: CausalDialogueData[Any]

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__(settings, optimizer, seed)
        if self.config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES or self.config.is_encoder_decoder:
            raise HeadwayError(f"The {self.family} family needs a causal language model, not {settings.pretrained}.")
        self.reads_trees = self.fast_paths and architecture_of(self.config).token_trees

    def loading_options(self) -> dict[str, object]:
        """Ask for attention over token trees, where the model can have it."""
        return {"attn_implementation": hook.register()} if self.reads_trees else {}

    def can_fix_shapes(self) -> bool:
        """Say whether the batches are trees, in which padding is just one more tree."""
        return self.data.settings.token_tree

    def fix_shapes(self, batch: Tensors) -> Tensors:
        """Pad the row and its labels. With dropout in attention, also describe its branches for FlashAttention."""
        fixed = pad_tree(batch, _SMALL_MODEL_MULTIPLE if self._launch_bound else _LARGE_MODEL_MULTIPLE)
        if attention_dropout(self.config):
            fixed |= branches_of(fixed)
        if self._launch_bound:
            return fixed | pad_labels(batch, len(fixed["tokens"]))
        return fixed | {"label_source": batch["label_source"], "label": batch["label"]}

    @cached_property
    def _pads_rows_on_cpu(self) -> bool:
        """Padding would change which units dropout draws, and so the weights that a seeded run reaches."""
        layers = (layer for layer in self.network.modules() if isinstance(layer, nn.Dropout))
        has_dropout = attention_dropout(self.config) or any(layer.p for layer in layers)
        return is_narrow(self.config) and not has_dropout

    def network_inputs(self, batch: Tensors) -> dict[str, object]:
        """Return the network's arguments for a micro-batch."""
        if "subtree_end" not in batch:
            return {"input_ids": batch["tokens"][None], "use_cache": False}
        if not self.reads_trees:
            raise ValueError(f"{self.config.model_type} models cannot read token trees: set token_tree to false.")
        if self._pads_rows_on_cpu and not takes_gpu_path(self.device):
            batch = batch | pad_tree(batch, _NARROW_CPU_MULTIPLE)
        tokens = batch["tokens"][None]
        branches = None
        if "branch_keys" in batch:
            branches = Branches(batch["branch_starts"], batch["branch_key_starts"], batch["branch_keys"])
        return hook.tree_inputs(tokens, batch["depth"][None], TreeMask(batch["subtree_end"], batch["depth"], branches))

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return the summed cross-entropy, and each label's."""
        return self.label_loss(batch, Labels(batch["label_source"], batch["label"], batch.get("label_weight")))

    def label_loss(self, batch: Tensors, labels: Labels) -> tuple[Tensor, Tensor]:
        """Run the network on a micro-batch, and return the labels' summed loss and each one's cross-entropy."""
        loss = vocabulary_loss if self.fast_paths else plain_loss
        return loss(self.network, self.network_inputs(batch), labels)

    def results(self, split: str) -> Metrics:
        """Return the averages, and the perplexity."""
        found = super().results(split)
        return found | {"perplexity": perplexity_of(found["loss"])}
