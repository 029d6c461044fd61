"""Cross-entropy over the vocabulary, only where there is a label and never with all the logits in memory."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.nn.functional import pad
from transformers import PreTrainedModel

from headway.models.architectures import architecture_of, logit_cap
from headway.models.kernels.availability import takes_gpu_path
from headway.models.kernels.linear import onednn_pays, product
from headway.models.kernels.patching import replaced
from headway.models.kernels.policy_loss import PolicyLoss
from headway.models.kernels.self_check import compute_dtype
from headway.models.kernels.vocabulary_memory import Scratch, running_gradient

CHUNK_LOGITS = {"cpu": 2**25, "cuda": 2**29}
CPU_BLOCK_WEIGHTS = 2**20  # So many of the head's weights are multiplied at once.
_ALIGNMENT = 64  # A GPU's fast products need aligned rows, and GPT-2's and RoBERTa's vocabularies are odd.


class Labels(NamedTuple):
    """What a micro-batch asks the model to predict. Each tensor has one entry a label.

    Attributes:
        sources: The index, among the flattened input tokens, of the token whose output predicts the label.
        tokens: The token to predict.
        weights: 1 for a real label and 0 for padding, or None if there is no padding.
        policy: For tokens that the model drew itself, the loss that takes the place of their cross-entropy.
    """

    sources: Tensor
    tokens: Tensor
    weights: Tensor | None = None
    policy: PolicyLoss | None = None


class _Gradients(NamedTuple):
    """The gradients of the head's inputs, in fp32. One that is not needed is None."""

    hidden: Tensor | None
    weight: Tensor | None
    bias: Tensor | None


class _LossContext(BackwardCFunction):
    """The type of what `_ChunkedLoss` keeps between its two passes."""

    gradients: _Gradients | None
    scratch: Scratch
    running: Tensor | None


def _word_blocks(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _logits(hidden: Tensor, weight: Tensor, bias: Tensor | None, scratch: Scratch) -> Tensor:
    """Return [label, vocabulary]. oneDNN copies the weights, so it gets only as many words as stay in the cache."""
    if not onednn_pays(hidden):
        return product(hidden, weight, bias)
    logits = scratch.logits(len(hidden), len(weight))
    for words in _word_blocks(len(weight), CPU_BLOCK_WEIGHTS // hidden.shape[1]):
        logits[:, words] = product(hidden, weight[words], None if bias is None else bias[words])
    return logits


def _add_weight_gradient(total: Tensor, for_logits: Tensor, hidden: Tensor, limit: int) -> None:
    """Add a chunk's part to `total`, some words at a time, so that no second table of that size is made."""
    weights = limit // 8 if takes_gpu_path(total.device) else CPU_BLOCK_WEIGHTS
    for words in _word_blocks(len(total), max(1, weights // hidden.shape[1])):
        part = total[words]
        part += product(for_logits[:, words].T, hidden.T)[: len(part)]  # The rest is padding.


def _log_softmax(logits: Tensor) -> Tensor:
    """Return the log-probabilities in fp32. On a CPU, they overwrite logits that are in fp32 already."""
    if logits.is_cpu and logits.dtype == torch.float32:
        return torch.log_softmax(logits, -1, out=logits)
    return logits.log_softmax(-1, dtype=torch.float32)


def _total(cross_entropies: Tensor, labels: Labels) -> Tensor:
    return (labels.policy.losses(cross_entropies) if labels.policy else cross_entropies).sum()


class _ChunkedLoss(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so that backward only has to scale them."""

    @staticmethod
    def forward(
        ctx: _LossContext,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Labels,
        cap: float | None,
        learning: bool,
        scratch: Scratch,
        running: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        def zeros_if_needed(tensor: Tensor | None, index: int) -> Tensor | None:
            if tensor is None or not (learning and ctx.needs_input_grad[index]):
                return None
            return torch.zeros_like(tensor, dtype=torch.float32)

        for_weight = zeros_if_needed(weight, 1) if running is None else scratch.take_table(weight)
        gradients = _Gradients(zeros_if_needed(hidden, 0), for_weight, zeros_if_needed(bias, 2))
        dtype = compute_dtype(hidden)
        hidden = hidden.to(dtype)
        weight = weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
        words = len(weight)
        if takes_gpu_path(hidden.device):
            spare = -words % _ALIGNMENT
            weight = pad(weight, (0, 0, 0, spare))
            bias = None if bias is None else pad(bias, (0, spare))
        losses = hidden.new_empty(len(hidden), dtype=torch.float32)
        limit = CHUNK_LOGITS.get(hidden.device.type, CHUNK_LOGITS["cpu"])
        chunks = max(1, math.ceil(len(hidden) * len(weight) / limit))
        size = max(1, math.ceil(len(hidden) / chunks))  # A small last chunk would read all the weights for little.
        for start in range(0, len(hidden), size):
            chunk = slice(start, start + size)
            tokens = labels.tokens[chunk, None]
            logits = _logits(hidden[chunk], weight, bias, scratch)
            squashed = logits.div_(cap).tanh_() if cap else None
            if cap and squashed is not None:
                logits = squashed * cap
            logits[:, words:].fill_(-torch.inf)
            if labels.policy:
                logits = labels.policy.as_sampled(logits, chunk)
            log_probs = _log_softmax(logits)
            del logits
            losses[chunk] = -log_probs.gather(1, tokens)[:, 0]
            if not learning:
                continue

            # The gradient at the logits is the probabilities, less 1 at the label.
            for_logits = log_probs.exp_()
            for_logits.scatter_(1, tokens, for_logits.gather(1, tokens) - 1)
            if squashed is not None:
                for_logits *= 1 - squashed.square_()
            if labels.weights is not None:
                for_logits *= labels.weights[chunk, None]
            if labels.policy:
                for_logits *= labels.policy.slopes(losses[chunk], chunk)[:, None]
            if gradients.bias is not None:
                gradients.bias.add_(for_logits.sum(0)[:words])
            for_logits = for_logits.to(dtype)
            del log_probs
            if gradients.hidden is not None:
                gradients.hidden[chunk] = product(for_logits, weight.T)
            if gradients.weight is not None:
                _add_weight_gradient(gradients.weight, for_logits, hidden[chunk], limit)
        if labels.weights is not None:
            losses *= labels.weights
        ctx.gradients = gradients
        ctx.scratch = scratch
        ctx.running = running
        ctx.mark_non_differentiable(losses)
        return _total(losses, labels), losses

    @staticmethod
    def backward(ctx: _LossContext, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients
        assert gradients is not None, "The gradients are scaled in place, so backward can run only once."
        ctx.gradients = None
        if ctx.running is not None and gradients.weight is not None:
            ctx.running.add_(gradients.weight, alpha=scale.item())
            ctx.scratch.give_back_table(gradients.weight)
            gradients = gradients._replace(weight=None)
        scaled = [None if gradient is None else gradient.mul_(scale) for gradient in gradients]
        return *scaled, None, None, None, None, None


def plain_loss(network: PreTrainedModel, inputs: Mapping[str, object], labels: Labels) -> tuple[Tensor, Tensor]:
    """Return what `vocabulary_loss` does, from the logits of every token."""
    logits = network(**inputs).logits.flatten(0, 1).index_select(0, labels.sources)
    if labels.policy:
        logits = labels.policy.as_sampled(logits)
    losses = nn.functional.cross_entropy(logits.float(), labels.tokens, reduction="none")
    if labels.weights is not None:
        losses = losses * labels.weights
    return _total(losses, labels), losses.detach()


def vocabulary_loss(network: PreTrainedModel, inputs: Mapping[str, object], labels: Labels) -> tuple[Tensor, Tensor]:
    """Return the summed loss, and each label's cross-entropy, [label], without a gradient.

    The work happens inside a single call of the model's own head. ZeRO-3 and FSDP gather weights on that call, and
    need every process to make it equally often, whatever its number of labels.
    """
    head = network.get_output_embeddings()
    if not (architecture_of(network.config).bare_head and isinstance(head, nn.Linear)):
        return plain_loss(network, inputs, labels)
    cap = logit_cap(network.config)
    by_label = []

    def summed_loss(hidden: Tensor) -> Tensor:
        at_labels = hidden.flatten(0, 1).index_select(0, labels.sources)
        learning = torch.is_grad_enabled()
        memory = (Scratch.of(head), running_gradient(head.weight))
        total, losses = _ChunkedLoss.apply(at_labels, head.weight, head.bias, labels, cap, learning, *memory)
        by_label.append(losses)
        return total

    with ExitStack() as changes:
        changes.enter_context(replaced(head, "forward", summed_loss))
        if cap:  # The model would otherwise cap the loss, which it takes for logits.
            changes.enter_context(replaced(network.config.get_text_config(), "final_logit_softcapping", None))
        return network(**inputs).logits, by_label[0]
