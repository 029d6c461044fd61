"""Cross-entropy over the vocabulary, only where there is a label and never with all the logits in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from headway.models.kernels.linear import compute_dtype, product

CHUNK_LOGITS = {"cpu": 2**23, "cuda": 2**28}
# These return their head's output as the logits; others cap or scale it first.
_BARE_HEADS = {"bert", "distilbert", "gpt2", "llama", "mistral", "qwen2", "qwen3", "roberta", "xlm-roberta"}


class _ChunkedLoss(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so backward only has to scale them."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, learn: bool) -> Any:
        gradients = [
            torch.zeros_like(tensor, dtype=torch.float32) if learn and tensor is not None and needed else None
            for tensor, needed in zip((hidden, weight, bias), ctx.needs_input_grad, strict=False)
        ]
        for_hidden, for_weight, for_bias = gradients
        dtype = compute_dtype(hidden)
        hidden, weight, bias = hidden.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
        losses = hidden.new_empty(len(labels), dtype=torch.float32)
        limit = CHUNK_LOGITS.get(hidden.device.type, CHUNK_LOGITS["cpu"])
        size = max(1, limit // len(weight))
        for start in range(0, len(labels), size):
            chunk = slice(start, start + size)
            at_label = torch.arange(len(labels[chunk]), device=labels.device), labels[chunk]
            scores = product(hidden[chunk], weight, bias).log_softmax(-1, dtype=torch.float32)  # [label, vocabulary]
            losses[chunk] = -scores[at_label]
            if not learn:
                continue
            scores.exp_()[at_label] -= 1  # now the gradient at the logits
            if for_bias is not None:
                for_bias += scores.sum(0)
            scores = scores.to(dtype)
            if for_hidden is not None:
                for_hidden[chunk] = product(scores, weight.T)
            if for_weight is not None:
                words = max(1, limit // 8 // hidden.shape[1])  # at a time, so that no second table is made
                for part, columns in zip(for_weight.split(words), scores.split(words, dim=1), strict=True):
                    part += product(columns.T, hidden[chunk].T)
        ctx.gradients = gradients
        ctx.mark_non_differentiable(losses)
        return losses.sum(), losses

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> Any:
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if gradient is None else gradient.mul_(scale) for gradient in gradients), None, None


@contextmanager
def _replaced_forward(module: nn.Module, forward: Any) -> Iterator[None]:
    original = module.forward
    module.forward = forward
    try:
        yield
    finally:
        module.forward = original


def vocabulary_loss(model: Any, inputs: dict[str, Any], sources: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the summed loss, and each label's loss without a gradient. `sources` index the flattened tokens.

    The work happens inside a single call of the model's own head. ZeRO-3 and FSDP gather weights on that call, and
    need every process to make it equally often, whatever its number of labels.
    """
    head = model.get_output_embeddings()
    if model.config.model_type not in _BARE_HEADS or not isinstance(head, nn.Linear):
        losses = nn.functional.cross_entropy(
            model(**inputs).logits.flatten(0, 1)[sources].float(), labels, reduction="none"
        )
        return losses.sum(), losses.detach()
    by_label = []

    def summed_loss(hidden: Tensor) -> Tensor:
        total, losses = _ChunkedLoss.apply(
            hidden.flatten(0, 1)[sources], head.weight, head.bias, labels, torch.is_grad_enabled()
        )
        by_label.append(losses)
        return total

    with _replaced_forward(head, summed_loss):
        return model(**inputs).logits, by_label[0]
