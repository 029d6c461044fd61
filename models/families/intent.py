"""The intent classifier of the progression paper's section 4.3.1."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from headway.datamodules.batching.steps import Tensors
from headway.models.families.base import Metrics
from headway.models.families.encoder import HeadedModule
from headway.models.loading.heads import INTENT


class IntentModule(HeadedModule):
    """Trains an encoder's head to tell whether the user says that they will do what is asked."""

    family = "intent"
    head = INTENT
    averages = ("loss", "accuracy", "true_positives")

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return the summed binary cross-entropy, and each row's logit."""
        logits = self.output(batch)
        return binary_cross_entropy_with_logits(logits, batch["label"], reduction="sum"), logits.detach()

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        """Return each row's loss, whether it is right, and whether it is a true positive."""
        predicted = by_label > 0
        actual = batch["label"] > 0
        return {
            "loss": binary_cross_entropy_with_logits(by_label, batch["label"], reduction="none"),
            "accuracy": (predicted == actual).float(),
            "true_positives": (predicted & actual).float(),
        }

    def results(self, split: str) -> Metrics:
        """Return the loss, the accuracy, and F1 averaged over the classes that occur."""
        found = super().results(split)
        errors = 1 - found["accuracy"]
        true_positives = found.pop("true_positives")
        true_negatives = 1 - errors - true_positives
        scores = [2 * hits / (2 * hits + errors) for hits in (true_positives, true_negatives) if hits + errors]
        return found | {"macro_f1": sum(scores) / len(scores)}

    @staticmethod
    def selection_key(metrics: Metrics) -> tuple[float, ...]:
        """Rank by macro F1, and among equals by loss."""
        return -round(metrics["macro_f1"], 6), metrics["loss"]
