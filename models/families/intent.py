"""The intent classifier of the progression paper's section 4.3.1."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from headway.models.families.base import Tensors
from headway.models.families.encoder import HeadedModule
from headway.models.loading.heads import INTENT


class IntentModule(HeadedModule):
    family = "intent"
    head = INTENT
    averages = ("loss", "accuracy", "true_positives")

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        logits = self.output(batch)
        return binary_cross_entropy_with_logits(logits, batch["label"], reduction="sum"), logits.detach()

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        predicted, actual = by_label > 0, batch["label"] > 0
        return {
            "loss": binary_cross_entropy_with_logits(by_label, batch["label"], reduction="none"),
            "accuracy": (predicted == actual).float(),
            "true_positives": (predicted & actual).float(),
        }

    def results(self, split: str) -> dict[str, float]:
        found = super().results(split)
        positives, errors = found.pop("true_positives"), 1 - found["accuracy"]
        scores = [2 * hits / (2 * hits + errors) for hits in (positives, 1 - errors - positives) if hits + errors]
        return found | {"macro_f1": sum(scores) / len(scores)}

    @staticmethod
    def selection_key(metrics: dict[str, float]) -> tuple[float, ...]:
        return -round(metrics["macro_f1"], 6), metrics["loss"]
