"""The loss of online training, on tokens that the model drew itself."""

from dataclasses import dataclass

import torch
from torch import Tensor

_ALL = slice(None)


@dataclass(frozen=True)
class PolicyLoss:
    """A policy gradient with a KL term, as a function of each token's cross-entropy.

    A token's loss is `advantage * cross_entropy + kl_weight / 2 * (cross_entropy - reference) ** 2`. Over the tokens
    that the model draws, the second term's mean gradient is that of the KL divergence from the model to the reference.

    Attributes:
        temperature: That at which the tokens were drawn.
        never: The ids of the tokens that could never be drawn.
        not_first: The ids of those that could not begin a turn.
        is_first: [label], whether the label begins a turn.
        advantages: [label].
        kl_weights: [label].
        reference: [label], the label's cross-entropy under the starting model.
    """

    temperature: float
    never: Tensor
    not_first: Tensor
    is_first: Tensor
    advantages: Tensor
    kl_weights: Tensor
    reference: Tensor

    def as_sampled(self, logits: Tensor, rows: slice = _ALL) -> Tensor:
        """Take these labels' logits, [label, vocabulary], and return those that the decoder drew from, in fp32."""
        tempered = logits.float() / self.temperature
        bans = torch.where(self.is_first[rows], -torch.inf, 0.0)[:, None].expand(-1, len(self.not_first))
        return tempered.index_fill_(1, self.never, -torch.inf).index_add_(1, self.not_first, bans)

    def losses(self, cross_entropies: Tensor) -> Tensor:
        """Return each label's loss."""
        return self.advantages * cross_entropies + self.kl_weights / 2 * (cross_entropies - self.reference).square()

    def slopes(self, cross_entropies: Tensor, rows: slice) -> Tensor:
        """Return the factor from the gradient of these labels' cross-entropy at `as_sampled` to that of their loss."""
        drift = cross_entropies - self.reference[rows]
        return (self.advantages[rows] + self.kl_weights[rows] * drift) / self.temperature
