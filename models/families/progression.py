"""The supervised progression function: an encoder that regresses acceptability."""

from torch import Tensor

from headway.models.families.base import Tensors
from headway.models.families.encoder import HeadedModule
from headway.models.loading.heads import ACCEPTABILITY


class ProgressionModule(HeadedModule):
    family = "progression"
    head = ACCEPTABILITY
    averages = ("loss", "mae")

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        errors = self.output(batch) - batch["label"]
        return errors.square().sum(), errors.detach()

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        return {"loss": by_label.square(), "mae": by_label.abs()}
