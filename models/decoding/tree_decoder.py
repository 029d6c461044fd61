"""Advancing any number of searches, in any number of dialogues, by one forward pass a token."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from headway.datamodules.batching.steps import INFERENCE_TOKENS
from headway.models.decoding.search import Search, Vocabulary
from headway.models.decoding.tree_cache import CachedAttention, Node, TokenTree
from headway.models.kernels import tree_attention

T = TypeVar("T")
# Work that needs text generated: it yields searches, and is resumed when all of them have ended.
Job = Generator[Sequence[Search], None, T]
_MAX_PASS_TOKENS = 4096  # a pass's mask grows with its tokens times the tree's
_FREE_ROWS = 6  # a pass of so many takes little longer than a pass of one
_BLOCK = 64  # tokens of the vocabulary


def vocabulary_of(network: Any, tokenizer: Any, stop: int, never_first: str = "") -> Vocabulary:
    """No control token is generated but the stop token. No text starts with a blank, or one of `never_first`."""
    controls = {i for i, added in tokenizer.added_tokens_decoder.items() if added.special or added.content[0] == "<"}
    unused = range(len(tokenizer), network.config.vocab_size)
    texts = tokenizer.backend_tokenizer.decode_batch([[token] for token in range(len(tokenizer))])
    blank = {token for token, text in enumerate(texts) if text.strip()[:1] in never_first}
    never, not_first = sorted(controls.union(unused) - {stop}), sorted(blank | {stop})
    return Vocabulary(stop, *(torch.tensor(ids, dtype=torch.long, device=network.device) for ids in (never, not_first)))


def _largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's `topk`. It lies in the blocks with the largest maxima, and those are far quicker to find."""
    rows, width = scores.shape
    if width < 4 * count * _BLOCK:
        return scores.topk(min(count, width))
    whole = width - width % _BLOCK
    blocks = scores[:, :whole].view(rows, -1, _BLOCK).amax(2).topk(count, sorted=False).indices
    inside, rest = (torch.arange(*span, device=scores.device) for span in ((_BLOCK,), (whole, width)))
    tokens = torch.cat([(blocks[..., None] * _BLOCK + inside).flatten(1), rest.expand(rows, -1)], dim=1)
    best, places = scores.gather(1, tokens).topk(count)
    return best, tokens.gather(1, places)


class TreeDecoder:
    def __init__(self, network: Any, vocabulary: Vocabulary) -> None:
        self.network, self.vocabulary = network, vocabulary
        self.shares_history = tree_attention.supports_trees(network.config)
        if self.shares_history:
            network.set_attn_implementation(tree_attention.register())

    def _hidden_states(self, work: Sequence[tuple[TokenTree, Node]]) -> Tensor:
        network, parts = self.network, groupby(work, key=lambda pair: pair[0])
        attention = CachedAttention([(t, [node for _, node in run]) for t, run in parts], network.dtype, network.device)
        tokens, depths = torch.tensor([(node.token, node.depth) for _, node in work], device=network.device).T
        inputs = tree_attention.model_inputs(depths, attention)
        states = network.base_model(input_ids=tokens[None], use_cache=False, **inputs).last_hidden_state[0]
        for tree, node in work:
            tree.unread.pop(node, None)
        return states

    @torch.inference_mode()
    def logits(self, leaves: Sequence[tuple[TokenTree, Node]]) -> Tensor:
        """[leaf, vocabulary], after running whatever their trees hold that the model has not yet read."""
        network, distinct = self.network, {node: tree for tree, node in leaves}
        if not self.shares_history:  # its layers would ignore a tree's mask, so each path is read whole and alone
            rows = {leaf: [node.token for node in leaf.lineage()][::-1] for leaf in distinct}
            for tree in distinct.values():
                tree.unread.clear()
            found = {
                leaf: network(torch.tensor([row], device=network.device), use_cache=False, logits_to_keep=1).logits[
                    0, -1
                ]
                for leaf, row in rows.items()
            }
            return torch.stack([found[node] for _, node in leaves]).float()
        for node, tree in distinct.items():
            tree.unread[node] = None  # one that was read before is read again, for its output
        work = [(tree, node) for tree in dict.fromkeys(distinct.values()) for node in tree.unread]
        size = min(INFERENCE_TOKENS[network.device.type], _MAX_PASS_TOKENS)
        states: dict[Node, Tensor] = {}
        for start in range(0, len(work), size):
            part = work[start : start + size]
            wanted = {node: index for index, (_, node) in enumerate(part) if node in distinct}
            states.update(zip(wanted, self._hidden_states(part)[list(wanted.values())], strict=True))
        # Rows are put in order before the head, where they are short.
        return network.get_output_embeddings()(torch.stack([states[node] for _, node in leaves])).float()

    def _advance(self, searches: Sequence[Search], log_probs: Tensor) -> None:
        """`log_probs` has a row for each live hypothesis."""
        vocabulary, sizes = self.vocabulary, [len(search.live) for search in searches]
        for search, rows in zip(searches, log_probs.split(sizes), strict=True):
            length = len(search.live[0].tokens)
            if search.constraint:
                search.constraint.restrict(rows)
            elif length == 0:
                rows[:, vocabulary.not_first] = -torch.inf
            elif length < search.sampling.min_tokens:
                rows[:, vocabulary.stop] = -torch.inf
        best, tokens = _largest(log_probs, max(search.width for search in searches))
        for search, values, ids in zip(searches, best.cpu().split(sizes), tokens.cpu().split(sizes), strict=True):
            search.advance(values.numpy(), ids.numpy(), vocabulary.stop)

    @torch.inference_mode()
    def step(self, searches: Sequence[Search]) -> None:
        """Add at least one token to each hypothesis of each of these searches, which must not have ended.

        A pass of few rows spends its time reading the weights, so the spare rows go to guesses. A search that chooses
        a guessed token finds the next one's scores ready. What it chooses is the same either way.
        """
        leaves = [(search.tree, hypothesis.node) for search in searches for hypothesis in search.live]
        spare = max(0, _FREE_ROWS - len(leaves)) // len(searches) * self.shares_history
        guesses = [(search.tree, node) for search in searches for node in search.guess(spare)]
        log_probs = self.logits(leaves + guesses)
        torch.log_softmax(log_probs, -1, out=log_probs)
        log_probs[:, self.vocabulary.never] = -torch.inf
        self._advance(searches, log_probs[: len(leaves)])
        ready = {node: row for row, (_, node) in enumerate(guesses, start=len(leaves))}
        while searches := [search for search in searches if search.can_guess and search.live[0].node in ready]:
            self._advance(searches, log_probs[[ready[search.live[0].node] for search in searches]])

    def run_together(self, jobs: Iterable[Job[T]], width: int) -> Iterator[tuple[int, T]]:
        """Keep `width` jobs under way, and yield each one's index and result as it ends."""
        queue = enumerate(jobs)
        waiting: dict[int, tuple[Job[T], Sequence[Search]]] = {}
        while True:
            waiting.update((index, (job, ())) for index, job in islice(queue, width - len(waiting)))
            if not waiting:
                return
            for index, (job, searches) in list(waiting.items()):
                for search in searches:
                    if search.live and search.halt and search.halt():
                        search.abandon()
                if not any(search.live for search in searches):
                    try:
                        waiting[index] = job, next(job)
                    except StopIteration as ended:
                        del waiting[index]
                        yield index, ended.value
            if running := [search for _, searches in waiting.values() for search in searches if search.live]:
                self.step(running)

    def run(self, job: Job[T]) -> T:
        return next(self.run_together([job], 1))[1]
