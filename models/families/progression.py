"""The supervised progression function: an encoder that regresses acceptability."""

from torch import Tensor

from headway.datamodules.batching.steps import Tensors
from headway.models.families.encoder import HeadedModule
from headway.models.loading.heads import ACCEPTABILITY


class ProgressionModule(HeadedModule):
    """Trains an encoder's head on the squared error."""

    family = "progression"
    head = ACCEPTABILITY
    averages = ("loss", "mae")

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return the summed squared error, and each row's error."""
        errors = self.output(batch) - batch["label"]
        return errors.square().sum(), errors.detach()

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        """Return each row's squared and absolute error."""
        return {"loss": by_label.square(), "mae": by_label.abs()}
