"""Which tokens may come next, and finding the likeliest of them on the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from headway.models.decoding.drawing import candidates_needed
from headway.models.decoding.search import Search

_BLOCK = 12  # The vocabulary is searched in blocks of so many tokens.


@dataclass(frozen=True)
class Vocabulary:
    """The tokens that are special to decoding.

    Attributes:
        stop: The token that ends a text.
        never: The ids, on the model's device, of tokens that are never generated.
        not_first: Likewise, those that no free text starts with.
    """

    stop: int
    never: Tensor
    not_first: Tensor

    @classmethod
    def unrestricted(cls, stop: int, device: torch.device) -> "Vocabulary":
        """Allow every token everywhere, as `generate` does."""
        nothing = torch.zeros(0, dtype=torch.long, device=device)
        return cls(stop, nothing, nothing)


def vocabulary_of(
    network: PreTrainedModel,
    tokenizer: PreTrainedTokenizerFast,
    stop: int,
    never_first: str = "",
    may_be_empty: bool = False,
) -> Vocabulary:
    """Ban every control token but the stop token. No text may start with a blank, or a character of `never_first`.

    With `may_be_empty`, the stop token may come first.
    """
    size = network.config.get_text_config().vocab_size
    added = tokenizer.added_tokens_decoder
    controls = {token for token, form in added.items() if form.special or form.content.startswith("<")}
    unused = range(len(tokenizer), size)
    texts = tokenizer.backend_tokenizer.decode_batch([[token] for token in range(len(tokenizer))])
    bad_starts = {token for token, text in enumerate(texts) if text.strip()[:1] in never_first}

    def on_device(tokens: set[int]) -> Tensor:
        # Gemma 3's tokenizer has a token for images that its text-only models have no logit for.
        known = sorted(token for token in tokens if token < size)
        return torch.tensor(known, dtype=torch.long, device=network.device)

    not_first = bad_starts - {stop} if may_be_empty else bad_starts | {stop}
    return Vocabulary(stop, on_device(controls.union(unused) - {stop}), on_device(not_first))


def _largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return each row's `topk`. It lies in the blocks with the largest maxima, and those are far quicker to find."""
    rows, width = scores.shape
    if width < 2 * count * _BLOCK:
        return scores.topk(min(count, width))
    # A block is every `stride`th token, so that the maxima of all blocks are found side by side.
    stride = width // _BLOCK
    whole = stride * _BLOCK
    _, blocks = _largest(scores[:, :whole].view(rows, _BLOCK, stride).amax(1), count)
    in_blocks = blocks[..., None] + torch.arange(0, whole, stride, device=scores.device)
    past_blocks = torch.arange(whole, width, device=scores.device).expand(rows, -1)
    tokens = torch.cat([in_blocks.flatten(1), past_blocks], dim=1)
    best, places = scores.gather(1, tokens).topk(count)
    return best, tokens.gather(1, places)


def _upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the pass that it is still computing."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def _restrict(log_probs: Tensor, searches: Sequence[Search], vocabulary: Vocabulary) -> None:
    """Set the tokens that may not come next to -inf, in a number of operations that does not grow with the rows."""
    rows, size = log_probs.shape
    first_penalty, stop_penalty = penalties = np.zeros((2, rows), np.float32)
    allowed = None
    start = 0
    for search in searches:
        own_rows = slice(start, start + len(search.leaves))
        start = own_rows.stop
        if search.constraint:
            if allowed is None:
                allowed = np.ones((rows, size), bool)
            allowed[own_rows] = search.constraint.allowed()[:size]
        elif search.length == 0:
            first_penalty[own_rows] = -np.inf
            if search.must_speak:
                stop_penalty[own_rows] = -np.inf
        elif search.length < search.sampling.min_tokens:
            stop_penalty[own_rows] = -np.inf

    on_device = _upload(penalties, log_probs.device)
    log_probs.index_fill_(1, vocabulary.never, -torch.inf)
    if first_penalty.any():
        log_probs.index_add_(1, vocabulary.not_first, on_device[0, :, None].expand(-1, len(vocabulary.not_first)))
    log_probs[:, vocabulary.stop].add_(on_device[1])
    if allowed is not None:
        log_probs.masked_fill_(~_upload(allowed, log_probs.device), -torch.inf)


def likeliest_tokens(
    log_probs: Tensor, searches: Sequence[Search], vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    """Find the likeliest tokens that may follow each leaf of these searches, with one read from the device.

    Args:
        log_probs: [leaf of any search, vocabulary], in fp32. It is changed.

    Returns:
        Their log-probabilities and their ids, both [leaf, candidate], the likeliest first.
    """
    _restrict(log_probs, searches, vocabulary)
    best, tokens = _largest(log_probs, max(candidates_needed(search.sampling) for search in searches))
    both = torch.stack([best, tokens.float()]).cpu().numpy()  # fp32 holds ids below 16 million exactly.
    return both[0], both[1].astype(int)


def drawn_tokens(
    log_probs: Tensor, searches: Sequence[Search], vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    """Draw each search's next token from the model's whole distribution, with one random number and no sorting.

    Args:
        log_probs: [search, vocabulary], in fp32. It is changed.

    Returns:
        Each token's log-probability under the distribution that it was drawn from, and its id, both [search].
    """
    _restrict(log_probs, searches, vocabulary)
    given = np.array([(search.temperature, search.random.random()) for search in searches], np.float32)
    temperatures, positions = _upload(given, log_probs.device).T[:, :, None]
    tempered = (log_probs / temperatures).log_softmax(-1)
    shares = tempered.exp()
    totals = shares.cumsum(-1)
    # Rounding in the sums must neither pick a banned token nor carry a position past the last token.
    reached = (totals > positions * totals[:, -1:] * (1 - 1e-6)) & (shares > 0)
    tokens = reached.view(torch.uint8).argmax(-1, keepdim=True)
    both = torch.cat([tempered.gather(1, tokens), tokens.float()], dim=1).cpu().numpy()
    return both[:, 0], both[:, 1].astype(int)
