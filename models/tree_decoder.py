"""Advancing any number of searches, in any number of dialogues, by one forward pass a token."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from headway.datamodules.steps import INFERENCE_TOKENS
from headway.models import tree_attention
from headway.models.search import Search, Vocabulary
from headway.models.tree_cache import CachedAttention, Node, TokenTree

T = TypeVar("T")
# Work that needs text generated: it yields searches, and is resumed when all of them have ended.
Job = Generator[Sequence[Search], None, T]
_MAX_PASS_TOKENS = 4096  # a pass's mask grows with its tokens times the tree's


def vocabulary_of(network: Any, tokenizer: Any, stop: int, never_first: str = "") -> Vocabulary:
    """No control token is generated but the stop token. No text starts with a blank, or one of `never_first`."""
    controls = {i for i, added in tokenizer.added_tokens_decoder.items() if added.special or added.content[0] == "<"}
    unused = range(len(tokenizer), network.config.vocab_size)
    texts = tokenizer.backend_tokenizer.decode_batch([[token] for token in range(len(tokenizer))])
    blank = {token for token, text in enumerate(texts) if text.strip()[:1] in never_first}
    never, not_first = sorted(controls.union(unused) - {stop}), sorted(blank | {stop})
    return Vocabulary(stop, *(torch.tensor(ids, dtype=torch.long, device=network.device) for ids in (never, not_first)))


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
        size, states = min(INFERENCE_TOKENS[network.device.type], _MAX_PASS_TOKENS), []
        order: dict[Node, int] = {}
        for start in range(0, len(work), size):
            part = work[start : start + size]
            wanted = [index for index, (_, node) in enumerate(part) if node in distinct]
            states.append(self._hidden_states(part)[wanted])
            order.update({part[index][1]: len(order) + row for row, index in enumerate(wanted)})
        logits = network.get_output_embeddings()(torch.cat(states)).float()
        rows_of_leaves = [order[node] for _, node in leaves]
        return logits if rows_of_leaves == list(range(len(logits))) else logits[rows_of_leaves]

    @torch.inference_mode()
    def step(self, searches: Sequence[Search]) -> None:
        """Add a token to each hypothesis of each of these searches, which must not have ended."""
        vocabulary = self.vocabulary
        logits = self.logits([(search.tree, hypothesis.node) for search in searches for hypothesis in search.live])
        totals = logits.logsumexp(-1, keepdim=True)
        logits[:, vocabulary.never] = -torch.inf
        sizes = [len(search.live) for search in searches]
        for search, rows in zip(searches, logits.split(sizes), strict=True):
            length = len(search.live[0].tokens)
            if search.constraint:
                search.constraint.restrict(rows)
            elif length == 0:
                rows[:, vocabulary.not_first] = -torch.inf
            elif length < search.sampling.min_tokens:
                rows[:, vocabulary.stop] = -torch.inf
        best, tokens = logits.topk(min(max(search.width for search in searches), logits.shape[1]))
        for search, log_probs, ids in zip(
            searches, (best - totals).cpu().split(sizes), tokens.cpu().split(sizes), strict=True
        ):
            search.advance(log_probs.numpy(), ids.numpy(), vocabulary.stop)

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
